//! A command that runs in this process's session, from its start to its report, and what it leaves.

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sandbox::EndReason;
use super::tree_guard::TreeGuard;
use super::trees::Tree;
use crate::linux::init::{Ended, Reaper};
use crate::run::pump::StillOpen;
use crate::run::session::driver::{Finish, Running, Start};
use crate::run::session::log::LogBuffer;
use crate::run::session::request::Work;
use crate::run::session::{file_hint, shell};
use crate::run::supervise::KILL_GRACE;
use crate::sys::thread::{self, lock};
use crate::workspace::Finished;
use crate::{Exit, Observer, Process, Report, Signal, Termination};

/// A reaper that has not killed its tree after this long is given up, with its sandbox.
pub(super) const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// A command can stop its reaper, which is continued this often.
const RESUME_INTERVAL: Duration = Duration::from_secs(1);
/// How long the sandbox gets to notice that the kernel has killed a process for its memory.
const OUT_OF_MEMORY_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Started {
    pub tree: Arc<Tree>,
    pub reaper: Arc<Reaper>,
    pub timeout: Option<Duration>,
    pub call: Option<shell::Call>,
    /// The log of a detached command.
    pub log: Option<Arc<LogBuffer>>,
}

pub(super) struct Command {
    tree: Arc<Tree>,
    reaper: Arc<Reaper>,
    observer: Observer,
    began: Instant,
    /// Whether it has a terminal, and whether it gets that only when it first needs input.
    terminal: Option<bool>,
    clock: Mutex<Clock>,
    rest: Mutex<Option<Rest>>,
}

/// What only [`Running::finish`] needs.
struct Rest {
    guard: TreeGuard,
    work: Work,
    args: Vec<OsString>,
    call: Option<shell::Call>,
    log: Option<Arc<LogBuffer>>,
    /// It stays `None` if the reaper is lost.
    ended: Option<Ended>,
}

/// The reaper keeps the timeout too, but the command can stop it.
struct Clock {
    next: Option<(Instant, Step)>,
    resume_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Terminate,
    Kill,
    GiveUp,
}

impl Command {
    pub fn new(guard: TreeGuard, started: Started, start: Start<'_>) -> Self {
        let (Started { tree, reaper, timeout, call, log }, began) = (started, Instant::now());
        let next = timeout.and_then(|it| began.checked_add(it)).map(|at| (at, Step::Terminate));
        let (work, args) = (start.spec.work.clone(), start.spec.args.clone());
        Self {
            tree,
            reaper,
            observer: start.observer.clone(),
            began,
            terminal: start.terminal.map(|terminal| terminal.on_demand),
            clock: Mutex::new(Clock { next, resume_at: began + RESUME_INTERVAL }),
            rest: Mutex::new(Some(Rest { guard, work, args, call, log, ended: None })),
        }
    }

    /// Takes the step that is due. Returns false if the reaper is given up.
    fn keep_time(&self) -> bool {
        let (mut clock, now) = (lock(&self.clock), Instant::now());
        if clock.resume_at <= now {
            clock.resume_at = now + RESUME_INTERVAL;
            self.reaper.resume();
        }
        let step = clock.next.take_if(|(at, _)| *at <= now).map(|(_, step)| step);
        if step == Some(Step::Terminate) {
            clock.next = Some((now + KILL_GRACE, Step::Kill));
        }
        drop(clock);
        match step {
            Some(Step::Terminate) => {
                self.observer.set_termination(Termination::TimedOut);
                self.tree.with_reaper(Reaper::terminate);
            }
            Some(Step::Kill) => self.kill(),
            _ => {}
        }
        step != Some(Step::GiveUp)
    }

    /// Returns why the sandbox has ended, if that is why the command has.
    fn end_reason(&self, guard: &TreeGuard, ended: Option<&Ended>) -> Option<EndReason> {
        let sandbox = &guard.sandbox;
        let was_killed =
            |it: &Ended| it.exit.signal == Some(libc::SIGKILL) || it.exit.code == Some(137);
        if ended.is_some_and(was_killed)
            && guard.job.policy().memory().is_some()
            && !self.observer.is_ending()
        {
            let until = Instant::now() + OUT_OF_MEMORY_DELAY;
            while sandbox.end_reason().is_none() && Instant::now() < until {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        let is_ending = ended.is_none()
            || sandbox.observer.is_ending()
            || ended.is_some_and(was_killed) && sandbox.end_reason().is_some();
        is_ending.then(|| sandbox.end(None).clone())
    }

    /// Watches what the command has left, on a new thread, and returns what takes its streams.
    fn leave_in_background(
        &self,
        guard: TreeGuard,
        log: Option<Arc<LogBuffer>>,
    ) -> Box<dyn FnOnce(StillOpen) + Send> {
        let (tree, reaper, session) =
            (self.tree.clone(), self.reaper.clone(), guard.session.clone());
        let log = log.unwrap_or_default();
        let (writer, until_handed_over) = (log.writer(), log.writer());
        session.trees.add_log(tree.id, &log);
        tree.outlive_command(log.observer(&session.observer));
        let leftovers = Leftovers { guard, tree, reaper };
        if let Err(error) =
            thread::spawn("sandbox-background", move || drop((leftovers.wait(), writer)))
        {
            self.observer
                .notice(format!("the command's background processes were killed: {error}"));
        }
        Box::new(move |streams| {
            // Without a reader, a process gets `SIGPIPE` as it would from any other.
            streams.into_iter().for_each(|(stream, source)| drop(log.collect(stream, source)));
            drop(until_handed_over);
        })
    }
}

impl Process for Command {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let Ok((stops, ended)) = self.reaper.wait(timeout) else {
            return Ok(Some(Exit::default()));
        };
        for signal in stops {
            if self.terminal == Some(true) && matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
                self.tree.with_reaper(Reaper::give_terminal);
            }
            self.observer.stopped(signal);
        }
        let Some(ended) = ended else { return Ok((!self.keep_time()).then(Exit::default)) };
        let exit = ended.exit.clone();
        if let Some(rest) = &mut *lock(&self.rest) {
            rest.ended = Some(ended);
        }
        Ok(Some(exit))
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        self.tree.with_reaper(|reaper| reaper.signal(signal));
        Ok(())
    }

    fn kill(&self) {
        self.tree.with_reaper(Reaper::kill);
        let next = &mut lock(&self.clock).next;
        if next.is_none_or(|(_, step)| step != Step::GiveUp) {
            *next = Some((Instant::now() + KILL_TIMEOUT, Step::GiveUp));
        }
    }
}

impl Running for Command {
    fn id(&self) -> u64 {
        self.tree.id
    }

    fn readiness(&self) -> (BorrowedFd<'_>, Option<Duration>) {
        let clock = lock(&self.clock);
        let due = clock.next.map_or(clock.resume_at, |(at, _)| at.min(clock.resume_at));
        (self.reaper.socket(), Some(due.saturating_duration_since(Instant::now())))
    }

    fn finish(&self) -> Finish {
        let Some(Rest { mut guard, work, args, call, log, ended }) = lock(&self.rest).take() else {
            return Finish { report: Report::new(Termination::Cancelled), keep_output: None };
        };
        let (observer, session, sandbox) =
            (&self.observer, guard.session.clone(), guard.sandbox.clone());
        let end_reason = self.end_reason(&guard, ended.as_ref());
        let killed = Exit { signal: Some(libc::SIGKILL), ..Exit::default() };
        let exit = ended.as_ref().map_or(&killed, |ended| &ended.exit);
        let mut report = Report::of_exit(exit, self.began.elapsed());
        if ended.as_ref().is_some_and(|ended| ended.has_timed_out) {
            observer.set_termination(Termination::TimedOut);
        }
        match &end_reason {
            Some(EndReason::Replaced(termination, _)) => observer.set_termination(*termination),
            Some(EndReason::Final(error)) => {
                observer.set_termination(Termination::Cancelled);
                report.error = Some(error.clone());
            }
            None => {}
        }

        lock(&sandbox.followers).iter().for_each(|follower| follower.command_ended());
        sandbox.observer.observed().into_iter().for_each(|kind| observer.watching(kind));
        guard.job.warnings.iter().chain(&*guard.warnings).for_each(|it| observer.warn(it.clone()));
        observer.check_audited(guard.job.policy(), &sandbox.backend);
        // As with `&` in any shell, a detached call changes nothing.
        call.filter(|_| log.is_none())
            .and_then(|call| session.shell.finish(call))
            .into_iter()
            .for_each(|it| observer.notice(it.into()));
        let program = match &work {
            Work::Program(words) | Work::Shell(Some(words)) => words.as_os_str(),
            _ => "".as_ref(),
        };
        let has_leftovers =
            end_reason.is_none() && ended.as_ref().is_some_and(|it| it.has_leftovers);
        let success = Exit { code: Some(0), ..Exit::default() };
        let exit_to_explain = if matches!(work, Work::File(_)) { &success } else { exit };
        let finished = Finished { program, args: &args, exit: exit_to_explain, time: guard.time };
        // A `.env` file that appears while a detached command runs is more likely the user's.
        guard.check(log.is_none().then_some(&finished), !has_leftovers, Some(observer));
        guard.finish_recording(&mut report, observer);
        if let Work::File(call) = &work {
            file_hint::explain(&guard.job, call, exit)
                .iter()
                .for_each(|hint| observer.tell_user(hint));
        }

        report.backend = Some(sandbox.backend.clone());
        report.guarantees = sandbox.guarantees.clone();
        (report.command_id, report.allowed) =
            (Some(self.tree.id), std::mem::take(&mut guard.allowed));
        session.trees.note_end_of_command();
        if has_leftovers {
            return Finish { report, keep_output: Some(self.leave_in_background(guard, log)) };
        }
        // A reaper keeps its terminal, and exits after a timeout.
        let is_reusable = self.terminal.is_none() && !observer.is_ending();
        session
            .trees
            .remove(&self.tree)
            .filter(|_| is_reusable)
            .into_iter()
            .for_each(|it| sandbox.server.release(it));
        Finish { report, keep_output: None }
    }
}

/// The processes that have outlived a command. Dropping this kills them.
struct Leftovers {
    guard: TreeGuard,
    tree: Arc<Tree>,
    reaper: Arc<Reaper>,
}

impl Leftovers {
    fn wait(mut self) {
        self.wait_until_gone(None);
    }

    fn wait_until_gone(&mut self, timeout: Option<Duration>) {
        let deadline = timeout.map(|it| Instant::now() + it);
        loop {
            match self.reaper.wait(timeout) {
                Ok((_, Some(_))) => break,
                Ok(_) if deadline.is_none_or(|it| Instant::now() < it) => {}
                // The processes have another parent now, which nothing would kill.
                _ => {
                    self.guard.sandbox.end(None);
                    break;
                }
            }
        }
        self.guard.check(None, true, None);
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        if !self.guard.is_released {
            self.reaper.kill();
            self.wait_until_gone(Some(KILL_TIMEOUT));
        }
        self.guard.session.trees.remove(&self.tree);
    }
}
