//! The result of resolving: everything that a backend needs to know, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use sandbox_env::Verdict;
use sandbox_policy::{Access, Effective, PathRule, PathRules};

use super::BindMount;
use super::history::History;
use super::mount_plan::MountPlan;
use crate::model::RootFs;

/// A command and its policy, resolved against this host. Its paths are absolute and contain no
/// symlinks.
pub struct Job {
    pub(super) policy: Effective,
    pub(super) program: OsString,
    pub(super) args: Vec<OsString>,
    pub(super) variables: BTreeMap<OsString, OsString>,
    /// Why each environment variable was passed or dropped.
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) root_fs: RootFs,
    pub(super) workspace: Option<PathBuf>,
    pub(super) cwd: PathBuf,
    /// The caller's current directory.
    pub(super) started_in: PathBuf,
    pub(crate) home: Option<PathBuf>,
    /// The workspace of the `scratch` preset, which does not exist yet.
    pub(crate) scratch: Option<PathBuf>,
    /// What the command sees in place of the workspace.
    pub(crate) stage: super::StageView,
    /// The state directory, unless there is no place for one.
    pub(crate) state: Option<PathBuf>,
    pub(crate) history: History,
    /// The sandbox's own directories that do not exist yet. Rules bind only to what exists, so a run
    /// creates these and is resolved again.
    pub(crate) missing_directories: Vec<PathBuf>,
    #[cfg(unix)]
    pub(crate) cache: Option<super::Cache>,
    #[cfg(unix)]
    pub(crate) private_home: Option<super::home::PrivateHome>,
    /// What shows in the private home and in the cache.
    #[cfg(unix)]
    pub(crate) redirected: super::redirected::Redirected,
    #[cfg(unix)]
    pub(crate) user_config: super::user_config::UserConfig,
    #[cfg(unix)]
    pub(crate) dotenv: super::dotenv::Dotenv,
    #[cfg(unix)]
    pub(crate) git: super::git::Git,
    /// The secrets, and the certificate authority that they and request rules need.
    pub(crate) interception: Option<super::interception::Interception>,
    pub(super) rules: PathRules,
    /// Each existing path whose access differs from that of its parent directory, parents first.
    pub(crate) regions: Vec<Region>,
    /// What the command sees in place of some denied paths.
    pub(crate) substitutes: BTreeMap<PathBuf, super::Substitute>,
    /// The device nodes that the policy grants.
    pub(crate) devices: Vec<PathBuf>,
    /// The paths that are granted or bind-mounted. Globs are expanded only within them.
    pub(crate) granted_roots: BTreeSet<PathBuf>,
    /// The indexes of the restrictions that a new file could match: globs, and paths that do not
    /// exist.
    pub(super) unbound_rules: Vec<usize>,
    /// The directories that were listed to expand the globs.
    pub(crate) glob_listings: super::globs::Listings,
    /// The symlinks that lead to granted paths, each with its target.
    pub(crate) symlinks: Vec<(PathBuf, PathBuf)>,
    /// The symlinks that lead to denied or protected paths. The command must not replace them.
    pub(crate) protected_symlinks: Vec<PathBuf>,
    /// The restricted files that had several hard links when the job was resolved.
    #[cfg(unix)]
    pub(crate) linked_files: Vec<sandbox_fs::Metadata>,
    /// The policy's `filesystem.mounts`, sorted by target, parents first.
    pub(crate) bind_mounts: Vec<BindMount>,
    /// The host's Unix sockets that the command may connect to.
    pub(crate) sockets: Vec<PathBuf>,
    /// The device and inode numbers of each of those.
    #[cfg(unix)]
    pub(crate) socket_ids: Vec<(u64, u64)>,
    /// The paths above expressed as mounts, for the backends that have a mount namespace.
    pub(crate) mounts: MountPlan,
    pub(crate) operator: super::operator::OperatorDemands,
    /// Whether the command is a session's fork server, which has no program of its own.
    pub(crate) is_session: bool,
    /// Whether the command runs unconfined so that a policy can be learnt from it.
    pub(crate) is_learning: bool,
    /// Warnings for the report.
    pub(crate) warnings: Vec<String>,
    /// Warnings for the report that are also shown to the user immediately.
    pub(crate) notices: Vec<String>,
}

/// A path, and the access to everything beneath it that no deeper region covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub path: PathBuf,
    pub access: Access,
    pub is_dir: bool,
}

/// The user and group of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub user: u32,
    pub group: u32,
}

// Its stage and its interception hold trait objects, whose state is behind locks that a panic leaves
// usable.
impl UnwindSafe for Job {}
impl RefUnwindSafe for Job {}

impl Job {
    /// The policy, with its paths as written.
    pub fn policy(&self) -> &Effective {
        &self.policy
    }

    /// A path, or a name to look up on the command's `PATH`.
    pub fn program(&self) -> &OsStr {
        &self.program
    }

    /// The program's arguments.
    pub fn args(&self) -> &[OsString] {
        &self.args
    }

    /// Returns the command's whole environment under the backend of this name.
    pub fn environment(&self, backend: &str) -> BTreeMap<OsString, OsString> {
        let mut variables = self.variables.clone();
        variables.insert("SANDBOX_BACKEND".into(), backend.into());
        variables
    }

    /// The command's environment, without what its backend adds.
    pub(crate) fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    /// The workspace, if there is one.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// The command's working directory.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The rules for the host's paths, with symlinks resolved and globs expanded.
    pub fn rules(&self) -> &PathRules {
        &self.rules
    }

    pub(crate) fn access(&self, path: &Path) -> Access {
        self.rules.decide(path).access
    }

    /// Returns the restrictions that a new file could match.
    pub(crate) fn unbound_rules(&self) -> impl Iterator<Item = &PathRule> {
        self.unbound_rules.iter().map(|index| &self.rules.rules()[*index])
    }

    /// Returns the regions of each bind mount, and then the job's own.
    pub(crate) fn region_lists(&self) -> impl Iterator<Item = &[Region]> + Clone {
        self.bind_mounts.iter().map(|mount| &*mount.regions).chain([&*self.regions])
    }

    /// Returns the owner of the workspace, if it is writable and not owned by root. Root without
    /// capabilities could not write there, so a command that root starts runs as this user.
    #[cfg(unix)]
    pub(crate) fn non_root_owner(&self) -> Option<Owner> {
        use std::os::unix::fs::MetadataExt;
        let workspace = self.workspace().filter(|it| self.access(it) == Access::Write)?;
        let found = workspace.metadata().ok()?;
        (found.uid() != 0).then(|| Owner { user: found.uid(), group: found.gid() })
    }

    /// Has what is created through `directory` belong to the user that the command runs as.
    #[cfg(unix)]
    pub(crate) fn creating_as_command(&self, directory: sandbox_fs::Dir) -> sandbox_fs::Dir {
        match rustix::process::geteuid().is_root().then(|| self.non_root_owner()).flatten() {
            Some(owner) => directory.creating_as(owner.user, owner.group),
            None => directory,
        }
    }

    /// Returns whether the job is granted a persistent cache or a home that does not exist yet.
    pub(crate) fn needs_new_directory(&self) -> bool {
        #[cfg(unix)]
        return self.cache.as_ref().is_some_and(|cache| !cache.exists)
            || self.private_home.as_ref().is_some_and(|home| !home.exists);
        #[cfg(not(unix))]
        false
    }

    /// Returns whether `path` is a device that the policy grants, and no rule restricts.
    pub(crate) fn is_granted_device(&self, path: &Path) -> bool {
        self.devices.iter().any(|it| it == path) && self.access(path) == Access::Write
    }

    /// Gives the job the directory of a session's command, and the changes that the session has made
    /// to the environment variables of its `first` job.
    pub(crate) fn continue_session(
        &mut self,
        first: &Self,
        cwd: &Path,
        variables: &BTreeMap<OsString, OsString>,
    ) {
        self.cwd = cwd.into();
        self.variables
            .retain(|name, _| variables.contains_key(name) || !first.variables.contains_key(name));
        let changed = variables.iter().filter(|it| first.variables.get(it.0) != Some(it.1));
        self.variables.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
    }

    /// Sets an environment variable, unless the policy sets it.
    pub(super) fn set_default(&mut self, name: &str, path: PathBuf) {
        if !self.policy_sets(name) {
            self.variables.insert(name.into(), path.into());
        }
    }

    pub(crate) fn policy_sets(&self, variable: &str) -> bool {
        self.policy.env().set.contains_key(OsStr::new(variable))
    }
}

// Arguments and environment variables may be secret.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("program", &self.program).finish_non_exhaustive()
    }
}
