//! Shells that kill a command's process group when this process cannot.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

/// Reads a process group ID. End of file means that this process has died, so it then kills that
/// group and its own.
const ON_DEATH: &str = r#"read -r group || exit; read -r rest; kill -s KILL -- "-$group" 0"#;
/// Kills the process group `$1` at end of file.
const ON_ALARM: &str = r#"read -r rest; kill -s KILL -- "-$1""#;
/// How long after the timeout the alarm goes off. Unless this process is stopped, it has ended the
/// run by then, after a grace period.
const ALARM_DELAY: Duration = Duration::from_millis(1200);

pub(super) struct Watchdog {
    /// The processes, in the order in which they can be killed without setting off another. The
    /// first leads their process group.
    children: Vec<Child>,
    input: ChildStdin,
    alarm: Option<Instant>,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let mut shell = quiet("/bin/sh", 0).args(["-c", ON_DEATH]).stdin(Stdio::piped()).spawn()?;
        let input = shell.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { children: vec![shell], input, alarm: None })
    }

    /// Returns the pipe to which the command writes its process group ID.
    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// Has `group` killed soon after `timeout`. Every process here is a child of this one, so that
    /// none is left for another to reap.
    pub fn set_alarm(&mut self, group: u32, timeout: Duration) -> io::Result<()> {
        let delay = timeout.saturating_add(ALARM_DELAY).min(Duration::from_secs(i32::MAX as u64));
        let own_group = self.children.first().map_or(0, Child::id) as i32;
        let (alarm, seconds) = (Instant::now().checked_add(delay), delay.as_secs_f64());
        let mut sleep = quiet("sleep", own_group);
        sleep.env("PATH", "/bin:/usr/bin:/run/current-system/sw/bin").arg(format!("{seconds:.3}"));
        let mut sleep = sleep.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let ended = sleep.stdout.take();
        self.children.push(sleep);
        let mut shell = quiet("/bin/sh", own_group);
        shell.args(["-c", ON_ALARM, "sh", &group.to_string()]);
        self.children.insert(1, shell.stdin(ended.ok_or(io::ErrorKind::BrokenPipe)?).spawn()?);
        self.alarm = alarm;
        Ok(())
    }

    /// Ends the shells, and returns whether the alarm was due.
    pub fn stop(&mut self) -> bool {
        let is_late = self.alarm.take().is_some_and(|alarm| alarm <= Instant::now());
        for mut child in self.children.drain(..) {
            drop(child.kill().and_then(|()| child.wait()));
        }
        is_late
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}

fn quiet(program: &str, process_group: i32) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").process_group(process_group);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}
