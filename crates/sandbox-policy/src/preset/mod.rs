//! The settings and path rules of each preset.

mod data;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::data::PROTECTED_NAMES;
pub use self::data::SYSTEM_PATHS;
use self::data::{DIRECTORIES, Directory, SHARED_HOMES, SYSTEM_SECRETS};
use crate::limit::MIB;
use crate::paths::{Reason, normalized};
use crate::{Inherit, Limit, NetworkMode, OnMaxOutput, PathRule, Places, Policy, Preset, RuleKind};

/// The environment variables that locate toolchains and their settings. Presets grant the paths
/// that they name, and the `core` environment passes them on.
pub fn toolchain_variables() -> impl Iterator<Item = &'static str> {
    DIRECTORIES.iter().filter_map(|directory| directory.variable)
}

/// A preset's rule for a path that the caller has found by reading the host's files.
#[derive(Clone, Copy, Debug)]
pub enum FoundRule {
    /// Grants a config file of the user's, or what one names.
    UserConfig,
    /// Hides a config file that holds a credential.
    Credentials,
    /// Masks a `.env` file.
    Dotenv,
    /// Guards the protected names in a directory.
    ProtectedNames,
}

impl FoundRule {
    /// Adds this rule for `path` to `list`.
    pub fn add(self, preset: Preset, path: &Path, list: &mut Vec<PathRule>) {
        let (names, kind, reason) = match self {
            Self::UserConfig => (&[""][..], RuleKind::Read, Reason::UserConfig),
            Self::Credentials => (&[""][..], RuleKind::Deny, Reason::Credentials),
            Self::Dotenv => (&[""][..], RuleKind::Deny, Reason::Dotenv),
            Self::ProtectedNames => (PROTECTED_NAMES, RuleKind::DenyWrite, Reason::Protected),
        };
        let mut rules = Rules { list: std::mem::take(list), origin: preset.origin() };
        rules.add(path, names, kind, reason);
        *list = rules.list;
    }
}

impl Preset {
    fn origin(self) -> Arc<str> {
        format!("preset {self}").into()
    }

    /// Returns the preset's settings, apart from its path rules.
    pub(crate) fn settings(self) -> Policy {
        let mut policy = Policy::default();
        if matches!(self, Self::Scratch | Self::Container) {
            policy.limits.memory = Some(Limit::Max(1024 * MIB));
            policy.limits.cpus = Some(Limit::Max(2.0));
            policy.limits.pids = Some(Limit::Max(256));
        }
        match self {
            Self::Workspace | Self::ReadOnly | Self::Agent => {}
            Self::Scratch => {
                policy.limits.timeout = Some(Limit::Max(Duration::from_secs(300)));
                policy.limits.max_output = Some(Limit::Max(64 * MIB));
                policy.limits.on_max_output = Some(OnMaxOutput::Kill);
            }
            Self::Container => policy.backend = Some("docker".to_owned()),
            Self::Unconfined => {
                policy.network.mode = Some(NetworkMode::Open);
                policy.env.inherit = Some(Inherit::All);
            }
        }
        policy
    }

    pub(crate) fn path_rules(self, places: &Places) -> Vec<PathRule> {
        let mut rules = Rules { list: Vec::with_capacity(160), origin: self.origin() };
        if self == Self::Unconfined {
            rules.add(Path::new("/"), &[""], RuleKind::Write, Reason::Everything);
            return rules.list;
        }
        let home = places.home.as_deref().filter(|home| home.has_root()).map(normalized);
        if places.system {
            rules.add(Path::new(""), SYSTEM_PATHS, RuleKind::Read, Reason::System);
            if let Some(home) = home.as_deref().filter(|home| is_under_system_path(home)) {
                rules.add(home, &[""], RuleKind::Deny, Reason::Home);
            }
        }
        rules.add(Path::new(""), SYSTEM_SECRETS, RuleKind::Deny, Reason::SystemSecrets);
        for directory in DIRECTORIES {
            self.add_directory(&mut rules, directory, places, home.as_deref());
        }
        let kind = if self == Self::ReadOnly { RuleKind::Read } else { RuleKind::Write };
        for (index, root) in places.workspaces.iter().enumerate() {
            let root = normalized(root);
            rules.add(&root, &[""], kind, Reason::Workspace);
            // The scratch directory is removed after the run, so it needs no protected names.
            if (self, index) != (Self::Scratch, 0) {
                rules.add(&root, PROTECTED_NAMES, RuleKind::DenyWrite, Reason::Protected);
            }
        }
        rules.list
    }

    fn add_directory(
        self,
        rules: &mut Rules,
        directory: &Directory,
        places: &Places,
        home: Option<&Path>,
    ) {
        let default_path =
            home.zip(directory.default_path).map(|(home, default_path)| join(home, default_path));
        let overridden = directory
            .variable
            .and_then(|name| places.variables.get(OsStr::new(name)))
            .map(Path::new)
            .filter(|path| path.has_root())
            .map(normalized)
            .filter(|path| Some(path) != default_path.as_ref());
        let too_wide =
            |path: &Path| path.parent().is_none() || home.is_some_and(|h| h.starts_with(path));
        // The default path stays readable, because the programs on `PATH` may still be there.
        for root in default_path.iter().chain(overridden.iter().filter(|path| !too_wide(path))) {
            if places.system {
                rules.add(root, directory.toolchains, RuleKind::Read, Reason::Toolchains);
            }
            if self != Self::Scratch {
                rules.add(root, directory.git_identity, RuleKind::Read, Reason::GitIdentity);
            }
        }
        for root in default_path.iter().chain(&overridden) {
            rules.add(root, directory.credentials, RuleKind::Deny, Reason::Credentials);
        }
    }
}

fn is_under_system_path(home: &Path) -> bool {
    let is = |path: &&str| home == Path::new(path);
    SYSTEM_PATHS.iter().any(|system| home.starts_with(system))
        && !SYSTEM_PATHS.iter().chain(SHARED_HOMES).any(is)
}

/// Like `Path::join`, but allocates once and adds no trailing slash for an empty name.
fn join(root: &Path, name: &str) -> PathBuf {
    let mut path = PathBuf::with_capacity(root.as_os_str().len() + 1 + name.len());
    path.push(root);
    if !name.is_empty() {
        path.push(name);
    }
    path
}

struct Rules {
    list: Vec<PathRule>,
    origin: Arc<str>,
}

impl Rules {
    fn add(&mut self, root: &Path, names: &[&str], kind: RuleKind, reason: Reason) {
        self.list.extend(names.iter().map(|name| PathRule {
            guard: !kind.is_grant(),
            preset: true,
            mask: reason == Reason::Dotenv,
            reason: reason.clone(),
            ..PathRule::new(join(root, name), kind, 0, Arc::clone(&self.origin))
        }));
    }
}
