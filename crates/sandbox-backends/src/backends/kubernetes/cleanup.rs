//! Deletes a Job when its run is over, and when this process dies first.
//!
//! This is the quick way. If it fails too, the pod exits for lack of a connection, and the cluster
//! removes the Job.

use std::io::Write;
use std::process::{Child, Stdio};

use super::kubectl::{Kubectl, SHORT_CALL_TIMEOUT};
use crate::Error;
use crate::sys::thread;

/// Runs its arguments if its input ends without a line. The first pause lets a `kubectl create` that
/// was under way finish.
const WATCHDOG: &str =
    r#"read -r _ || for pause in 1 5 15 60; do sleep "$pause"; "$@" && break; done"#;

/// Dropping it deletes the Job.
pub(super) struct Cleanup {
    kubectl: Kubectl,
    /// What selects the Job, unless that is to stay.
    selector: Option<String>,
    watchdog: Option<Child>,
}

impl Cleanup {
    pub fn new(kubectl: &Kubectl, selector: String) -> Result<Self, Error> {
        let deletion = kubectl.command(&deletion(&selector));
        let mut watchdog = kubectl.command_for("/bin/sh".as_ref());
        watchdog.args(["-c", WATCHDOG, "sandbox-watchdog"]);
        watchdog.arg(deletion.get_program()).args(deletion.get_args());
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let watchdog =
            watchdog.map_err(|it| Error::setup("start /bin/sh to watch over the pod", it))?;
        Ok(Self { kubectl: kubectl.clone(), selector: Some(selector), watchdog: Some(watchdog) })
    }

    /// Leaves the Job in the cluster.
    pub fn cancel(mut self) {
        self.selector = None;
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let is_done = self.selector.as_ref().is_none_or(|it| delete(&self.kubectl, it).is_ok());
        let Some(mut watchdog) = self.watchdog.take() else { return };
        let reaper = thread::spawn("sandbox-watchdog", move || {
            drop(watchdog.stdin.take().filter(|_| is_done).map(|mut it| it.write_all(b"\n")));
            watchdog.wait()
        });
        if is_done {
            drop(reaper.map(|it| it.join()));
        }
    }
}

pub(super) fn delete(kubectl: &Kubectl, selector: &str) -> Result<(), Error> {
    kubectl.run(&deletion(selector), SHORT_CALL_TIMEOUT).map(drop)
}

fn deletion(selector: &str) -> [&str; 5] {
    ["delete", "jobs", selector, "--ignore-not-found", "--wait=false"]
}
