//! Takes a request through the other layers, and supervises its command until the report is made.
//!
//! [`start`] and `Run::supervise` together cover the whole life of a run.

mod capture;
mod child;
#[cfg(unix)]
mod foreground;
mod in_session;
mod output_limiter;
mod pump;
#[cfg(not(all(feature = "remote", any(target_os = "linux", target_os = "macos"))))]
#[path = "remote_unsupported.rs"]
pub(crate) mod remote;
mod request;
#[cfg(all(test, unix, feature = "seatbelt"))]
mod seatbelt_tests;
mod select;
#[cfg(feature = "session")]
pub(crate) mod session;
mod stage;
mod state;
mod streams;
mod supervise;
mod tail;

use std::sync::Arc;
use std::time::Instant;

pub use child::{Child, Handle, Output};
pub use request::Request;
pub(crate) use select::{Selection, promised_guarantees};
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
pub(crate) use session::remote;

use crate::model::{CommandLimits, RootFs};
use crate::resolve::{Lifetime, Options};
#[cfg(unix)]
use crate::sys::file_size_limit::FileSizeGuard;
use crate::sys::thread;
use crate::workspace::tracking::{self, Tracker};
use crate::{Error, Job, Launch, Observer, Process, workspace};
use state::RunState;
use streams::{Pipes, StreamPlan, Streams};
use supervise::Run;

/// The recorder of a run that a policy is learnt from. The default is an ordinary run.
#[derive(Default)]
pub(crate) struct Learning {
    #[cfg(feature = "learn")]
    pub recorder: Option<Arc<dyn crate::contract::Recorder>>,
}

impl Learning {
    fn confined_job(&self) -> Option<&Job> {
        #[cfg(feature = "learn")]
        return self.recorder.as_ref().map(|recorder| recorder.confined_job());
        #[cfg(not(feature = "learn"))]
        None
    }
}

/// Starts the command, and supervises it on a new thread.
fn spawn(request: &Request, learning: Learning) -> Result<Child, Error> {
    #[cfg(unix)]
    let _guard = FileSizeGuard::hold();
    let supervisor = thread::spawn_waiting("sandbox-run", Run::supervise)
        .map_err(|error| Error::setup("start a thread to supervise the command", error))?;
    let (run, pipes) = start(request, learning)?;
    let child = Child::new(Handle(run.state.clone()), pipes, request.sensitive);
    drop(supervisor.send(run));
    Ok(child)
}

/// Runs the command to its end, supervising it on this thread unless this thread must read a pipe.
pub(crate) fn run(request: &Request, learning: Learning) -> Result<Output, Error> {
    if request.has_piped_stream() {
        return Ok(spawn(request, learning)?.wait_with_output());
    }
    #[cfg(unix)]
    let _guard = FileSizeGuard::hold();
    let (run, pipes) = start(request, learning)?;
    let child = Child::new(Handle(run.state.clone()), pipes, request.sensitive);
    run.supervise();
    Ok(child.wait_with_output())
}

/// Resolves the job, and makes what outlasts the run: the state directory, the private home, the
/// persistent cache and the history's records.
pub(crate) fn resolve_and_prepare(request: &Request, options: Options<'_>) -> Result<Job, Error> {
    let mut job = request.resolve(options)?;
    if !job.missing_directories.is_empty() {
        workspace::create_missing_directories(&job);
        job = request.resolve(options)?;
    }
    workspace::create_home(&job)?;
    // A command can run without a cache.
    if workspace::create_cache(&job).is_err() {
        job = request.resolve(options.without_cache())?;
    }
    if options.root_fs != RootFs::Unconfined {
        workspace::record_writable_roots(&mut job);
    }
    Ok(job)
}

fn start(request: &Request, learning: Learning) -> Result<(Run, Pipes), Error> {
    stage::with_fallback(|kind| start_with(request, &learning, kind))
}

fn start_with(
    request: &Request,
    learning: &Learning,
    kind: stage::Kind,
) -> Result<(Run, Pipes), Error> {
    let selection = Selection::new(request)?;
    let mut tracker = Tracker::new(stage::on_progress(request));
    let view = stage::enter(request, &selection, &mut tracker, kind)?;
    let (learning_for, stage) = (learning.confined_job(), Some(&view));
    let options = Options { learning_for, stage, ..Options::of_run(selection.root_fs) };
    let session = request.in_session.as_deref();
    let lifetime = session.map_or(Lifetime::Run, |it| Lifetime::Command(&it.first));
    let resolve = || resolve_and_prepare(request, Options { lifetime, ..options });
    let mut job = resolve()?;
    let before = workspace::BeforeRun::note(&mut job, resolve)?;
    session.iter().for_each(|it| job.continue_session(&it.first, &it.cwd, &it.variables));
    let job = Arc::new(job);
    let scratch =
        if session.is_some() { Default::default() } else { workspace::create_scratch(&job)? };
    let state = RunState::new(Observer::new(request.on_denial.clone(), request.on_notice.clone()));
    let observer = &state.observer;
    job.warnings.iter().for_each(|warning| observer.warn(warning.clone()));
    job.notices.iter().for_each(|notice| observer.notice(notice.clone()));
    let label = || tracking::label(job.program(), if request.sensitive { &[] } else { job.args() });
    let recording = observer.with_findings(|it| tracker.before_command(&job, label, it))?;

    let mut limits = CommandLimits::of(&request.policy);
    if let Some(caller) = session.map(|it| it.observer.clone()) {
        // Whoever relays the streams of a session's command keeps its cap.
        limits.max_output = None;
        observer.on_stop(move |signal| caller.stopped(signal));
    }
    let plan = StreamPlan {
        streams: [&request.stdin, &request.stdout, &request.stderr],
        limits,
        relays: false,
    };
    #[cfg(unix)]
    let claim = || foreground::Foreground::claim(&plan, foreground::open_pty);
    #[cfg(unix)]
    let mut foreground = request.foreground.then(claim).transpose()?;
    #[cfg(unix)]
    let terminal = foreground.as_mut().and_then(foreground::Foreground::take_terminal);
    #[cfg(not(unix))]
    let terminal = None;
    #[cfg(unix)]
    let signals = foreground.as_ref().map(foreground::Foreground::signals);

    let Streams { command, pipes, pumps } = Streams::open(&plan, terminal.as_ref(), &state)?;
    #[cfg(unix)]
    let mut foreground = foreground.map(|it| it.start(&state, pumps.limiter()));
    #[cfg(target_os = "linux")]
    let output_meter =
        pumps.meter(&command, request).map_err(|it| Error::setup("measure the output", it))?;
    let launch = Launch {
        job: &job,
        streams: &command,
        terminal: terminal.as_ref().or(session.and_then(|it| it.terminal.as_ref())),
        observer,
        #[cfg(unix)]
        git_configs: &before.git_configs,
        #[cfg(unix)]
        session: None,
        foreground: request.foreground,
        #[cfg(unix)]
        signals: signals.as_deref(),
        #[cfg(target_os = "linux")]
        output_meter: output_meter.as_ref(),
        #[cfg(feature = "egress")]
        proxy_options: request.proxy_options(),
        #[cfg(feature = "learn")]
        recorder: learning.recorder.as_ref(),
    };
    let chosen = selection.choose(&job, |candidate| {
        #[cfg(unix)]
        if let Some(relay) = &mut foreground {
            relay.prepare(&candidate.capabilities)?;
        }
        candidate.backend.launch(&launch)
    })?;
    let started = Instant::now();
    tracker.command_started(recording.as_ref());
    let process: Arc<dyn Process> = chosen.result.into();
    observer.attach(&process);
    // With these closed, only the command holds its streams open.
    drop((command, terminal));

    let run = Run {
        #[cfg(unix)]
        foreground: foreground.inspect(foreground::Relay::begin),
        #[cfg(unix)]
        signals,
        process,
        job,
        resources: chosen.resources,
        scratch,
        before,
        state,
        pumps,
        started,
        backend: chosen.name,
        guarantees: chosen.guarantees,
        recording,
        tracker,
    };
    Ok((run, pipes))
}
