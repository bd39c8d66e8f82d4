//! The host's temporary directories, and where runs keep their own.

use std::path::PathBuf;

/// These are private to each run, unless a rule names them or makes them writable.
pub(crate) const TEMPORARY_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// A path without symlinks for a new directory of one run.
pub(crate) fn new_run_directory() -> PathBuf {
    let temp_dir = std::env::temp_dir();
    let real = cfg!(unix).then(|| temp_dir.canonicalize().ok()).flatten();
    let name = format!("{:012x}", crate::sys::random() >> 16);
    real.unwrap_or(temp_dir).join(runs_directory_name()).join(name)
}

/// The directory that holds the directories of this user's runs.
pub(crate) fn runs_directory() -> PathBuf {
    std::env::temp_dir().join(runs_directory_name())
}

#[cfg(unix)]
fn runs_directory_name() -> String {
    use std::os::unix::fs::MetadataExt;
    /// The inode of the initial user namespace. In any other, the same id can be another user.
    const INITIAL_NAMESPACE: u64 = 0xefff_fffd;
    let namespace = std::fs::metadata("/proc/self/ns/user").ok().map(|it| it.ino());
    let suffix = namespace.filter(|it| *it != INITIAL_NAMESPACE).map(|it| format!("-{it:x}"));
    let user = rustix::process::geteuid().as_raw();
    format!("sandbox-runner-{user}{}", suffix.unwrap_or_default())
}

#[cfg(not(unix))]
fn runs_directory_name() -> String {
    "sandbox-runner".into()
}
