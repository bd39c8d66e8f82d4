//! What a live session knows and holds: its policy, and its current sandbox.

use std::sync::{Arc, Weak};
use std::time::Instant;

use sandbox_policy::printable;

use super::Local;
use super::checked_sandbox::{self, CheckedSandbox};
use super::sandbox::{EndReason, Sandbox};
use super::trees::Trees;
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
    pub checked: Option<CheckedSandbox>,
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
        let (checked, scratch, tracker) = stage::with_fallback(|kind| {
            let (selection, mut tracker) = (Selection::new(&request)?, Tracker::for_session());
            let view = stage::enter(&request, &selection, &mut tracker, kind)?;
            let (lifetime, stage) = (Lifetime::NewSession, Some(&view));
            let options = Options { lifetime, stage, ..Options::of_run(selection.root_fs) };
            let (checked, scratch) = launch(&request, selection, options, &context)?;
            tracker.command_started(None);
            Ok((checked, scratch, tracker))
        })?;
        Ok(Self {
            request,
            allowed: Allowed::default(),
            backend: checked.sandbox.backend.clone(),
            first: checked.job.clone(),
            checked: Some(checked),
            last_used: Instant::now(),
            context,
            _scratch: scratch,
            tracker,
        })
    }

    /// Clears away a sandbox that has ended. Fails if the session has ended with it.
    pub fn clear_ended(&mut self, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let Some(checked) = self.checked.take_if(|it| it.sandbox.end_reason().is_some()) else {
            return Ok(());
        };
        let end_reason = checked.sandbox.end(None).clone();
        checked.close(findings);
        match end_reason {
            EndReason::Final(error) => return Err(error),
            EndReason::Replaced(_, why) => findings.push(Finding::Notice(format!(
                "the session goes on in a new sandbox, because {why}; its processes and its /tmp are gone"
            ))),
        }
        Ok(())
    }

    /// Returns a sandbox that is fit for a command to start in.
    pub fn ready(&mut self, findings: &mut Vec<Finding>) -> Result<&mut CheckedSandbox, Error> {
        self.last_used = Instant::now();
        if let Some(checked) = &mut self.checked {
            let end_reason = match checked.refresh(&self.request, &self.first, findings) {
                Ok(None) => None,
                Ok(Some(path)) => {
                    let why = format!(
                        "{} has changed outside, and this backend cannot follow that",
                        printable(path)
                    );
                    Some(
                        checked.sandbox.end(Some(EndReason::Replaced(Termination::Cancelled, why))),
                    )
                }
                Err(error) if error.kind() == ErrorKind::SessionEnded => {
                    Some(checked.sandbox.end(None))
                }
                Err(error) => return Err(error),
            };
            match end_reason {
                // The sandbox is left for `lock_state`, which ends the session with it.
                Some(EndReason::Final(error)) => return Err(error.clone()),
                Some(EndReason::Replaced(..)) => self.clear_ended(findings)?,
                None => {}
            }
        }
        let checked = match self.checked.take() {
            Some(checked) => checked,
            None => {
                let (selection, options) =
                    (Selection::new(&self.request)?, checked_sandbox::options(&self.first));
                let (checked, _) = launch(&self.request, selection, options, &self.context)?;
                let news = checked.job.notices.iter().filter(|it| !self.first.notices.contains(it));
                findings.extend(news.cloned().map(Finding::Notice));
                self.backend.clone_from(&checked.sandbox.backend);
                checked
            }
        };
        Ok(self.checked.insert(checked))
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
            granted.extend(item.check_path(&request.resolve(checked_sandbox::options(&first))?)?);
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

/// Resolves the job and starts its sandbox. The session's first sandbox also gets the scratch
/// directories, which are returned with it.
fn launch(
    request: &Request,
    selection: Selection<'_>,
    options: Options<'_>,
    context: &Context,
) -> Result<(CheckedSandbox, Vec<TemporaryDirectory>), Error> {
    let resolve = || resolve_and_prepare(request, options);
    let mut job = resolve()?;
    tracking::check_possible(&job)?;
    let before = BeforeRun::note(&mut job, resolve)?;
    let job = Arc::new(job);
    let is_first = matches!(options.lifetime, Lifetime::NewSession);
    let scratch = if is_first { create_scratch(&job)? } else { Vec::new() };
    let Context { session, trees, is_holder } = context;
    let sandbox =
        Sandbox::launch(request, selection, &job, &before, trees, *is_holder, session.clone())?;
    Ok((CheckedSandbox::new(sandbox, job, before), scratch))
}
