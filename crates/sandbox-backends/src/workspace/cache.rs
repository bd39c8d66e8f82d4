//! Creates a workspace's persistent cache.

use std::io;

use sandbox_fs::Dir;

use super::redirected::InUse;
use super::{cargo_home, state};
use crate::Job;
use crate::resolve::Cache;
use crate::resolve::state::{VERSION, digest};

/// The subdirectory of the state directory that holds the records of what shows in each cache.
pub(super) const RECORDS: &str = "caches";

/// Shows the job's grants in its cache, and removes those of earlier runs.
pub(super) fn show_grants(job: &mut Job) -> Option<InUse> {
    let cache = job.cache.as_ref()?;
    let name = digest(cache.path.as_os_str().as_encoded_bytes());
    let records = job.state.as_ref()?.join(VERSION).join(RECORDS).join(name);
    let is_wanted = !job.redirected.cache.is_empty();
    let records =
        if is_wanted { state::create_private(&records) } else { Dir::open(records) }.ok()?;
    let mut own = Dir::open(&cache.path).ok()?;
    if let Some(owner) = cache.owner {
        own = own.creating_as(owner.user, owner.group);
    }
    let in_use = InUse::claim(&records).ok()?;
    job.notices.extend(in_use.show(&records, &own, &job.redirected.cache));
    Some(in_use)
}

/// Creates the cache, and brings its `CARGO_HOME` up to date.
pub(super) fn create(job: &Job, cache: &Cache) -> io::Result<()> {
    let relative = cache.path.strip_prefix(&cache.root).map_err(io::Error::other)?;
    let mut names = relative.iter();
    let leaf = names.next_back().unwrap_or_default();
    let root = state::create_private(&cache.root)?;
    state::check_private(&root)?;
    let mut parent = root.create_dirs(names.as_path(), 0o700)?;
    if let Some(owner) = cache.owner {
        parent = parent.creating_as(owner.user, owner.group);
    }
    let directory = parent.create_dirs(leaf, 0o700)?;
    if let Some(host) = &cache.host_cargo_home {
        // Errors are ignored: cargo downloads whatever is not seeded, or reports that it cannot.
        let own = directory.create_dirs(Cache::CARGO_HOME, 0o700);
        drop(own.and_then(|own| cargo_home::seed(job, cache, &own, host)));
    }
    Ok(())
}
