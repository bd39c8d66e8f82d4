//! Plans a separate cache for package managers, so that they do not write to the host's caches.
//!
//! Environment variables redirect the tools, which works on every backend. A workspace gets a
//! persistent cache on its first run that could download something. Until then, whatever tools
//! cache lasts for one run.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Effective, Inherit, NetworkMode, PathRule, Places, Preset, RuleKind};

use super::path_rules::Layer;
use super::symlinks::SymlinkResolver;
use super::{Job, Owner};
use crate::model::RootFs;

/// Each entry has an environment variable, its default path relative to the home directory, its
/// subdirectory in the cache, and whether it is redirected even without a persistent cache.
const REDIRECTED: [(&str, &str, &str, bool); 5] = [
    ("XDG_CACHE_HOME", ".cache", "xdg", true),
    ("npm_config_cache", ".npm", "npm", true),
    ("CARGO_HOME", ".cargo", Cache::CARGO_HOME, false),
    ("GOMODCACHE", "go/pkg/mod", "go", false),
    ("GRADLE_USER_HOME", ".gradle", "gradle", false),
];

/// Projects with one of these files compile slowly or not at all without a persistent cache, even
/// when the network is off.
const PROJECTS_NEEDING_CACHE: [&str; 3] = ["go.mod", "settings.gradle", "settings.gradle.kts"];

/// Toolchains that are looked up under `HOME` unless an environment variable names their directory.
const TOOLCHAIN_HOMES: [(&str, &str); 5] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("VOLTA_HOME", ".volta"),
];

/// The directory, outside the workspace, where the workspace's package managers keep downloads.
pub(crate) struct Cache {
    pub path: PathBuf,
    /// The user's cache directory, which contains `path`. No symlink may lie between the two.
    pub base: PathBuf,
    pub exists: bool,
    /// The owner that the cache gets, if that is not the caller.
    pub owner: Option<Owner>,
    /// The host's `CARGO_HOME`, if the cache's own `CARGO_HOME` is to be seeded from it.
    pub host_cargo_home: Option<PathBuf>,
}

impl Cache {
    /// The name of the cache's own `CARGO_HOME`.
    pub const CARGO_HOME: &str = "cargo";
}

pub(super) fn applies(policy: &Effective, root_fs: RootFs) -> bool {
    matches!(policy.preset(), Preset::Workspace | Preset::ReadOnly)
        && matches!(root_fs, RootFs::Filtered | RootFs::Mounts)
        && policy.env().inherit != Some(Inherit::None)
}

/// Returns the workspace's persistent cache, if it has one or now needs one, and adds a rule that
/// grants it.
pub(super) fn plan(
    policy: &Effective,
    places: &Places,
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> Option<Cache> {
    let (workspace, home) = (places.workspaces.first()?, places.home.as_deref()?);
    let base = resolver.find(&host_directory(places, "XDG_CACHE_HOME", ".cache")?).path;
    let mut path = base.join("sandbox-runner");
    path.extend(workspace.iter().skip(1));
    // Each preset has its own cache, so that a read-only run cannot plant files for a run that can
    // write.
    path.push(format!("%{}", policy.preset()));
    let found = resolver.find(&path);
    let exists = found.is_dir == Some(true);
    let is_wanted = exists
        || policy.network_mode() != NetworkMode::Off
        || PROJECTS_NEEDING_CACHE.iter().any(|name| workspace.join(name).exists())
        || cargo_needs_unpacking(workspace, &host_directory(places, "CARGO_HOME", ".cargo")?);
    if !is_wanted || !found.links.is_empty() || !(exists || can_create(&path)) {
        return None;
    }
    // Under sudo the home directory may belong to another user, who could not use files that root
    // created there.
    let user = rustix::process::geteuid().as_raw();
    (home.metadata().ok()?.uid() == user).then_some(())?;

    // When root starts a command in a writable workspace, it runs as the workspace's owner.
    let owner =
        (user == 0 && policy.preset() == Preset::Workspace).then(|| workspace.metadata().ok());
    let owner = owner.flatten().map(|found| Owner { user: found.uid(), group: found.gid() });
    resolver.assume_directory(&path);
    rules.push(Layer::Granted.rule(&path, RuleKind::Write, "the workspace's own cache"));
    Some(Cache { path, base, exists, owner, host_cargo_home: None })
}

fn can_create(path: &Path) -> bool {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok());
    nearest.is_some_and(|it| {
        it.is_dir() && accessat(CWD, it, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
    })
}

/// CI caches often keep cargo's archives but not the unpacked sources, which cargo must then write.
fn cargo_needs_unpacking(workspace: &Path, host: &Path) -> bool {
    workspace.join("Cargo.lock").exists()
        && (host.join("registry/cache").exists() && !host.join("registry/src").exists()
            || host.join("git/db").exists() && !host.join("git/checkouts").exists())
}

/// Sets the environment variables that point tools at the cache or, if `HOME` is the scratch
/// directory, at their toolchains.
pub(super) fn redirect_tools(job: &mut Job, places: &Places) {
    if job.scratch.is_some() {
        for (name, default) in TOOLCHAIN_HOMES {
            let path =
                host_directory(places, name, default).filter(|it| job.access(it) != Access::None);
            path.into_iter().for_each(|path| job.set_default(name, path));
        }
        return;
    }
    if !applies(job.policy(), job.root_fs) {
        return;
    }
    let persistent = job.cache.as_ref().map(|cache| cache.path.clone());
    let persistent = persistent.filter(|path| job.access(path) == Access::Write);
    let temporary = cfg!(target_os = "linux").then_some(Path::new("/tmp/.cache"));
    let temporary = temporary.filter(|path| job.access(path) == Access::None);
    for (name, default, own, also_temporary) in REDIRECTED {
        let on_host = host_directory(places, name, default);
        // If the policy makes the host's cache writable, the command is meant to use it.
        if on_host.as_ref().is_some_and(|path| job.access(path) == Access::Write) {
            continue;
        }
        if let Some(root) = persistent.as_deref().or(temporary.filter(|_| also_temporary)) {
            job.set_default(name, root.join(own));
        }
        if let (Cache::CARGO_HOME, Some(_), Some(cache)) = (own, &persistent, &mut job.cache) {
            cache.host_cargo_home = on_host;
        }
    }
}

fn host_directory(places: &Places, variable: &str, default: &str) -> Option<PathBuf> {
    let given: Option<&OsString> = places.variables.get(OsStr::new(variable));
    let given = given.map(PathBuf::from).filter(|path| path.is_absolute());
    given.or_else(|| Some(places.home.as_ref()?.join(default)))
}
