//! The [`Process`] implementation for a command that runs under an init.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::channel::{Exited, Failure};
use super::{Init, Kept, Pid, Script, Tag};
use crate::contract::{Follower, SHORT_RUN};
use crate::linux::seccomp::{Handler, Supervisor};
use crate::sys::counter::Counter;
use crate::sys::signals::{self, TERMINATION_SIGNALS};
use crate::sys::thread::lock;
use crate::{Error, ErrorKind, Exit, Launch, Observer, Process, Signal};

/// How long a terminating signal waits for the init to start the command, to which it then goes.
const START_GRACE: Duration = Duration::from_secs(1);
/// The same for the whole launch. It leaves the wait for the init time to give up in good order.
pub(crate) const LAUNCH_GRACE: Duration = Duration::from_secs(3);
/// The init gets the run's timeout to start the command, but at least this long.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(10);

/// A periodic check on a running command. It runs on the thread that waits for the command.
pub(crate) trait Watcher: Send {
    /// Called when the script has sent its file descriptors. Only a command with a seccomp listener
    /// has not been executed by then, so for any other command this must not fail.
    fn start(&mut self, _init: &Arc<Init>) -> Result<(), Error> {
        Ok(())
    }

    /// Runs the check, and returns the delay until the next one, or `None` to schedule no other.
    fn check(&mut self, _init: &Init) -> Option<Duration> {
        None
    }

    /// Returns a file descriptor whose readiness triggers a check at once.
    fn wake_fd(&self) -> Option<PollFd<'_>> {
        None
    }

    /// Called once every process has exited. `survivors` counts those that outlived the command and
    /// were killed.
    fn finish(&mut self, _exit: &mut Exit, _survivors: u64) {}
}

/// The seccomp handlers and watchers that run in the caller while the command runs.
#[derive(Default)]
pub(crate) struct Monitors {
    /// They are called in order for each seccomp notification.
    pub handlers: Vec<Box<dyn Handler>>,
    pub watchers: Vec<Box<dyn Watcher>>,
    /// For a session. Those that can refuse a grant of a path come first.
    pub followers: Vec<Box<dyn Follower>>,
}

/// A watcher, and the time of its next check.
type Scheduled = (Box<dyn Watcher>, Option<Instant>);

pub(crate) struct InitProcess {
    init: Arc<Init>,
    supervisor: Option<Supervisor>,
    watchers: Mutex<Vec<Scheduled>>,
    observer: Observer,
    terminal_on_demand: bool,
}

impl InitProcess {
    /// Makes the init run a script that starts the command. The script is sent with the file
    /// descriptors that [`confine`](crate::linux::confine) expects.
    pub fn start(
        init: Arc<Init>,
        script: &Script,
        launch: &Launch<'_>,
        monitors: Monitors,
    ) -> Result<Self, Error> {
        let caller = pidfd_open(getpid(), PidfdFlags::empty())
            .map_err(|error| Error::setup("open a pidfd for this process", error))?;
        let terminal = launch.terminal.map_or(caller.as_fd(), |terminal| terminal.device.as_fd());
        let mut fds: Vec<_> = launch.streams.iter().map(AsFd::as_fd).collect();
        fds.extend([terminal, caller.as_fd()]);

        let explain = |failure| match failure {
            Failure::Op { index, cause } if script.is_exec(index) => launch.job.exec_error(&cause),
            failure => failure.into_error(script),
        };
        let Monitors { handlers, watchers, followers } = monitors;
        if let Some(caught) = launch.signals {
            caught.catch(&TERMINATION_SIGNALS).map_err(|it| Error::setup("forward signals", it))?;
        }
        let patience = patience_for(launch);
        let started = init.send_and_wait(script, &fds, Some(&patience));
        let first_check = Some(Instant::now() + SHORT_RUN);
        let mut process = Self {
            init,
            supervisor: None,
            watchers: Mutex::new(watchers.into_iter().map(|it| (it, first_check)).collect()),
            observer: launch.observer.clone(),
            terminal_on_demand: launch.terminal.is_some_and(|terminal| terminal.on_demand),
        };
        started.map_err(explain)?;
        for (watcher, _) in lock(&process.watchers).iter_mut() {
            watcher.start(&process.init)?;
        }
        if let Some(listener) = process.init.take(Tag::SeccompListener) {
            let cpu_counter =
                process.init.take(Tag::CpuCounter).map(|fd| Counter(Arc::new(fd.into())));
            let supervisor = Supervisor::start(listener, handlers, cpu_counter);
            process.supervisor =
                Some(supervisor.map_err(|it| Error::setup("start the supervisor", it))?);
            process.init.resume_command(Some(&patience)).map_err(explain)?;
        }
        if let Some(session) = launch.session {
            *lock(&session.followers) = followers;
        }
        Ok(process)
    }

    /// Makes the init run a script that sets everything up and then exits instead of executing.
    pub fn dry_run(init: &Init, script: &Script) -> Result<(), Error> {
        let null =
            crate::sys::open_null().map_err(|error| Error::setup("open /dev/null", error))?;
        let fds = [null.as_fd(); 5];
        let mut result = init.send_and_wait(script, &fds, None);
        if result.is_ok() && init.take(Tag::SeccompListener).is_some() {
            result = init.resume_command(None);
        }
        result.map_err(|failure| failure.into_error(script))
    }

    fn stopped(&self, signal: i32) {
        if self.terminal_on_demand && matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
            let mut script = Script::new();
            script.tcsetpgrp(Kept::Terminal.fd(), Pid::COMMAND).tolerate_all();
            self.init.send_without_reply(&script);
        }
        self.observer.stopped(signal);
    }
}

/// Returns the check that gives up a launch which is stuck, as it is on a dead mount.
fn patience_for(launch: &Launch<'_>) -> impl Fn() -> Result<(), Error> + use<> {
    let (foreground, timeout) = (launch.foreground, launch.job.policy().timeout());
    let (began, interrupted) = (Instant::now(), OnceCell::new());
    move || {
        if let Some(signal) = signals::interruption().filter(|_| foreground)
            && interrupted.get_or_init(Instant::now).elapsed() >= START_GRACE
        {
            return Err(Error::interrupted(signal));
        }
        if timeout.is_some_and(|timeout| began.elapsed() >= timeout.max(MIN_START_TIMEOUT)) {
            let message = "the sandbox's set-up did not finish within the timeout; a granted path \
                           or the program may be on a mount that does not answer";
            return Err(Error::new(ErrorKind::Setup, message));
        }
        Ok(())
    }
}

impl Process for InitProcess {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let mut watchers = lock(&self.watchers);
        let next_check = watchers.iter().filter_map(|(_, due)| *due).min();
        let next_check = next_check.filter(|_| !self.observer.is_idle());
        let until_check = next_check.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = [timeout, until_check].into_iter().flatten().min();

        let wake_fds =
            watchers.iter().enumerate().filter_map(|(at, it)| Some((at, it.0.wake_fd()?)));
        let (indices, mut fds): (Vec<_>, Vec<_>) = wake_fds.unzip();
        fds.push(PollFd::from_borrowed_fd(self.init.socket(), PollFlags::IN));
        fds.extend(self.observer.wake_fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        match poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let woken = indices.into_iter().zip(fds).filter(|(_, fd)| !fd.revents().is_empty());
        let woken: Vec<_> = woken.map(|(at, _)| at).collect();

        let (stops, ended) = self.init.poll_events()?;
        stops.into_iter().for_each(|signal| self.stopped(signal));
        if let Some(event) = ended {
            let Exited { mut exit, survivors, reason } = event.into();
            super::limits::record_reason(&self.observer, reason);
            watchers.iter_mut().for_each(|(watcher, _)| watcher.finish(&mut exit, survivors));
            return Ok(Some(exit));
        }
        for (at, (watcher, due)) in watchers.iter_mut().enumerate() {
            if woken.contains(&at) || due.is_some_and(|due| due <= Instant::now()) {
                *due = watcher.check(&self.init).map(|pause| Instant::now() + pause);
            }
        }
        Ok(None)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let target = if signal.reaches_group() { Pid::COMMAND_GROUP } else { Pid::COMMAND };
        let mut script = Script::new();
        script.kill(target, signal).tolerate_all();
        self.init.send_without_reply(&script);
        Ok(())
    }

    fn terminate(&self) {
        let mut script = Script::new();
        script.terminate_tree();
        self.init.send_without_reply(&script);
    }

    fn kill(&self) {
        self.init.shut_down();
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        // The processes must exit before their watchers and limits are dropped.
        self.init.shut_down_and_wait();
    }
}
