//! Carries the workspace to its mirror, and the mirror's changes back.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_policy::printable;
use sandbox_protocol::messages::{MirrorChanges, MirrorOpen, MirrorRead, MirrorWrite};

use super::connection::Connection;
use super::{Shared, resolve};
use crate::resolve::StageView;
use crate::resolve::state::digest;
use crate::sys::file_size_limit::FileSizeGuard;
use crate::sys::thread::lock;
use crate::workspace::tracking::Exchange;
use crate::{Error, ErrorKind, Job, Observer, Report};

/// How many batches may be unanswered. Together they must fit in a server's queue of requests.
const WINDOW: usize = 48;
const MAX_PATH_BYTES: usize = 4096;

pub(super) struct WorkspaceSync {
    pub exchange: Exchange,
    view: StageView,
    /// After a transfer has failed, the two sides no longer know what they agree on.
    failure: Option<Error>,
    /// Whether the last changes were dropped for their size. They are asked for again, as they may shrink.
    was_too_large: bool,
}

impl WorkspaceSync {
    pub fn new(exchange: Exchange, view: StageView) -> Self {
        Self { exchange, view, failure: None, was_too_large: false }
    }

    /// Takes a mirror and brings it up to date. Returns its path.
    pub fn open(
        &mut self,
        connection: &Connection,
        job: &Job,
        observer: &Observer,
    ) -> Result<PathBuf, Error> {
        let workspace = job.workspace().unwrap_or(job.cwd());
        // A mirror comes with a home and caches, which two users or machines must not share.
        let (system, state) =
            (rustix::system::uname(), job.state.as_deref().unwrap_or(Path::new("")));
        let [state, path] = [state, workspace].map(|it| it.as_os_str().as_encoded_bytes());
        let key = digest(&[system.nodename().to_bytes(), state, path].join(&0));
        let opened =
            connection.call(&MirrorOpen::new(key, workspace.file_name().unwrap_or_default()))?;
        let is_usable =
            |it: &PathBuf| it.is_absolute() && (2..MAX_PATH_BYTES).contains(&it.as_os_str().len());
        let mirror = opened.path.to_os_string().ok().map(PathBuf::from).filter(is_usable);
        let mirror = mirror.ok_or_else(|| connection.broken("the copy has no absolute path"))?;
        let mut batch = opened.data;
        while !self.exchange.add_listing(&batch).map_err(|it| connection.broken(it))? {
            batch = connection.call(&MirrorRead::new())?.data;
        }
        self.send(connection, observer).map(|()| mirror)
    }

    fn send(&mut self, connection: &Connection, observer: &Observer) -> Result<(), Error> {
        let (mut pending, mut failure) = (VecDeque::new(), None);
        let mut write = |batch: Vec<u8>| {
            pending.push_back(connection.send(&MirrorWrite::new(batch))?);
            let due = (pending.len() > WINDOW).then(|| pending.pop_front()).flatten();
            due.map_or(Ok(()), |it| connection.wait(it).map(drop))
        };
        let mut sink =
            |batch| write(batch).map_err(|it| io::Error::other(failure.insert(it).clone()));
        let sent = observer.with_findings(|it| self.exchange.send(&mut sink, it));
        let sent = failure.map_or(sent, Err);
        sent.and_then(|()| pending.into_iter().try_for_each(|it| connection.wait(it).map(drop)))
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn receive(
        &mut self,
        remote: &Shared,
        exclude: &[PathBuf],
        observer: &Observer,
    ) -> Result<(), Error> {
        let (connection, _guard) = (&remote.connection, FileSizeGuard::hold());
        let exclude: Vec<_> = exclude.iter().map(|it| remote.paths.in_policy(it).into()).collect();
        let mut request = MirrorChanges::new(exclude);
        request.retry = std::mem::take(&mut self.was_too_large).then_some(true);
        let mut refusal = |error: sandbox_changes::Error| match error.kind() {
            sandbox_changes::ErrorKind::InvalidInput => connection.broken(error),
            sandbox_changes::ErrorKind::TooLarge => {
                self.was_too_large = true;
                let mirror = remote.paths.mirror().map(printable).unwrap_or_default();
                let message = format!(
                    "{error}. They stay in {mirror} over there until the next run; remove some, leave \
                     them out with --exclude (changes.exclude), or raise --max-checkpoint-size (changes.max_size)"
                );
                Error::new(ErrorKind::Setup, message)
            }
            _ => Error::new(ErrorKind::Setup, error.to_string()),
        };
        let mut incoming = self.exchange.incoming()?;
        let mut batch = connection.call(&request)?.data;
        while !incoming.add(&batch).map_err(&mut refusal)? {
            batch = connection.call(&MirrorRead::new())?.data;
        }
        let unpacked = observer.with_findings(|it| self.exchange.unpack(incoming, it));
        unpacked.inspect_err(|_| self.exchange.discard_partial())
    }
}

impl Shared {
    /// Sends what has changed here since the last transfer, unless the far side's changes are still waiting.
    pub(super) fn push(&self, observer: &Observer) -> Result<(), Error> {
        let Some(mut sync) = self.workspace.as_ref().map(lock) else { return Ok(()) };
        sync.failure.clone().map_or(Ok(()), Err)?;
        if sync.was_too_large || sync.exchange.is_pending() {
            return Ok(());
        }
        let request = lock(&self.state).request.clone();
        let job = resolve(&request, &sync.view)?;
        sync.exchange.scan(&job)?;
        sync.send(&self.connection, observer)
    }

    /// Brings the far side's changes into the stage, and applies that unless the policy names it.
    pub(super) fn pull(&self, report: &mut Report, observer: &Observer) -> Result<(), Error> {
        let Some(mut sync) = self.workspace.as_ref().map(lock) else { return Ok(()) };
        let exclude = lock(&self.state).request.policy.excluded().to_vec();
        let received =
            sync.failure.clone().map_or_else(|| sync.receive(self, &exclude, observer), Err);
        if let Err(error) = received {
            sync.failure = (!sync.was_too_large).then(|| error.clone());
            return Err(Error::new(
                error.kind(),
                format!("the changes did not come back: {error}"),
            ));
        }
        observer.with_findings(|it| sync.exchange.apply(report, it))
    }
}
