//! Makes the supervisor's view of a job's files, at the launch and whenever a session's job changes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandbox_policy::Access;

use super::access_tree::AccessTree;
use super::files::{GitConfigCopies, Substitutes, View};
use crate::contract::{Followed, Follower, Renewal};
use crate::linux::audit::SupervisorRules;
use crate::linux::seccomp::Mailbox;
use crate::sys::thread::lock;
use crate::workspace::git_config::GitConfigs;
use crate::{Error, Job};

/// Returns where the copies of git's config files go, and notes them in `access_tree`.
pub(super) fn copy_git_configs(
    configs: &Arc<GitConfigs>,
    private: Option<&Path>,
    access_tree: &mut AccessTree,
) -> Option<GitConfigCopies> {
    let directory = configs.copyable().next().and(private)?.into();
    configs.copied_on_write();
    let stage = &access_tree.stage;
    access_tree
        .copied_on_write
        .extend(configs.copyable().map(|file| stage.in_copy(&file.path).into()));
    Some(GitConfigCopies { configs: configs.clone(), directory, copying: Mutex::default() })
}

pub(super) struct LiveView {
    pub launched: Arc<AccessTree>,
    /// The audit reads the latest from here.
    pub latest: Mutex<Arc<AccessTree>>,
    /// The files that the sandbox generates, whatever the job.
    pub generated: Vec<(PathBuf, String)>,
    pub supervisor: Mailbox<View>,
}

impl LiveView {
    fn of(&self, job: &Job, configs: &Arc<GitConfigs>) -> View {
        let mut access_tree = self.launched.renew(job);
        let git_config = copy_git_configs(configs, self.launched.run_directory(), &mut access_tree);
        let substitutes = Substitutes::new(job, self.generated.clone());
        View { access_tree: Arc::new(access_tree), substitutes, git_config }
    }
}

impl Follower for Arc<LiveView> {
    fn follow(&self, renewal: &Renewal<'_>) -> Result<Followed, Error> {
        let view = self.of(renewal.job, renewal.git_configs);
        *lock(&self.latest) = view.access_tree.clone();
        self.supervisor.put(view);
        Ok(Followed::Wholly)
    }
}

impl SupervisorRules for LiveView {
    fn access(&self, path: &Path) -> Access {
        lock(&self.latest).access(path)
    }

    fn conceals(&self, path: &Path) -> bool {
        lock(&self.latest).conceals(path)
    }

    fn private(&self, path: &Path) -> Option<PathBuf> {
        lock(&self.latest).private(path)
    }
}
