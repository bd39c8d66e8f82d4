//! Creates a run's directories on the host, and checks the host's files after the run.
//!
//! A command may have written, or may still be writing, in most of these places. So this layer
//! reaches them through the directory handles of `sandbox-fs`, and never by path.

#![cfg_attr(unix, deny(clippy::disallowed_methods))]

#[cfg(unix)]
mod cache;
#[cfg(unix)]
mod cargo_home;
#[cfg(unix)]
mod cargo_lock;
#[cfg_attr(not(unix), path = "checks_windows.rs")]
mod checks;
#[cfg(unix)]
mod dotenv;
#[cfg(unix)]
mod finished;
#[cfg(unix)]
pub(crate) mod git_config;
#[cfg(unix)]
mod git_quarantine;
#[cfg(unix)]
mod hints;
#[cfg(unix)]
mod history;
#[cfg(unix)]
mod home;
#[cfg(unix)]
mod inventory;
#[cfg(target_os = "linux")]
mod job_inputs;
#[cfg(unix)]
mod new_hard_links;
mod new_restricted_paths;
mod output_file;
#[cfg(unix)]
mod protected_names;
#[cfg(unix)]
pub(crate) mod redirected;
#[cfg(unix)]
mod run_time;
#[cfg(unix)]
pub(crate) mod state;
#[cfg_attr(not(unix), path = "temporary_windows.rs")]
mod temporary;
#[cfg_attr(not(all(unix, feature = "changes")), path = "tracking_unsupported.rs")]
pub(crate) mod tracking;
#[cfg(all(unix, feature = "secrets"))]
mod trust_files;
#[cfg(unix)]
mod unpinned_symlinks;
mod whereabouts;

use crate::{Error, Job};
pub(crate) use checks::BeforeRun;
#[cfg(unix)]
pub(crate) use checks::Processes;
#[cfg(unix)]
pub(crate) use finished::Finished;
#[cfg(unix)]
pub use inventory::Inventory;
#[cfg(target_os = "linux")]
pub(crate) use job_inputs::InputWatch;
pub use output_file::OutputFile;
#[cfg(unix)]
pub(crate) use run_time::RunTime;
pub(crate) use temporary::TemporaryDirectory;
pub use whereabouts::Whereabouts;

/// Something that the user should know of after a run.
pub(crate) enum Finding {
    /// A warning for the report.
    Warning(String),
    /// A warning for the report that is also shown to the user immediately.
    Notice(String),
    /// A line that is shown to the user but left out of the report.
    Hint(String),
}

/// Creates the job's scratch directory and its directory of certificates, if it has them. They are
/// removed when the result is dropped.
pub(crate) fn create_scratch(job: &Job) -> Result<Vec<TemporaryDirectory>, Error> {
    let created = job.scratch.as_deref().map(TemporaryDirectory::create).into_iter();
    #[cfg(all(unix, feature = "secrets"))]
    let created = created.chain(job.interception.iter().map(trust_files::create));
    created.collect()
}

/// Creates the job's persistent cache, if it has one.
pub(crate) fn create_cache(_job: &Job) -> std::io::Result<()> {
    #[cfg(unix)]
    _job.cache.iter().try_for_each(|planned| cache::create(_job, planned))?;
    Ok(())
}

/// Creates the job's private home, if it needs one.
pub(crate) fn create_home(_job: &Job) -> Result<(), Error> {
    #[cfg(unix)]
    home::create(_job)?;
    Ok(())
}

/// Creates the job's missing directories. One that cannot be created is still missing when the job
/// is resolved again.
pub(crate) fn create_missing_directories(_job: &Job) {
    #[cfg(unix)]
    _job.missing_directories.iter().for_each(|path| drop(state::create_private(path)));
}

/// Adds what the command can write to the history, or warns that later runs will not know of it.
pub(crate) fn record_writable_roots(_job: &mut Job) {
    #[cfg(unix)]
    if let Err(error) = history::record(_job) {
        let message = format!(
            "later runs will trust what this command leaves, since its writable paths could not be \
             recorded: {error}"
        );
        // Where there is no place for state at all, a line on every run would only be noise.
        if _job.state.is_some() { &mut _job.notices } else { &mut _job.warnings }.push(message);
    }
}

/// Returns `ulimit -f`. A write beyond it would kill this process with `SIGXFSZ`.
#[cfg(unix)]
fn max_file_size() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX)
}
