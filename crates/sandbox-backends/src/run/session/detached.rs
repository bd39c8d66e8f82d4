//! Runs a command that nobody is attached to, and keeps the logs of such commands.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::SessionRequest;
use super::log::LogBuffer;
use super::request::Spec;
use crate::sys::thread;
use crate::{Child, Error, ErrorKind, Observer};

/// The logs of this many commands that have ended are kept.
const MAX_CLOSED_LOGS: usize = 64;

/// Has `spawn` start a command whose output and report go to a new log. Returns the command's id.
pub(super) fn start(
    spec: &Spec,
    session: &Observer,
    spawn: impl FnOnce(&SessionRequest, &Arc<LogBuffer>) -> Result<Child, Error>,
) -> Result<u64, Error> {
    let failed = |cause| Error::setup("start a log", cause);
    let log = Arc::<LogBuffer>::default();
    let writer = log.writer();
    let keep_report = move |mut child: Child| writer.finish(child.wait());
    let sender = thread::spawn_waiting("sandbox-detached", keep_report).map_err(failed)?;
    let mut request = SessionRequest::of_spec(spec.clone());
    for stream in 0..2 {
        let (reader, writer) = io::pipe().map_err(failed)?;
        log.collect(stream, reader).map_err(failed)?;
        request.streams[stream + 1] = File::from(OwnedFd::from(writer)).into();
    }
    let (denials, notices) = (log.observer(session), log.observer(session));
    request.on_denial = Some(Arc::new(move |denial| denials.tell_of_denial(denial)));
    request.on_notice = Some(Arc::new(move |line| notices.tell_user(line)));
    let child = spawn(&request, &log)?;
    let id = child.handle().command_id().unwrap_or_default();
    drop(sender.send(child));
    Ok(id)
}

/// A session's logs, by the id of their command.
#[derive(Default)]
pub(super) struct Logs(BTreeMap<u64, Arc<LogBuffer>>);

impl Logs {
    pub fn get(&self, id: u64) -> Result<Arc<LogBuffer>, Error> {
        self.0.get(&id).cloned().ok_or_else(|| {
            let message = format!(
                "command {id} has no log; one is kept for a detached command and for what a command leaves \
                 in the background, until {MAX_CLOSED_LOGS} later ones have ended"
            );
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    pub fn add(&mut self, id: u64, new: &Arc<LogBuffer>) {
        let closed = self.0.iter().rev().filter(|(_, log)| !log.is_open()).skip(MAX_CLOSED_LOGS);
        for old in closed.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.0.remove(&old);
        }
        self.0.insert(id, new.clone());
    }
}

/// Ids count up from 1.
pub(super) fn check_id(id: u64, last_id: u64) -> Result<(), Error> {
    let unknown =
        || Error::new(ErrorKind::InvalidArgument, format!("the session has no command {id}"));
    (1..=last_id).contains(&id).then_some(()).ok_or_else(unknown)
}
