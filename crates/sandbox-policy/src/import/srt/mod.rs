//! The settings of Anthropic's sandbox-runtime.

#![allow(dead_code, reason = "a key that has no effect is a field, so that it is known")]

mod files;
mod network;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub(super) use self::files::Filesystem;
use self::files::with_crossing_globstars;
use self::network::Network;
pub(super) use self::network::allowed_host;
use super::{Import, without_trailing_globstar};
use crate::format::third_party;
use crate::{Error, Inherit, Places, Preset};

/// The default and the largest `mandatoryDenySearchDepth`.
const SEARCH_DEPTHS: (usize, usize) = (3, 10);

/// Claude Code's `sandbox` block is the same, with a few more keys.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    #[serde(deserialize_with = "third_party::table")]
    pub network: Network,
    #[serde(deserialize_with = "third_party::table")]
    pub filesystem: Filesystem,
    #[serde(deserialize_with = "third_party::table")]
    pub credentials: Credentials,
    mandatory_deny_search_depth: Option<usize>,
    allow_apple_events: bool,
    enable_weaker_nested_sandbox: bool,
    enable_weaker_network_isolation: bool,
    allow_pty: Option<IgnoredAny>,
    ignore_violations: Option<IgnoredAny>,
    git: Option<IgnoredAny>,
    // These say where its helpers are.
    ripgrep: IgnoredAny,
    seccomp: IgnoredAny,
    bwrap_path: IgnoredAny,
    socat_path: IgnoredAny,
    java_agent_jar_path: IgnoredAny,
    windows: IgnoredAny,
    #[serde(rename = "$schema")]
    schema: IgnoredAny,
    // These are Claude Code's.
    pub enabled: bool,
    pub excluded_commands: Vec<IgnoredAny>,
    allow_unsandboxed_commands: IgnoredAny,
    auto_allow_bash_if_sandboxed: IgnoredAny,
    enabled_platforms: IgnoredAny,
    fail_if_unavailable: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Credentials {
    pub files: Vec<CredentialFile>,
    env_vars: Vec<CredentialVariable>,
    allow_plaintext_inject: IgnoredAny,
    aws_pairs: IgnoredAny,
    sigv4: IgnoredAny,
}

/// Its other keys say how much of the file is masked. Here that is all of it.
#[derive(Deserialize)]
pub(super) struct CredentialFile {
    pub path: PathBuf,
    mode: Hiding,
}

#[derive(Deserialize)]
struct CredentialVariable {
    name: String,
    mode: Hiding,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Hiding {
    Deny,
    Mask,
}

pub(super) fn import(text: &str, places: &Places) -> Result<Import, Error> {
    let keys: BTreeMap<String, IgnoredAny> = serde_json::from_str(text).unwrap_or_default();
    if let Some(key) = ["sandbox", "permissions"].into_iter().find(|it| keys.contains_key(*it)) {
        return Err(Error::new("this is a key of Claude Code's; use `import claude`").about(key));
    }
    convert(third_party::from_json(text)?, places)
}

pub(super) fn convert(settings: Settings, places: &Places) -> Result<Import, Error> {
    let mut import = Import::extending(Preset::ReadOnly);
    import.policy.env.inherit = Some(Inherit::All);
    for (key, is_set) in [
        ("ignoreViolations", settings.ignore_violations.is_some()),
        ("enableWeakerNestedSandbox", settings.enable_weaker_nested_sandbox),
        ("enableWeakerNetworkIsolation", settings.enable_weaker_network_isolation),
        ("allowAppleEvents", settings.allow_apple_events),
        ("allowPty", settings.allow_pty.is_some()),
        ("git", settings.git.is_some()),
        ("network.tlsTerminate", settings.network.tls_terminate.is_some()),
        ("filesystem.disabled", settings.filesystem.disabled),
    ] {
        if is_set {
            import.note(key, "no effect here");
        }
    }
    let depth = settings.mandatory_deny_search_depth.unwrap_or_default();
    let mut files = settings.filesystem;
    let denied = settings.credentials.files.iter().filter(|it| it.mode == Hiding::Deny);
    files.deny_read.extend(denied.map(|it| it.path.clone()));
    files::add(&mut import, files, depth.clamp(SEARCH_DEPTHS.0, SEARCH_DEPTHS.1), places)?;
    network::add(&mut import, settings.network)?;
    add_credentials(&mut import, settings.credentials);
    Ok(import)
}

fn add_credentials(import: &mut Import, table: Credentials) {
    let modes =
        table.files.iter().map(|it| &it.mode).chain(table.env_vars.iter().map(|it| &it.mode));
    if modes.into_iter().any(|mode| *mode == Hiding::Mask) {
        import.note("credentials", "what is masked is only hidden here, and no proxy puts it back");
    }
    let files = &mut import.policy.filesystem;
    for CredentialFile { path, mode } in table.files {
        let path = with_crossing_globstars(without_trailing_globstar(path));
        let hidden = if mode == Hiding::Mask { &mut files.mask } else { &mut files.deny };
        // `files::add` has the denied ones already, except those that allowRead names.
        if !hidden.contains(&path) {
            hidden.push(path);
        }
    }
    import.policy.env.remove.extend(table.env_vars.into_iter().map(|it| it.name.into()));
}
