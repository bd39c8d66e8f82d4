//! Announces each protected symlink that a container's command has replaced. An engine cannot pin one,
//! since it follows a symlink instead of mounting on it.

use std::path::{Path, PathBuf};

use sandbox_policy::printable;

use super::Finding;
use crate::Job;
use crate::model::RootFs;
use crate::resolve::files;

/// Each symlink, with its target when it was last looked at.
pub(super) struct UnpinnedSymlinks(Vec<(PathBuf, Option<PathBuf>)>);

impl UnpinnedSymlinks {
    pub fn note(job: &Job) -> Self {
        let links = (job.root_fs == RootFs::Image).then(|| job.mounts.pinned_symlinks());
        Self(links.into_iter().flatten().map(|link| (link.clone(), read_link(&link))).collect())
    }

    pub fn check(&mut self, findings: &mut Vec<Finding>) {
        for (link, known) in &mut self.0 {
            if std::mem::replace(known, read_link(link)) != *known {
                findings.push(Finding::Notice(format!(
                    "the symlink {} led to something protected, and was replaced during the run; look \
                     at it before anything uses it",
                    printable(&*link)
                )));
            }
        }
    }
}

fn read_link(path: &Path) -> Option<PathBuf> {
    files::open_parent(path).and_then(|(directory, name)| directory.read_link(name)).ok()
}
