//! Creates a workspace's persistent cache.

use std::io;

use super::{cargo_home, state};
use crate::Job;
use crate::resolve::Cache;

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
