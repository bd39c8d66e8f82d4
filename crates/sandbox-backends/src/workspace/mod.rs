//! Creates a run's directories on the host, and checks the host's files after the run.

#[cfg(unix)]
mod cargo_home;
#[cfg(unix)]
mod git_quarantine;
mod output_file;
mod post_run_checks;
mod temporary;

use crate::{Error, Exit, Job};
pub use output_file::OutputFile;
pub(crate) use temporary::TemporaryDirectory;

/// Something that the user should know of after a run.
pub(crate) enum Finding {
    /// A warning for the report.
    Warning(String),
    /// A warning for the report that is also shown to the user immediately.
    Notice(String),
    /// A line that is shown to the user but left out of the report.
    Hint(String),
}

/// Creates the job's scratch directory, if it has one. It is removed when the result is dropped.
pub(crate) fn create_scratch(job: &Job) -> Result<Option<TemporaryDirectory>, Error> {
    job.scratch.as_deref().map(TemporaryDirectory::create).transpose()
}

/// Creates the job's persistent cache, if it has one, and brings its `CARGO_HOME` up to date.
#[cfg(unix)]
pub(crate) fn create_cache(job: &Job) -> std::io::Result<()> {
    use crate::resolve::Cache;
    use crate::sys::directory::Directory;

    let Some(cache) = &job.cache else { return Ok(()) };
    let relative = cache.path.strip_prefix(&cache.base).map_err(std::io::Error::other)?;
    let mut names = relative.iter();
    let leaf = names.next_back().unwrap_or_default();
    std::fs::create_dir_all(&cache.base)?;
    let mut parent = Directory::open(&cache.base)?.make(names.as_path())?;
    parent.owner = cache.owner.map(|owner| (owner.user, owner.group));
    let directory = parent.make(leaf)?;
    if let Some(host) = &cache.host_cargo_home {
        // Errors are ignored: cargo downloads whatever is not seeded, or reports that it cannot.
        drop(directory.make(Cache::CARGO_HOME).and_then(|own| cargo_home::seed(job, &own, host)));
    }
    Ok(())
}

#[cfg(not(unix))]
pub(crate) fn create_cache(_job: &Job) -> std::io::Result<()> {
    Ok(())
}

/// Checks what the command left behind. Its whole process tree must be gone.
pub(crate) fn check_after_run(job: &Job, _exit: &Exit) -> Vec<Finding> {
    let mut findings = Vec::new();
    #[cfg(unix)]
    job.repositories.iter().for_each(|repository| repository.quarantine(job, _exit, &mut findings));
    post_run_checks::find_new_restricted_paths(job, &mut findings);
    findings
}
