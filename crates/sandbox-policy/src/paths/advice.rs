//! Which paths should not be suggested as grants.

use std::path::Path;

use super::wildcard;

const SECRET_NAMES: &[&str] = &[
    ".env",
    ".env.*",
    ".netrc",
    "credentials",
    "credentials.*",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "*.kdbx",
    "*.key",
    "*.keystore",
    "*.p12",
    "*.pfx",
    // Whoever reaches one of these sockets signs as the user, or runs programs outside the sandbox.
    "S.gpg-agent*",
    "containerd.sock",
    "docker.sock",
    "podman.sock",
    "ssh-agent*.sock*",
];

/// A folder's name and a name within it.
const SECRET_PAIRS: &[(&str, &str)] =
    &[("ssh-*", "agent.*"), ("keyring", "*"), ("tmux-*", "*"), (".X11-unix", "*")];

/// Whether a path's name says that it holds a secret, or is a socket that acts as the user. Such a
/// path is never suggested as a grant. Nothing is denied for its name.
pub fn looks_secret(path: &Path) -> bool {
    let is = |pattern: &str, path: Option<&Path>| {
        let name = path.and_then(Path::file_name);
        name.is_some_and(|name| wildcard::matches_name(pattern.as_ref(), name))
    };
    SECRET_NAMES.iter().any(|name| is(name, Some(path)))
        || SECRET_PAIRS
            .iter()
            .any(|(folder, name)| is(name, Some(path)) && is(folder, path.parent()))
        || path.starts_with("/run/secrets")
        || (path.starts_with("/run/user") && path.ends_with("bus"))
}

/// Each of these holds the files of many programs, users or projects, as does any folder right
/// under the root.
const WIDE_FOLDERS: &[&str] =
    &["/dev/shm", "/run/user", "/var/cache", "/var/lib", "/var/log", "/var/run", "/var/tmp"];
const HOLDERS_OF_HOMES: &[&str] = &["/home", "/Users", "/run/user"];
const WIDE_IN_THE_HOME: &[&str] = &[".cache", ".config", ".local/share", ".local/state", "Library"];

/// Whether a folder holds too much to be suggested as a grant for the sake of a few things in it.
pub fn is_too_wide(folder: &Path, home: Option<&Path>) -> bool {
    let among = |folders: &[&str], folder| folders.iter().any(|it| Path::new(it) == folder);
    let Some(parent) = folder.parent().filter(|it| it.parent().is_some()) else { return true };
    among(WIDE_FOLDERS, folder)
        || among(HOLDERS_OF_HOMES, parent)
        || home
            .is_some_and(|home| WIDE_IN_THE_HOME.iter().any(|it| home.join(it).starts_with(folder)))
}
