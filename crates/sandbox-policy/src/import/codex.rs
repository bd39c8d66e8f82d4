//! The sandbox settings in the `config.toml` of Codex.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Import, cannot_convert};
use crate::format::{field, third_party};
use crate::paths::wildcard::{ANY_CASE, has_wildcard};
use crate::text::{quoted, unknown};
use crate::{Env, Error, Inherit, NetworkMode, Preset};

const SANDBOX_KEYS: &[&str] =
    &["sandbox_mode", "sandbox_workspace_write", "shell_environment_policy", "default_permissions"];

/// The environment variables that `inherit = "core"` passes on in Codex.
const CORE: &[&str] = &[
    "HOME", "LOGNAME", "PATH", "SHELL", "USER", "USERNAME", "TMPDIR", "TEMP", "TMP", "LANG",
    "LC_ALL", "LC_CTYPE",
];

/// The environment variables that `ignore_default_excludes = false` drops.
const DEFAULT_EXCLUDES: &[&str] = &["*KEY*", "*SECRET*", "*TOKEN*"];

/// The paths that stay read-only in each writable root, as they do in the workspace.
const PROTECTED: &[&str] = &[".git/hooks", ".git/config", ".codex"];

/// The top level of the file, or one of its profiles.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    sandbox_mode: Option<Mode>,
    #[serde(deserialize_with = "some_table")]
    sandbox_workspace_write: Option<WorkspaceWrite>,
    #[serde(deserialize_with = "some_table")]
    shell_environment_policy: Option<Environment>,
    default_permissions: Option<String>,
    permissions: Option<IgnoredAny>,
    features: Features,
    profile: Option<String>,
    profiles: BTreeMap<String, Config>,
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
struct WorkspaceWrite {
    writable_roots: Vec<PathBuf>,
    network_access: bool,
    exclude_tmpdir_env_var: Option<bool>,
    exclude_slash_tmp: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Environment {
    inherit: Option<Inherit>,
    ignore_default_excludes: Option<bool>,
    #[serde(deserialize_with = "field::variable_names::deserialize")]
    exclude: Vec<OsString>,
    #[serde(deserialize_with = "field::variable_names::deserialize")]
    include_only: Vec<OsString>,
    #[serde(with = "field::variables")]
    set: BTreeMap<OsString, OsString>,
    experimental_use_profile: bool,
}

fn some_table<'de, D, T>(source: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de>,
{
    third_party::table(source).map(Some)
}

pub(super) fn import(text: &str) -> Result<Import, Error> {
    let config = third_party::from_toml::<Config>(text)?.with_its_profile()?;
    let mode = config.mode()?;
    let preset = match mode.unwrap_or(Mode::ReadOnly) {
        Mode::ReadOnly => Preset::ReadOnly,
        Mode::WorkspaceWrite => Preset::Workspace,
        Mode::DangerFullAccess => Preset::Unconfined,
    };
    let mut import = Import::extending(preset);
    if mode.is_none() {
        import.note("sandbox_mode", "not set, so the workspace is read-only");
    }
    if preset != Preset::Unconfined {
        let differs = "only the system, toolchains and the workspace are readable here; \
                       filesystem.read adds more";
        import.note("sandbox_mode", differs);
    }
    for (name, _) in config.profiles.iter().filter(|(_, profile)| profile.sets_sandbox()) {
        let way_out = format!("not imported; to import it, set profile = {}", quoted(name));
        import.note(&format!("profiles.{name}"), way_out);
    }
    match config.sandbox_workspace_write {
        Some(table) if preset == Preset::Workspace => add_writes(&mut import, table)?,
        Some(_) => import.note("sandbox_workspace_write", "no effect under this sandbox_mode"),
        None => {}
    }
    let is_open = import.policy.network.mode.is_some() || preset == Preset::Unconfined;
    if is_open && config.features.filters_hosts() {
        let way_out = "take it out, and put its hosts in network.allow of the result";
        return Err(cannot_convert("features.network_proxy", way_out));
    }
    add_environment(&mut import, config.shell_environment_policy.unwrap_or_default());
    Ok(import)
}

impl Config {
    fn with_its_profile(mut self) -> Result<Self, Error> {
        self.check_keys()?;
        let Some(name) = self.profile.take() else { return Ok(self) };
        let key = format!("profiles.{name}");
        let Some(profile) = self.profiles.remove(&name) else {
            return Err(cannot_convert(&key, "it is chosen but not in this file; copy it here"));
        };
        profile.check_keys().map_err(|error| error.about(&key))?;
        if profile.sandbox_workspace_write.is_some() || profile.shell_environment_policy.is_some() {
            return Err(cannot_convert(&key, "move its sandbox tables to the top level"));
        }
        self.sandbox_mode = profile.sandbox_mode.or(self.sandbox_mode);
        self.default_permissions = profile.default_permissions.or(self.default_permissions);
        self.features.network_proxy =
            profile.features.network_proxy.or(self.features.network_proxy);
        Ok(self)
    }

    /// Ignores keys that are not about the sandbox, but rejects one that looks like a misspelt
    /// sandbox key.
    fn check_keys(&self) -> Result<(), Error> {
        if self.permissions.is_some() {
            let way_out =
                "take it out, and add its rules to [filesystem] and [network] of the result";
            return Err(cannot_convert("permissions", way_out));
        }
        let is_meant = |key: &&String| {
            let key = key.to_lowercase();
            let is_typo = |known: &&str| {
                known.len().abs_diff(key.len()) <= 3 && strsim::osa_distance(&key, known) <= 3
            };
            key.starts_with("sandbox") || SANDBOX_KEYS.iter().any(is_typo)
        };
        let meant = self.others.keys().find(is_meant);
        meant.map_or(Ok(()), |key| Err(Error::new(unknown("sandbox key", key, SANDBOX_KEYS))))
    }

    fn sets_sandbox(&self) -> bool {
        self.sandbox_mode.is_some() || self.default_permissions.is_some()
    }

    fn mode(&self) -> Result<Option<Mode>, Error> {
        Ok(match (self.sandbox_mode, self.default_permissions.as_deref()) {
            (mode, None) => mode,
            (None, Some(":read-only")) => Some(Mode::ReadOnly),
            (None, Some(":workspace")) => Some(Mode::WorkspaceWrite),
            (None, Some(":danger-full-access")) => Some(Mode::DangerFullAccess),
            _ => return Err(cannot_convert("default_permissions", "use sandbox_mode alone")),
        })
    }
}

impl Features {
    fn filters_hosts(&self) -> bool {
        let is_off = |it: &toml::Value| it.get("enabled").unwrap_or(it).as_bool() == Some(false);
        self.network_proxy.as_ref().is_some_and(|proxy| !is_off(proxy))
    }
}

fn add_writes(import: &mut Import, table: WorkspaceWrite) -> Result<(), Error> {
    let files = &mut import.policy.filesystem;
    for root in table.writable_roots {
        if !root.has_root() && !root.starts_with("~") {
            let why = format!("{} is relative; write it from / or ~/", quoted(root));
            return Err(cannot_convert("sandbox_workspace_write.writable_roots", &why));
        }
        files.deny_write.extend(PROTECTED.iter().map(|name| Path::new(&root).join(name)));
        files.write.push(root);
    }
    import.policy.network.mode = table.network_access.then_some(NetworkMode::Open);
    for (key, value) in [
        ("sandbox_workspace_write.exclude_tmpdir_env_var", table.exclude_tmpdir_env_var),
        ("sandbox_workspace_write.exclude_slash_tmp", table.exclude_slash_tmp),
    ] {
        if value.is_some() {
            import.note(key, "no effect, since the host's temporary directories are never shared");
        }
    }
    Ok(())
}

/// Codex applies `inherit`, `exclude` and `set` in that order, and then `include_only` to the
/// result. All its patterns are case-insensitive.
fn add_environment(import: &mut Import, table: Environment) {
    let any_case = |pattern: &OsStr| OsString::from_iter([ANY_CASE.as_ref(), pattern]);
    let only: Vec<_> = table.include_only.iter().map(|pattern| any_case(pattern)).collect();
    let included = |name: &OsStr| only.iter().any(|pattern| Env::name_matches(pattern, name));
    let inherit = table.inherit.unwrap_or(Inherit::All);

    let env = &mut import.policy.env;
    env.inherit = Some(if only.is_empty() { inherit } else { Inherit::None });
    env.remove = table.exclude.iter().map(|pattern| any_case(pattern)).collect();
    if table.ignore_default_excludes == Some(false) {
        env.remove.extend(DEFAULT_EXCLUDES.iter().map(|pattern| any_case(pattern.as_ref())));
    }
    env.set = table.set;
    env.set.retain(|name, _| only.is_empty() || included(name));
    match inherit {
        Inherit::None => {}
        Inherit::Core => {
            env.pass.extend(CORE.iter().filter(|it| included(it.as_ref())).map(|&it| it.into()));
        }
        // Only an exact name lets a secret through, so exact names stay exact.
        Inherit::All => {
            for entry in &table.include_only {
                if has_wildcard(entry) {
                    env.pass.push(any_case(entry));
                } else {
                    env.pass.extend([entry.clone(), entry.to_ascii_uppercase()]);
                }
            }
            env.pass.dedup();
        }
    }
    if inherit == Inherit::All && only.is_empty() {
        let differs =
            "secrets and variables that inject code are dropped unless env.pass names them";
        import.note("shell_environment_policy.inherit", differs);
    }
    if table.experimental_use_profile {
        let way_out = "no effect; `sandbox-runner snapshot` captures the shell's profile";
        import.note("shell_environment_policy.experimental_use_profile", way_out);
    }
}
