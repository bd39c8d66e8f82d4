//! What a live session knows and holds: its policy, and its current sandbox.

use std::sync::{Arc, Weak};
use std::time::Instant;

use sandbox_policy::printable;

use super::Local;
use super::sandbox::{Fate, Sandbox};
use super::trees::Trees;
use super::workspace::{self, Workspace};
use crate::resolve::{Lifetime, Options};
use crate::run::session::grant::{Allowed, Item};
use crate::run::{Selection, resolve_and_prepare, stage};
use crate::workspace::tracking::{self, Tracker};
use crate::workspace::{BeforeRun, Finding, TemporaryDirectory, create_scratch};
use crate::{Error, ErrorKind, Job, Request, Termination};

/// What a launch needs besides the request.
#[derive(Clone)]
pub(super) struct Context {
    pub session: Weak<Local>,
    pub trees: Arc<Trees>,
    pub is_holder: bool,
}

pub(super) struct State {
    /// Its policy includes what has been allowed.
    pub request: Request,
    /// It is `None` between the end of one sandbox and the next command.
    pub workspace: Option<Workspace>,
    pub allowed: Allowed,
    pub backend: String,
    pub first: Arc<Job>,
    pub last_used: Instant,
    context: Context,
    _scratch: Vec<TemporaryDirectory>,
    // This field is last, so that a stage stays claimed until its overlay is unmounted.
    pub tracker: Tracker,
}

impl State {
    pub fn start(request: Request, context: Context) -> Result<Self, Error> {
        let (workspace, scratch, tracker) = stage::with_fallback(|kind| {
            let (selection, mut tracker) = (Selection::new(&request)?, Tracker::for_session());
            let view = stage::enter(&request, &selection, &mut tracker, kind)?;
            let (lifetime, stage) = (Lifetime::NewSession, Some(&view));
            let options = Options { lifetime, stage, ..Options::of_run(selection.root_fs) };
            let (workspace, scratch) = launch(&request, selection, options, &context)?;
            tracker.command_started(None);
            Ok((workspace, scratch, tracker))
        })?;
        Ok(Self {
            request,
            allowed: Allowed::default(),
            backend: workspace.sandbox.backend.clone(),
            first: workspace.job.clone(),
            workspace: Some(workspace),
            last_used: Instant::now(),
            context,
            _scratch: scratch,
            tracker,
        })
    }

    /// Clears away a sandbox that has ended. Fails if the session has ended with it.
    pub fn clear_ended(&mut self, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let Some(workspace) = self.workspace.take_if(|it| it.sandbox.fate().is_some()) else {
            return Ok(());
        };
        let fate = workspace.sandbox.end(None).clone();
        workspace.close(findings);
        match fate {
            Fate::Final(error) => return Err(error),
            Fate::Replaced(_, why) => findings.push(Finding::Notice(format!(
                "the session goes on in a new sandbox, because {why}; its processes and its /tmp are gone"
            ))),
        }
        Ok(())
    }

    /// Returns a sandbox that is fit for a command to start in.
    pub fn ready(&mut self, findings: &mut Vec<Finding>) -> Result<&mut Workspace, Error> {
        self.last_used = Instant::now();
        if let Some(workspace) = &mut self.workspace {
            let fate = match workspace.refresh(&self.request, &self.first, findings) {
                Ok(None) => None,
                Ok(Some(path)) => {
                    let why = format!(
                        "{} has changed outside, and this backend cannot follow that",
                        printable(path)
                    );
                    Some(workspace.sandbox.end(Some(Fate::Replaced(Termination::Cancelled, why))))
                }
                Err(error) if error.kind() == ErrorKind::SessionEnded => {
                    Some(workspace.sandbox.end(None))
                }
                Err(error) => return Err(error),
            };
            match fate {
                // The sandbox is left for `lock_state`, which ends the session with it.
                Some(Fate::Final(error)) => return Err(error.clone()),
                Some(Fate::Replaced(..)) => self.clear_ended(findings)?,
                None => {}
            }
        }
        let workspace = match self.workspace.take() {
            Some(workspace) => workspace,
            None => {
                let (selection, options) =
                    (Selection::new(&self.request)?, workspace::options(&self.first));
                let (workspace, _) = launch(&self.request, selection, options, &self.context)?;
                let news =
                    workspace.job.notices.iter().filter(|it| !self.first.notices.contains(it));
                findings.extend(news.cloned().map(Finding::Notice));
                self.backend.clone_from(&workspace.sandbox.backend);
                workspace
            }
        };
        Ok(self.workspace.insert(workspace))
    }

    /// Takes a checkpoint of the workspace, once what the session's processes have left is checked.
    pub fn checkpoint(&mut self, findings: &mut Vec<Finding>) -> Result<String, Error> {
        let job = self.ready(findings)?.job.clone();
        self.tracker.checkpoint(&job, findings)
    }

    pub fn allow(&mut self, item: &Item, findings: &mut Vec<Finding>) -> Result<(), Error> {
        if let Some(request) = self.allowed.widen(item, &self.request, &self.first)? {
            self.switch_to(request, item, findings)?;
        }
        self.allowed.add(item);
        Ok(())
    }

    /// Has the sandbox follow `request`, whose policy has been widened by `item`.
    fn switch_to(
        &mut self,
        request: Request,
        item: &Item,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Error> {
        let (first, flag) = (self.first.clone(), item.flag());
        let mut granted = Vec::new();
        if item.path().is_some() {
            granted.extend(item.check_path(&request.resolve(workspace::options(&first))?)?);
        }
        if let Some(path) = self.ready(findings)?.renew(&request, &first, &granted, findings)? {
            let message = format!(
                "cannot allow {flag}: this backend cannot protect {} in a live session; start one with that grant",
                printable(path)
            );
            return Err(Error::new(ErrorKind::Unenforceable, message));
        }
        self.request = request;

        Ok(())
    }
}

/// Also returns the scratch directory, if this is the session's first sandbox.
fn launch(
    request: &Request,
    selection: Selection<'_>,
    options: Options<'_>,
    context: &Context,
) -> Result<(Workspace, Vec<TemporaryDirectory>), Error> {
    let resolve = || resolve_and_prepare(request, options);
    let mut job = resolve()?;
    tracking::check_possible(&job)?;
    let before = BeforeRun::note(&mut job, resolve)?;
    let job = Arc::new(job);
    let is_first = matches!(options.lifetime, Lifetime::NewSession);
    let scratch = if is_first { create_scratch(&job)? } else { Vec::new() };
    let Context { session, trees, is_holder } = context;
    let sandbox =
        Sandbox::launch(request, selection, (&job, &before), (trees, *is_holder), session.clone())?;
    Ok((Workspace::new(sandbox, job, before), scratch))
}
