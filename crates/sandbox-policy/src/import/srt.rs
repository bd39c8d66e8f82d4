//! The settings of Anthropic's sandbox-runtime.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Import, cannot_convert};
use crate::format::third_party;
use crate::text::quoted;
use crate::{Error, HostRule, Inherit, NetworkMode, Preset};

/// sandbox-runtime never lets these be written, and they are not among the preset's protected
/// names.
const PROTECTED: &[&str] = &[
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".gitconfig",
    ".gitmodules",
    ".ripgreprc",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    #[serde(deserialize_with = "third_party::table")]
    network: Network,
    #[serde(deserialize_with = "third_party::table")]
    filesystem: Filesystem,
    #[serde(rename = "$schema")]
    _schema: Option<IgnoredAny>,
    ignore_violations: Option<IgnoredAny>,
    enable_weaker_nested_sandbox: Option<IgnoredAny>,
    enable_weaker_network_isolation: Option<IgnoredAny>,
    mandatory_deny_search_depth: Option<IgnoredAny>,
    ripgrep: Option<IgnoredAny>,
    allow_pty: Option<IgnoredAny>,
    seccomp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    allow_unix_sockets: Vec<PathBuf>,
    allow_all_unix_sockets: bool,
    allow_local_binding: bool,
    allow_mach_lookup: Option<IgnoredAny>,
    http_proxy_port: Option<IgnoredAny>,
    socks_proxy_port: Option<IgnoredAny>,
    mitm_proxy: Option<IgnoredAny>,
    parent_proxy: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filesystem {
    deny_read: Vec<PathBuf>,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
    deny_write: Vec<PathBuf>,
    allow_git_config: bool,
}

pub(super) fn import(text: &str) -> Result<Import, Error> {
    let settings: Settings = third_party::from_json(text)?;
    let mut import = Import::extending(Preset::ReadOnly);
    import.policy.env.inherit = Some(Inherit::All);
    for (key, value) in [
        ("ignoreViolations", settings.ignore_violations),
        ("enableWeakerNestedSandbox", settings.enable_weaker_nested_sandbox),
        ("enableWeakerNetworkIsolation", settings.enable_weaker_network_isolation),
        ("mandatoryDenySearchDepth", settings.mandatory_deny_search_depth),
        ("ripgrep", settings.ripgrep),
        ("allowPty", settings.allow_pty),
        ("seccomp", settings.seccomp),
        ("network.allowMachLookup", settings.network.allow_mach_lookup),
    ] {
        if value.is_some() {
            import.note(key, "no effect here");
        }
    }
    add_files(&mut import, settings.filesystem)?;
    add_network(&mut import, settings.network)?;
    Ok(import)
}

fn add_network(import: &mut Import, table: Network) -> Result<(), Error> {
    for (key, value) in [
        ("network.httpProxyPort", table.http_proxy_port),
        ("network.socksProxyPort", table.socks_proxy_port),
        ("network.mitmProxy", table.mitm_proxy),
        ("network.parentProxy", table.parent_proxy),
    ] {
        if value.is_some() {
            let why = "what that proxy refuses is unknown; list the hosts in allowedDomains and \
                       take this key out";
            return Err(cannot_convert(key, why));
        }
    }
    let rule = |key: &str, host: &String| {
        host.parse::<HostRule>().map_err(|error| Error::from(error).about(key))
    };
    let network = &mut import.policy.network;
    for host in table.denied_domains.iter().filter(|host| *host != "*") {
        network.deny.push(rule("network.deniedDomains", host)?);
    }
    if !table.denied_domains.iter().any(|host| host == "*") {
        for host in &table.allowed_domains {
            network.allow.push(rule("network.allowedDomains", host)?.or_any_port());
        }
    }
    network.mode =
        Some(if network.allow.is_empty() { NetworkMode::Off } else { NetworkMode::Allow });
    network.unix_sockets = table.allow_unix_sockets;
    if table.allow_all_unix_sockets {
        import.note("network.allowAllUnixSockets", "no effect; list each in network.unix_sockets");
    }
    if table.allow_local_binding {
        let differs = "servers inside always work; network.publish shows a port to the host";
        import.note("network.allowLocalBinding", differs);
    }
    Ok(())
}

fn add_files(import: &mut Import, table: Filesystem) -> Result<(), Error> {
    let [deny_read, mut allow_read, mut allow_write, deny_write] =
        [table.deny_read, table.allow_read, table.allow_write, table.deny_write]
            .map(|paths| paths.into_iter().map(without_trailing_globstar).collect::<Vec<_>>());
    for (key, grants) in
        [("filesystem.allowRead", &mut allow_read), ("filesystem.allowWrite", &mut allow_write)]
    {
        for glob in grants.extract_if(.., |path| is_glob(path)) {
            import.note(key, format!("{} is left out, since a glob can only deny", quoted(glob)));
        }
    }
    if !allow_read.is_empty() && deny_read.iter().any(|path| is_glob(path)) {
        import.note("filesystem.denyRead", "its globs beat allowRead here");
    }
    let differs = "credentials such as ~/.ssh, the host's temporary directories and secret variables \
                   stay hidden here unless a rule names them";
    import.note("filesystem", differs);

    // In a policy, a writable path is also readable, and a deeper grant beats a deny rule.
    for (written, hidden) in allow_write.iter().flat_map(|w| deny_read.iter().map(move |h| (w, h)))
    {
        let shown_again = |read: &PathBuf| {
            contains_path(hidden, read) == Some(true) && contains_path(read, written) == Some(true)
        };
        if written != hidden
            && contains_path(hidden, written) == Some(true)
            && !allow_read.iter().any(shown_again)
        {
            let why = format!(
                "it hides {}, which allowWrite would make readable; add that to allowRead, or take \
                 it out of allowWrite",
                quoted(written)
            );
            return Err(cannot_convert(&format!("filesystem.denyRead {}", quoted(hidden)), &why));
        }
    }

    let files = &mut import.policy.filesystem;
    files.deny = deny_read.into_iter().filter(|path| !allow_read.contains(path)).collect();
    files.read = [PathBuf::from("/")].into_iter().chain(allow_read).collect();
    for path in deny_write {
        // In sandbox-runtime, denyWrite beats a deeper allowWrite. In a policy only a glob does
        // that.
        let contested = allow_write.iter().any(|grant| contains_path(&path, grant) != Some(false));
        files.deny_write.push(if contested && !is_glob(&path) { path.join("**") } else { path });
    }
    if !allow_write.is_empty() {
        files.deny_write.extend(PROTECTED.iter().map(PathBuf::from));
    }
    files.write = allow_write;
    if table.allow_git_config && files.write.iter().any(|path| path == Path::new(".")) {
        files.write.push(".git/config".into());
    } else if table.allow_git_config {
        import.note("filesystem.allowGitConfig", "no effect; add .git/config to filesystem.write");
    }
    Ok(())
}

/// In sandbox-runtime, `directory/**` means the same as `directory`.
fn without_trailing_globstar(path: PathBuf) -> PathBuf {
    match path.parent().filter(|_| path.ends_with("**")) {
        Some(directory) if directory == Path::new("") => ".".into(),
        Some(directory) => directory.into(),
        None => path,
    }
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// Whether `inner` is at or below `outer`, or `None` if that depends on the workspace or the home
/// directory directory.
fn contains_path(outer: &Path, inner: &Path) -> Option<bool> {
    let names = |path: &Path| -> PathBuf {
        path.components().filter(|part| *part != Component::CurDir).collect()
    };
    let start = |path: &Path| (path.has_root(), path.starts_with("~"));
    let climbs = |path: &Path| path.components().any(|part| part == Component::ParentDir);
    if outer == Path::new("/") {
        return Some(true);
    }
    let comparable = start(outer) == start(inner) && !climbs(outer) && !climbs(inner);
    comparable.then(|| names(inner).starts_with(names(outer)))
}
