//! A transient systemd scope that is delegated to one run.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::delegation::{CALLERS, can_move_within};
use super::membership::Membership;
use crate::sys::kernel_file::read;

/// The caller's `PATH` is not used, since it may include directories in the workspace.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";
const START_TIMEOUT: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

pub(super) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// systemd removes a scope and its child cgroups once it is empty. A shell keeps this scope alive
/// until this is dropped or the caller dies.
pub(super) struct Scope {
    shell: Child,
    unit: String,
    path: PathBuf,
    /// Whether only systemd may move a process into the scope, as is the case from a login session.
    needs_systemd_move: bool,
}

impl Scope {
    /// Starts a scope. `tasks` is the lowest process limit that applies to the caller.
    pub fn start(own: &Membership, tasks: Option<u64>) -> io::Result<Self> {
        let unit = format!("{}.scope", super::group::new_name());
        let tasks = tasks.map_or("infinity".into(), |tasks| tasks.to_string());
        let mut command = systemd_command("systemd-run")?;
        command.args(["--scope", "--quiet", "--collect", "--no-ask-password", "--unit", &unit]);
        command.args(["--property=Delegate=yes", &format!("--property=TasksMax={tasks}")]);
        command.args(["--", "/bin/sh", "-c", "echo; read -r _"]);
        let shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut scope = Self { shell, unit, path: PathBuf::new(), needs_systemd_move: false };

        let mut ready = scope.shell.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut fds = [PollFd::new(&ready, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut fds, Some(&START_TIMEOUT)))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        ready.read_exact(&mut [0])?;
        let memberships = read(format!("/proc/{}/cgroup", scope.shell.id()))?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
        let path = path.filter(|path| path.ends_with(&scope.unit));
        scope.path = own.mount_point.join(path.ok_or(io::ErrorKind::NotFound)?);
        let shared = own.path.ancestors().find(|above| scope.path.starts_with(above));
        scope.needs_systemd_move = !shared.is_some_and(can_move_within);
        if scope.needs_systemd_move {
            systemd_command("busctl")?;
        }
        Ok(scope)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn needs_systemd_move(&self) -> bool {
        self.needs_systemd_move
    }

    /// Asks systemd to move the init into the shell's cgroup, from where its child can join the
    /// run's cgroup.
    pub fn move_init_to_scope(&self, init: i32) -> io::Result<()> {
        let mut command = systemd_command("busctl")?;
        command.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
        command.args(["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau"]);
        command.args([&self.unit, &format!("/{CALLERS}"), "1", &init.to_string()]);
        let output = command.stderr(Stdio::piped()).output()?;
        let stderr = sandbox_policy::printable(String::from_utf8_lossy(&output.stderr).trim());
        output.status.success().then_some(()).ok_or_else(|| io::Error::other(stderr.to_string()))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        drop(self.shell.kill());
        drop(self.shell.wait());
    }
}

/// Returns a command for one of systemd's programs, set up to talk to this user's service manager.
fn systemd_command(name: &str) -> io::Result<Command> {
    let path =
        which::which_in_global(name, Some(SYSTEM_PATH)).ok().and_then(|mut found| found.next());
    let mut command = Command::new(path.ok_or(io::ErrorKind::NotFound)?);
    // The program gets its own process group, so that Ctrl-C does not reach it.
    command.env_clear().process_group(0).stdin(Stdio::null()).stderr(Stdio::null());
    if !geteuid().is_root() {
        let runtime = PathBuf::from(format!("/run/user/{}", geteuid().as_raw()));
        runtime.join("bus").metadata()?;
        command.arg("--user").env("XDG_RUNTIME_DIR", runtime);
    }
    Ok(command)
}
