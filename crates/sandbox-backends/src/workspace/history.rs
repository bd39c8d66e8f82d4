//! Records a run's writable roots, before its command can write in them. `resolve::history` has the
//! format.

use std::io::{self, ErrorKind};
use std::path::Path;

use sandbox_fs::Dir;

use crate::Job;
use crate::resolve::files;
use crate::resolve::history::DIRECTORY;

/// One in this many runs that add a record also removes the records of paths that are gone.
const PRUNE_ONE_IN: u64 = 64;

pub(super) fn record(job: &Job) -> io::Result<()> {
    let mut roots = job.writable_roots();
    roots.retain(|root| !job.history.has_own(*root));
    if roots.is_empty() {
        return Ok(());
    }
    let records = super::state::open(job, DIRECTORY)?;
    // A root's carve-outs sort after it, and must be on record first.
    for root in roots.iter().rev() {
        match records.symlink(root.path, root.record_name()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            recorded => recorded?,
        }
    }
    if crate::sys::random().is_multiple_of(PRUNE_ONE_IN) {
        // A record that is left does no harm.
        drop(prune(&records));
    }
    Ok(())
}

fn prune(records: &Dir) -> io::Result<()> {
    for (name, _) in records.entries()? {
        let Ok(root) = records.read_link(&name) else { continue };
        // The second look keeps the record of a path that was created again in between.
        if is_gone(&root) && records.remove_file(&name).is_ok() && !is_gone(&root) {
            records.symlink(&root, &name)?;
        }
    }
    Ok(())
}

fn is_gone(path: &Path) -> bool {
    files::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_keeps_the_roots_that_exist() {
        let temporary = tempfile::tempdir().unwrap();
        let path = crate::resolve::trusted_path(temporary.path()).unwrap();
        let top = Dir::open(&path).unwrap();
        let records = top.create_dir("records", 0o700).unwrap();
        top.create_dir("kept", 0o700).unwrap();
        for name in ["kept", "gone"] {
            records.symlink(path.join(name), name).unwrap();
        }
        prune(&records).unwrap();
        assert_eq!(records.entries().unwrap(), [("kept".into(), sandbox_fs::FileType::Symlink)]);
    }
}
