//! Creates and removes one cgroup that lasts for one run.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{CWD, FlockOperation, OFlags, flock};
use sandbox_policy::Effective;

use super::{Controller, Version};
use crate::sys::counter::Counter;
use crate::sys::kernel_file;

const PREFIX: &str = "sandbox-run-";
/// The kernel's default period, which every new cgroup has.
const CPU_PERIOD_MICROS: f64 = 100_000.0;

/// The files that show when a cgroup v1 has run out of memory.
pub(super) struct OomControl {
    pub counters: Arc<File>,
    /// An eventfd that the kernel notifies, if it offers that, and the file with the peak usage.
    pub notifier_and_peak: Option<[Arc<File>; 2]>,
}

/// A cgroup, which is removed when this is dropped.
pub(in crate::linux::limits) struct Group {
    pub(super) version: Version,
    pub(super) controllers: Vec<Controller>,
    /// The runner holds an `flock` on it, which the kernel releases however the runner exits.
    pub(super) directory: Arc<File>,
    path: PathBuf,
    /// Whether the host has swap that this cgroup does not account for.
    pub ignores_swap: bool,
    pub(super) oom_control: Option<OomControl>,
}

impl Group {
    /// Creates a cgroup in `parent`, with the policy's limit for each of these controllers.
    pub(super) fn make(
        parent: &Path,
        version: Version,
        controllers: &[Controller],
        policy: &Effective,
    ) -> io::Result<Self> {
        let (path, directory) = make_locked(parent)?;
        let (controllers, directory) = (controllers.to_vec(), Arc::new(directory));
        let mut group =
            Self { version, controllers, directory, path, ignores_swap: false, oom_control: None };
        if let Some(bytes) = policy.memory().filter(|_| group.has(Controller::Memory)) {
            group.limit_memory(bytes)?;
        }
        if let Some(pids) = policy.pids().filter(|_| group.has(Controller::Pids)) {
            group.write("pids.max", pids)?;
        }
        if let Some(cpus) = policy.cpus().filter(|_| group.has(Controller::Cpu)) {
            group.limit_cpu((cpus * CPU_PERIOD_MICROS).round() as u64)?;
        }
        Ok(group)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn has(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    pub(super) fn open(&self, name: &str, how: OFlags) -> io::Result<File> {
        kernel_file::open(&self.directory, name, how)
    }

    pub(super) fn read(&self, name: &str) -> String {
        kernel_file::read_at(&self.directory, name).unwrap_or_default()
    }

    pub(super) fn write(&self, name: &str, value: impl ToString) -> io::Result<()> {
        kernel_file::write_at(&self.directory, name, value)
    }

    fn limit_memory(&mut self, bytes: u64) -> io::Result<()> {
        let swap = match self.version {
            Version::V1 => {
                self.write("memory.limit_in_bytes", bytes)?;
                self.oom_control = Some(self.open_oom_control()?);
                self.write("memory.memsw.limit_in_bytes", bytes)
            }
            Version::V2 => {
                self.write("memory.max", bytes)?;
                self.write("memory.oom.group", 1)?;
                self.write("memory.swap.max", 0)
            }
        };
        match swap {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let memory = kernel_file::read("/proc/meminfo")?;
                self.ignores_swap = kernel_file::field(&memory, "SwapTotal:") != Some(0);
                Ok(())
            }
            written => written,
        }
    }

    fn open_oom_control(&self) -> io::Result<OomControl> {
        let open = |name| self.open(name, OFlags::RDONLY).map(Arc::new);
        let (control, Counter(notifier)) = (open("memory.oom_control")?, Counter::new()?);
        let request = format!("{} {}", notifier.as_raw_fd(), control.as_raw_fd());
        let peak = open("memory.max_usage_in_bytes")?;
        let notifies = self.write("cgroup.event_control", request).is_ok();
        Ok(OomControl {
            counters: control,
            notifier_and_peak: notifies.then_some([notifier, peak]),
        })
    }

    fn limit_cpu(&self, quota: u64) -> io::Result<()> {
        match self.version {
            Version::V2 => self.write("cpu.max", quota),
            Version::V1 => match self.write("cpu.cfs_quota_us", quota) {
                // v1 rejects a quota above the caller's own, which then already limits the command.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
                written => written,
            },
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A reaped process can take a moment to leave its cgroup. A cgroup that stays busy for
        // longer is left for a later sweep.
        for pause in (0..10).map(|round| Duration::from_micros(100 << round)) {
            match remove(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(pause);
                }
                _ => return,
            }
        }
    }
}

fn make_locked(parent: &Path) -> io::Result<(PathBuf, File)> {
    let mut attempts = 100;
    loop {
        let path = parent.join(new_name());
        // Another run may sweep it at any time before it is locked, even while it is being created.
        let locked = match kernel_file::create_directory(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            created => created.and_then(|()| lock(&path)),
        };
        match locked.and_then(|directory| fs::metadata(&path).map(|_| directory)) {
            Ok(directory) => return Ok((path, directory)),
            Err(error) => {
                drop(fs::remove_dir(&path));
                attempts -= 1;
                if attempts == 0 {
                    return Err(error);
                }
            }
        }
    }
}

pub(super) fn new_name() -> String {
    format!("{PREFIX}{:016x}", crate::sys::random())
}

fn lock(path: &Path) -> io::Result<File> {
    let directory = kernel_file::open(CWD, path, OFlags::DIRECTORY)?;
    flock(&directory, FlockOperation::NonBlockingLockExclusive)?;
    Ok(directory)
}

fn children(parent: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// Returns whether this is the cgroup of a current or past run. A `.scope` with the same prefix
/// belongs to systemd.
pub(super) fn is_run(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with(PREFIX) && !name.contains('.'))
}

pub(super) fn runs_in(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(parent).map(|entry| entry.path()).filter(|path| is_run(path))
}

/// Removes a cgroup, and any that a nested runner has created in it. The kernel refuses to remove
/// those that contain a process.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_dir(path).or_else(|_| {
        children(path).for_each(|child| drop(remove(&child.path())));
        fs::remove_dir(path)
    })
}

/// Removes the cgroups in `parent` whose runner has exited.
pub(super) fn sweep(parent: &Path) {
    for path in runs_in(parent) {
        drop(lock(&path).and_then(|_locked| remove(&path)));
    }
}
