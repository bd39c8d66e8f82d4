//! A scope that systemd delegates for one run.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::delegation::{CALLERS, can_move_within};
use super::membership::Membership;
use crate::sys::kernel_file::read;

/// The caller's `PATH` may lead into the workspace.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

pub(super) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// systemd removes a scope, with all beneath it, once it is empty. A shell keeps this one until it
/// is dropped or the caller dies.
pub(super) struct Scope {
    holder: Child,
    unit: String,
    path: PathBuf,
    /// From a login session, only systemd may move a process there.
    out_of_reach: bool,
}

impl Scope {
    /// `tasks` is the tightest limit on processes that the caller is under.
    pub fn start(own: &Membership, tasks: Option<u64>) -> io::Result<Self> {
        let unit = format!("{}.scope", super::group::new_name());
        let tasks = tasks.map_or("infinity".into(), |tasks| tasks.to_string());
        let mut command = tool("systemd-run")?;
        command.args(["--scope", "--quiet", "--collect", "--no-ask-password", "--unit", &unit]);
        command.args(["--property=Delegate=yes", &format!("--property=TasksMax={tasks}")]);
        command.args(["--", "/bin/sh", "-c", "echo; read -r _"]);
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut scope = Self { holder, unit, path: PathBuf::new(), out_of_reach: false };

        let mut ready = scope.holder.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut fds = [PollFd::new(&ready, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut fds, Some(&PATIENCE)))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        ready.read_exact(&mut [0])?;
        let memberships = read(format!("/proc/{}/cgroup", scope.holder.id()))?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
        let path = path.filter(|path| path.ends_with(&scope.unit));
        scope.path = own.top.join(path.ok_or(io::ErrorKind::NotFound)?);
        let shared = own.path.ancestors().find(|above| scope.path.starts_with(above));
        scope.out_of_reach = !shared.is_some_and(can_move_within);
        if scope.out_of_reach {
            tool("busctl")?;
        }
        Ok(scope)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_out_of_reach(&self) -> bool {
        self.out_of_reach
    }

    /// Has systemd put the init beside the holder, from where its child can join the run's cgroup.
    pub fn admit(&self, init: i32) -> io::Result<()> {
        let mut command = tool("busctl")?;
        command.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
        command.args(["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau"]);
        command.args([&self.unit, &format!("/{CALLERS}"), "1", &init.to_string()]);
        let output = command.stderr(Stdio::piped()).output()?;
        let said = sandbox_policy::printable(String::from_utf8_lossy(&output.stderr).trim());
        output.status.success().then_some(()).ok_or_else(|| io::Error::other(said.to_string()))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        drop(self.holder.kill());
        drop(self.holder.wait());
    }
}

/// One of systemd's programs, set to speak to the manager that serves this user.
fn tool(name: &str) -> io::Result<Command> {
    let path =
        which::which_in_global(name, Some(SYSTEM_PATH)).ok().and_then(|mut found| found.next());
    let mut command = Command::new(path.ok_or(io::ErrorKind::NotFound)?);
    // In a group of its own, which Ctrl-C does not reach.
    command.env_clear().process_group(0).stdin(Stdio::null()).stderr(Stdio::null());
    if !geteuid().is_root() {
        let runtime = PathBuf::from(format!("/run/user/{}", geteuid().as_raw()));
        runtime.join("bus").metadata()?;
        command.arg("--user").env("XDG_RUNTIME_DIR", runtime);
    }
    Ok(command)
}
