//! A command under an init, as a [`Process`].

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::channel::Failure;
use super::{Init, Kept, Pid, Script, Tag};
use crate::contract::SHORT_RUN;
use crate::linux::seccomp::{Handler, Supervisor};
use crate::sys::thread::lock;
use crate::{Error, Exit, Launch, Observer, Process, Signal};

/// Something that looks after a running command, on the thread that waits for it.
pub(crate) trait Watcher: Send {
    /// Called when the script has sent its descriptors. Only a command with a seccomp listener is
    /// still held back then, so a watcher of any other must not fail.
    fn start(&mut self, _init: &Arc<Init>) -> Result<(), Error> {
        Ok(())
    }

    /// Looks, and says how long until the next look, if there is to be one.
    fn check(&mut self, _init: &Init) -> Option<Duration> {
        None
    }

    /// A descriptor whose readiness calls for a look at once.
    fn wake_fd(&self) -> Option<PollFd<'_>> {
        None
    }

    /// Called once the tree is gone. `survivors` outlived the command and were killed.
    fn finish(&mut self, _exit: &mut Exit, _survivors: u64) {}
}

/// What serves a command from outside while it runs.
#[derive(Default)]
pub(crate) struct Monitors {
    /// Asked in order about each system call that the filter reports.
    pub handlers: Vec<Box<dyn Handler>>,
    pub watchers: Vec<Box<dyn Watcher>>,
}

/// A watcher, and the time of its next look.
type Scheduled = (Box<dyn Watcher>, Option<Instant>);

pub(crate) struct InitProcess {
    init: Arc<Init>,
    supervisor: Option<Supervisor>,
    watchers: Mutex<Vec<Scheduled>>,
    observer: Observer,
    terminal_on_demand: bool,
}

impl InitProcess {
    /// Has the init run a script that starts the command. The script gets the descriptors that
    /// [`confine`](crate::linux::confine) names.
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
        let Monitors { handlers, watchers } = monitors;
        let conversed = init.converse(script, &fds);
        let first_look = Some(Instant::now() + SHORT_RUN);
        let mut process = Self {
            init,
            supervisor: None,
            watchers: Mutex::new(watchers.into_iter().map(|it| (it, first_look)).collect()),
            observer: launch.observer.clone(),
            terminal_on_demand: launch.terminal.is_some_and(|terminal| terminal.on_demand),
        };
        conversed.map_err(explain)?;
        for (watcher, _) in lock(&process.watchers).iter_mut() {
            watcher.start(&process.init)?;
        }
        if let Some(listener) = process.init.take(Tag::SeccompListener) {
            let supervisor = Supervisor::start(listener, handlers);
            process.supervisor =
                Some(supervisor.map_err(|it| Error::setup("start the supervisor", it))?);
            process.init.proceed().map_err(explain)?;
        }
        Ok(process)
    }

    /// Has the init run a script that sets everything up and then exits in place of the exec.
    pub fn dry_run(init: &Init, script: &Script) -> Result<(), Error> {
        let null =
            crate::sys::open_null().map_err(|error| Error::setup("open /dev/null", error))?;
        let fds = [null.as_fd(); 5];
        let mut rehearsed = init.converse(script, &fds);
        if rehearsed.is_ok() && init.take(Tag::SeccompListener).is_some() {
            rehearsed = init.proceed();
        }
        rehearsed.map_err(|failure| failure.into_error(script))
    }

    fn stopped(&self, signal: i32) {
        if self.terminal_on_demand && matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
            let mut script = Script::new();
            script.tcsetpgrp(Kept::Terminal.fd(), Pid::COMMAND).tolerate_all();
            self.init.post(&script);
        }
        self.observer.stopped(signal);
    }
}

impl Process for InitProcess {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let mut watchers = lock(&self.watchers);
        let next_look = watchers.iter().filter_map(|(_, due)| *due).min();
        let until_look = next_look.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = [timeout, until_look].into_iter().flatten().min();

        let alarms = watchers.iter().enumerate().filter_map(|(at, it)| Some((at, it.0.wake_fd()?)));
        let (alarmed, mut fds): (Vec<_>, Vec<_>) = alarms.unzip();
        fds.push(PollFd::from_borrowed_fd(self.init.socket(), PollFlags::IN));
        fds.extend(self.observer.wake_pipe().map(|alarm| PollFd::new(alarm, PollFlags::IN)));
        match poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ringing = alarmed.into_iter().zip(fds).filter(|(_, fd)| !fd.revents().is_empty());
        let ringing: Vec<_> = ringing.map(|(at, _)| at).collect();

        let (stops, ended) = self.init.news()?;
        stops.into_iter().for_each(|signal| self.stopped(signal));
        if let Some([status, cpu_micros, peak_kib, survivors]) = ended.map(|event| event.values) {
            let mut exit = Exit::from(ExitStatus::from_raw(status as i32));
            exit.cpu_time = Some(Duration::from_micros(cpu_micros));
            exit.peak_memory = Some(peak_kib * 1024);
            watchers.iter_mut().for_each(|(watcher, _)| watcher.finish(&mut exit, survivors));
            return Ok(Some(exit));
        }
        for (at, (watcher, due)) in watchers.iter_mut().enumerate() {
            if ringing.contains(&at) || due.is_some_and(|due| due <= Instant::now()) {
                *due = watcher.check(&self.init).map(|pause| Instant::now() + pause);
            }
        }
        Ok(None)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let target = if signal.reaches_group() { Pid::COMMAND_GROUP } else { Pid::COMMAND };
        let mut script = Script::new();
        script.kill(target, signal).tolerate_all();
        self.init.post(&script);
        Ok(())
    }

    fn terminate(&self) {
        let mut script = Script::new();
        script.signal_tree(libc::SIGTERM);
        script.signal_tree(libc::SIGCONT);
        self.init.post(&script);
    }

    fn kill(&self) {
        self.init.shut_down();
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        // The tree goes first, and only then what watches and limits it.
        self.init.end();
    }
}
