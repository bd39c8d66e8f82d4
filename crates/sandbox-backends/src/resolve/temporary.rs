//! Names the host's temporary directories, and the per-run directories in them.

use std::path::PathBuf;

/// These are private to each run, unless a rule names them or makes them writable.
pub(crate) const TEMPORARY_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// Returns a path without symlinks for a new per-run directory.
pub(crate) fn new_run_directory() -> PathBuf {
    let temp_dir = std::env::temp_dir();
    let real = cfg!(unix).then(|| temp_dir.canonicalize().ok()).flatten();
    let name = format!("{:012x}", crate::sys::random() >> 16);
    real.unwrap_or(temp_dir).join(runs_directory_name()).join(name)
}

/// Returns the directory that contains this user's per-run directories.
pub(crate) fn runs_directory() -> PathBuf {
    std::env::temp_dir().join(runs_directory_name())
}

#[cfg(unix)]
fn runs_directory_name() -> String {
    use std::os::unix::fs::MetadataExt;
    /// The inode number of the initial user namespace. In any other user namespace, the same user
    /// ID can mean a different user.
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
