//! Implements [`Process`] for a child that leads a new session. Its process group is treated as its
//! process tree.

mod limits;
mod watchdog;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use sandbox_policy::Guarantee;

use crate::sys::session_leader;
use crate::sys::thread::{self, lock};
use crate::{Error, Exit, Guarantees, Launch, Observer, Process, Signal, Termination};
use limits::UsageSampler;
use watchdog::Watchdog;

pub(super) fn state_guarantees(guarantees: &mut Guarantees) {
    let gap = "a process that leaves the command's process group outlives the run";
    guarantees.approximate(Guarantee::TreeKill, gap);
    limits::state_guarantees(guarantees);
}

pub(super) struct Group {
    /// The session leader. Until it is reaped, its ID cannot be reused for another process or
    /// group.
    leader: Mutex<Option<Pid>>,
    /// This channel disconnects when the leader has ended.
    ended: Mutex<Receiver<()>>,
    watchdog: Mutex<Watchdog>,
    sampler: Mutex<Option<UsageSampler>>,
    /// Whether the sampler has stopped the group for exceeding its CPU limit.
    is_paused: AtomicBool,
    /// Whether the caller has stopped the group. The sampler must then not continue it.
    is_suspended: AtomicBool,
    /// Whether `wait` still has to request keyboard input for the command. A session leader never
    /// gets `SIGTTIN` for reading its terminal, so it cannot request input that way.
    wants_input: AtomicBool,
    observer: Observer,
}

pub(super) fn start(mut command: Command, launch: &Launch<'_>) -> Result<Group, Error> {
    let watchdog =
        Watchdog::start().map_err(|it| Error::setup("start /bin/sh as a watchdog", it))?;
    let terminal = launch.terminal.map(|terminal| terminal.device.as_fd());
    let child = session_leader::spawn_leader(&mut command, terminal, watchdog.input())
        .map_err(|it| super::spawn::error(launch.job, &command, &it))?;

    let leader = Pid::from_child(&child);
    let (running, ended) = mpsc::channel();
    let on_demand = launch.terminal.is_some_and(|terminal| terminal.on_demand);
    let group = Group {
        leader: Mutex::new(Some(leader)),
        ended: Mutex::new(ended),
        watchdog: Mutex::new(watchdog),
        sampler: Mutex::new(UsageSampler::new(launch.job.policy(), launch.observer)),
        is_paused: AtomicBool::new(false),
        is_suspended: AtomicBool::new(false),
        wants_input: AtomicBool::new(on_demand && launch.streams[0].is_terminal()),
        observer: launch.observer.clone(),
    };
    if let Some(timeout) = launch.job.policy().timeout()
        && let Err(error) = lock(&group.watchdog).set_alarm(child.id(), timeout)
    {
        let gap = "the timeout would not hold while this process is stopped";
        launch.observer.warn(format!("{gap}: cannot start `sleep`: {error}"));
    }
    let watch = move || {
        wait_for_exit(leader);
        drop(running);
    };
    thread::spawn("sandbox-wait", watch)
        .map_err(|it| Error::setup("start a thread to wait for the command", it))?;
    Ok(group)
}

/// Waits without reaping. macOS reports a stopped child even unasked, so stops are asked for on every
/// system, and passed over.
fn wait_for_exit(child: Pid) {
    let wait = |options| retry_on_intr(|| waitid(WaitId::Pid(child), options));
    let next = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
    while wait(next)
        .is_ok_and(|it| it.is_none_or(|it| !(it.exited() || it.killed() || it.dumped())))
    {
        // A stop is reported again until it has been taken.
        let _ = wait(WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    }
}

impl Group {
    fn send(&self, signal: i32, to_group: bool) {
        if let Some(leader) = *lock(&self.leader) {
            // The lock keeps the leader from being reaped while the signal is sent.
            let id = leader.as_raw_nonzero().get();
            let target = nix::unistd::Pid::from_raw(if to_group { -id } else { id });
            let _ = signal
                .try_into()
                .and_then(|it: nix::sys::signal::Signal| nix::sys::signal::kill(target, it));
        }
    }

    fn measure(&self, sampler: &mut UsageSampler) {
        let Some(leader) = *lock(&self.leader) else { return };
        let pause = sampler.sample(leader.as_raw_nonzero().get());
        let was_paused = self.is_paused.swap(pause, Ordering::Relaxed);
        if pause {
            self.send(libc::SIGSTOP, true);
        } else if was_paused && !self.is_suspended.load(Ordering::Relaxed) {
            self.send(libc::SIGCONT, true);
        }
    }

    fn reap(&self) -> io::Result<Exit> {
        self.kill();
        let is_late = lock(&self.watchdog).stop();
        let leader = lock(&self.leader).take().ok_or(io::ErrorKind::NotFound)?;
        let (status, usage) = session_leader::reap(leader)?;
        if is_late && status.signal() == Some(libc::SIGKILL) {
            self.observer.set_termination(Termination::TimedOut);
        }
        let (cpu_time, peak_memory) = (Some(usage.cpu_time), Some(usage.peak_resident_bytes));
        Ok(Exit { cpu_time, peak_memory, ..status.into() })
    }
}

impl Process for Group {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        if self.wants_input.swap(false, Ordering::Relaxed) {
            self.observer.stopped(libc::SIGTTIN);
        }
        let mut sampler = lock(&self.sampler);
        let timeout =
            timeout.into_iter().chain(sampler.as_ref().map(UsageSampler::until_next_sample)).min();
        let waited = lock(&self.ended).recv_timeout(timeout.unwrap_or(Duration::MAX));
        if waited != Err(RecvTimeoutError::Timeout) {
            return self.reap().map(Some);
        }
        sampler.iter_mut().for_each(|sampler| self.measure(sampler));
        Ok(None)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        if matches!(signal, Signal::Suspend | Signal::Continue) {
            self.is_suspended.store(signal == Signal::Suspend, Ordering::Relaxed);
        }
        if signal == Signal::Suspend {
            // The kernel discards SIGTSTP for a group whose parent is in another session.
            self.send(libc::SIGSTOP, true);
            self.observer.stopped(libc::SIGTSTP);
        } else {
            self.send(signal.number(), signal.reaches_group());
        }
        Ok(())
    }

    fn terminate(&self) {
        self.send(libc::SIGTERM, true);
        self.send(libc::SIGCONT, true);
    }

    fn kill(&self) {
        self.send(libc::SIGKILL, true);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        drop(self.reap());
    }
}
