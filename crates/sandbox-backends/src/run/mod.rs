//! Starts a command on some backend, and minds it until its report is made.

mod capture;
mod child;
#[cfg(unix)]
mod foreground;
mod observer;
mod pump;
mod streams;
mod supervise;
pub(crate) mod thread;

use std::sync::{Arc, mpsc};
use std::time::Instant;

pub use child::{Child, Handle, Output};
pub use observer::Observer;
pub(crate) use streams::null;

use crate::{Error, Job, Launch, Process, Request, select};
use streams::{Pipes, Streams};
use supervise::Run;

pub(crate) fn spawn(request: &Request) -> Result<Child, Error> {
    // First, so that no command runs which nobody could mind.
    let (hand_over, handed) = mpsc::sync_channel(1);
    thread::spawn("sandbox-run", move || handed.recv().map(Run::supervise))
        .map_err(|error| Error::setup("start a thread to mind the command", error))?;
    let (run, pipes) = start(request)?;
    let child = Child::new(Handle(run.observer.clone()), pipes, request.sensitive);
    drop(hand_over.send(run));
    Ok(child)
}

pub(crate) fn run(request: &Request) -> Result<Output, Error> {
    let streams = [&request.stdin, &request.stdout, &request.stderr];
    if streams.iter().any(|stdio| matches!(stdio.0, crate::stdio::Stream::Piped)) {
        return Ok(spawn(request)?.wait_with_output());
    }
    let (run, pipes) = start(request)?;
    let child = Child::new(Handle(run.observer.clone()), pipes, request.sensitive);
    run.supervise();
    Ok(child.wait_with_output())
}

fn start(request: &Request) -> Result<(Run, Pipes), Error> {
    #[cfg(all(target_os = "linux", feature = "namespaces"))]
    let head_start = crate::linux::isolated::namespaces::HeadStart::begin(request);
    let job = Arc::new(Job::resolve(request)?);
    #[cfg(all(target_os = "linux", feature = "namespaces"))]
    {
        *thread::lock(&job.head_start) = head_start;
    }
    let observer = Observer::new(request);
    job.warnings.iter().for_each(|warning| observer.warn(warning.clone()));
    job.notices.iter().for_each(|notice| observer.notice(notice.clone()));

    #[cfg(unix)]
    let mut foreground =
        request.foreground.then(|| foreground::Foreground::claim(request)).transpose()?;
    #[cfg(unix)]
    let terminal = foreground.as_mut().and_then(foreground::Foreground::take_terminal);
    #[cfg(not(unix))]
    let terminal = None;

    let Streams { command, pipes, pumps } = Streams::open(request, terminal.as_ref(), &observer)?;
    #[cfg(unix)]
    let mut foreground = foreground.map(|it| it.start(&observer, pumps.budget()));
    let launch = Launch {
        job: &job,
        request,
        streams: &command,
        terminal: terminal.as_ref(),
        observer: &observer,
    };
    let chosen = select::choose(request, &job, |backend| {
        #[cfg(unix)]
        if let Some(relay) = &mut foreground {
            let is_built_in = request.backend.is_none();
            relay.prepare(is_built_in && matches!(backend.name(), "namespaces" | "landlock"))?;
        }
        backend.launch(&launch)
    })?;
    let started = Instant::now();
    let process: Arc<dyn Process> = chosen.result.into();
    observer.attach(&process);
    // With these closed, only the command holds its streams open.
    drop((command, terminal));

    let run = Run {
        #[cfg(unix)]
        foreground: foreground.inspect(foreground::Relay::begin),
        job,
        process,
        observer,
        pumps,
        started,
        backend: chosen.name,
        guarantees: chosen.guarantees,
    };
    Ok((run, pipes))
}
