//! Finds what is left of this process's own runs, whatever it is called and whoever started it.

use std::fs::read_to_string;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use sandbox_tests::DEADLINE;

use crate::names;

/// Makes this process a child subreaper until dropped, so that every orphan is noticed: an init,
/// a command that has not got to its exec, or a daemon.
pub struct Subreaper {
    earlier: Vec<Pid>,
}

impl Subreaper {
    pub fn start() -> Self {
        set_child_subreaper(Some(getpid())).expect("a subreaper");
        Self { earlier: children() }
    }

    /// The children that have appeared since `start`, zombies included.
    pub fn orphans(&self) -> Vec<Pid> {
        children().into_iter().filter(|pid| !self.earlier.contains(pid)).collect()
    }

    /// Reaps those that have ended, and describes the others.
    pub fn survivors(&self) -> Vec<String> {
        let lives = |pid: &Pid| matches!(waitpid(Some(*pid), WaitOptions::NOHANG), Ok(None));
        let describe = |pid: Pid| {
            let words = read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid()));
            format!("{}: {}", pid.as_raw_pid(), words.unwrap_or_default().replace('\0', " "))
        };
        self.orphans().into_iter().filter(lives).map(describe).collect()
    }

    /// Waits until all have ended by themselves.
    #[track_caller]
    pub fn assert_all_exit(&self) {
        let start = Instant::now();
        // A process that ends may leave orphans of its own.
        while !self.orphans().is_empty() {
            let left = self.survivors();
            assert!(start.elapsed() < DEADLINE, "processes are left: {left:#?}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Subreaper {
    /// Kills the remaining orphans, so that a failing test leaves none.
    fn drop(&mut self) {
        while let Some(pid) = self.orphans().pop() {
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
        let _ = set_child_subreaper(None);
    }
}

fn children() -> Vec<Pid> {
    let list = |id| read_to_string(format!("/proc/self/task/{id}/children")).unwrap_or_default();
    let lists: String = names("/proc/self/task").into_iter().map(list).collect();
    lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

#[test]
fn an_orphan_in_a_session_of_its_own_is_found() {
    let _turn = crate::run_exclusively();
    let subreaper = Subreaper::start();
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", "setsid sleep 600 &"]).status().unwrap().success());
    assert_eq!(subreaper.survivors().len(), 1);
}
