//! The sandbox settings in the `config.toml` of Codex. Each way of choosing a sandbox there becomes a
//! permission profile, which is then converted.

mod environment;
mod files;
mod network;
mod profiles;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Import, Source, cannot_convert, check_spelling, is_anchored};
use crate::format::third_party::{self, Strict};
use crate::paths::normalized;
use crate::text::quoted;
use crate::{Error, Preset};
use profiles::{FULL_ACCESS, Profile, READ_ONLY, WORKSPACE};

const SANDBOX_KEYS: &[&str] = &[
    "sandbox_mode",
    "sandbox_workspace_write",
    "shell_environment_policy",
    "default_permissions",
    "permissions",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    default_permissions: Option<String>,
    permissions: BTreeMap<String, Strict<Profile>>,
    sandbox_mode: Option<Mode>,
    sandbox_workspace_write: Option<Strict<WorkspaceWrite>>,
    projects: BTreeMap<PathBuf, Project>,
    shell_environment_policy: Strict<environment::Environment>,
    features: Features,
    profile: Option<IgnoredAny>,
    profiles: Option<IgnoredAny>,
    sandbox_permissions: Option<IgnoredAny>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    ReadOnly,
    WorkspaceWrite,
    DangerFullAccess,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Features {
    network_proxy: Option<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    trust_level: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkspaceWrite {
    writable_roots: Vec<PathBuf>,
    network_access: bool,
    exclude_tmpdir_env_var: Option<bool>,
    exclude_slash_tmp: Option<bool>,
}

pub(super) fn import(text: &str, source: Source<'_>) -> Result<Import, Error> {
    let mut config = third_party::from_toml::<Config>(text)?;
    check_spelling(config.others.keys(), SANDBOX_KEYS)?;
    if config.profile.is_some() {
        let why =
            "Codex no longer starts with this key; move that profile's settings to the top level";
        return Err(Error::new(why).about("profile"));
    }
    let mut import = Import::extending(Preset::Unconfined);
    for (key, value) in
        [("profiles", config.profiles), ("sandbox_permissions", config.sandbox_permissions)]
    {
        if value.is_some() {
            import.note(key, "not imported, since Codex no longer reads them");
        }
    }
    let profile = config.choose(&mut import, source)?;
    if let Some(profile) = &profile {
        files::add(&mut import, profile)?;
    }
    let table = profile.map_or_else(|| network::Network::enabled(true), |it| it.network.0);
    network::add(&mut import, table, config.features.network_proxy)?;
    environment::add(&mut import, config.shell_environment_policy.0)?;
    Ok(import)
}

impl Config {
    /// Returns the profile that Codex would use, or `None` for no sandbox. `default_permissions` comes
    /// first, then `sandbox_mode`, then the project's trust.
    fn choose(
        &mut self,
        import: &mut Import,
        source: Source<'_>,
    ) -> Result<Option<Profile>, Error> {
        let mut table = self.sandbox_workspace_write.take();
        let profile = match (self.default_permissions.as_deref(), self.sandbox_mode) {
            (Some(name), mode) => {
                if mode.is_some() {
                    import.note("sandbox_mode", "no effect, since default_permissions comes first");
                }
                (name != FULL_ACCESS)
                    .then(|| profiles::resolve(name, &self.permissions))
                    .transpose()?
            }
            (None, Some(Mode::DangerFullAccess)) => None,
            (None, Some(Mode::ReadOnly)) => Profile::built_in(READ_ONLY),
            (None, Some(Mode::WorkspaceWrite)) => {
                Some(table.take().unwrap_or_default().0.into_profile(import, source)?)
            }
            (None, None) if !self.permissions.is_empty() => {
                let why = "Codex refuses profiles of which none is chosen; set default_permissions";
                return Err(Error::new(why).about("permissions"));
            }
            (None, None) => Some(self.by_trust(import, source)),
        };
        if table.is_some() {
            let why = "no effect, since sandbox_mode = \"workspace-write\" is not what decides";
            import.note("sandbox_workspace_write", why);
        }
        Ok(profile)
    }

    /// Codex writes in a project whose trust it has asked about, whatever the answer was.
    fn by_trust(&self, import: &mut Import, source: Source<'_>) -> Profile {
        let (here, mut profile) =
            (&source.places.base, Profile::built_in(READ_ONLY).unwrap_or_default());
        let is_listed = |path: &PathBuf| {
            let level = self.projects.get(path).and_then(|it| it.trust_level.as_deref());
            path.has_root() && matches!(level, Some("trusted" | "untrusted"))
        };
        if [here].into_iter().chain(&source.places.workspaces).any(is_listed) {
            profile.writable_roots.push(here.clone());
            import.note("projects", format!("{} is listed, so it alone is writable", quoted(here)));
        } else {
            import.note("sandbox_mode", "not set, so the workspace is read-only");
        }
        profile
    }
}

impl WorkspaceWrite {
    fn into_profile(self, import: &mut Import, source: Source<'_>) -> Result<Profile, Error> {
        let mut profile = Profile::built_in(WORKSPACE).unwrap_or_default();
        profile.network = Strict(network::Network::enabled(self.network_access));
        for root in self.writable_roots {
            profile.writable_roots.push(from_directory(root, source.directory)?);
        }
        for (key, value) in [
            ("sandbox_workspace_write.exclude_tmpdir_env_var", self.exclude_tmpdir_env_var),
            ("sandbox_workspace_write.exclude_slash_tmp", self.exclude_slash_tmp),
        ] {
            if value.is_some() {
                import.note(
                    key,
                    "no effect, since the host's temporary directories are never shared",
                );
            }
        }
        Ok(profile)
    }
}

/// A relative root starts at the directory of the file.
fn from_directory(root: PathBuf, directory: &Path) -> Result<PathBuf, Error> {
    if is_anchored(&root) {
        return Ok(root);
    } else if directory.has_root() {
        return Ok(normalized(&directory.join(root)));
    }
    let why = format!("{} is relative to a file whose directory is unknown", quoted(root));
    Err(cannot_convert("sandbox_workspace_write.writable_roots", &why))
}
