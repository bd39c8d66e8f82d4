//! Recognises paths that should not be suggested as grants.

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
    // Access to one of these sockets lets a command sign as the user, or run programs outside the
    // sandbox.
    "S.gpg-agent*",
    "containerd.sock",
    "docker.sock",
    "podman.sock",
    "ssh-agent*.sock*",
];

/// Each pair is a pattern for a directory's name and one for an entry in that directory.
const SECRET_PAIRS: &[(&str, &str)] =
    &[("ssh-*", "agent.*"), ("keyring", "*"), ("tmux-*", "*"), (".X11-unix", "*")];

/// Whether a path's name suggests that it holds a secret, or is a socket that acts as the user.
/// Such a path is never suggested as a grant. This check denies nothing.
pub fn looks_secret(path: &Path) -> bool {
    let is = |pattern: &str, path: Option<&Path>| {
        let name = path.and_then(Path::file_name);
        name.is_some_and(|name| wildcard::matches_name(pattern.as_ref(), name))
    };
    SECRET_NAMES.iter().any(|name| is(name, Some(path)))
        || SECRET_PAIRS
            .iter()
            .any(|(directory, name)| is(name, Some(path)) && is(directory, path.parent()))
        || path.starts_with("/run/secrets")
        || (path.starts_with("/run/user") && path.ends_with("bus"))
}

/// Each of these holds the files of many programs, users or projects, as does any directory right
/// under the root.
const WIDE_DIRECTORIES: &[&str] =
    &["/dev/shm", "/run/user", "/var/cache", "/var/lib", "/var/log", "/var/run", "/var/tmp"];
const PARENTS_OF_HOMES: &[&str] = &["/home", "/Users", "/run/user"];
const WIDE_IN_THE_HOME: &[&str] = &[".cache", ".config", ".local/share", ".local/state", "Library"];

/// Whether a directory holds too much to be suggested as a grant for the sake of a few of its
/// entries.
pub fn is_too_wide(directory: &Path, home: Option<&Path>) -> bool {
    let among =
        |directories: &[&str], directory| directories.iter().any(|it| Path::new(it) == directory);
    let Some(parent) = directory.parent().filter(|it| it.parent().is_some()) else { return true };
    among(WIDE_DIRECTORIES, directory)
        || among(PARENTS_OF_HOMES, parent)
        || home.is_some_and(|home| {
            WIDE_IN_THE_HOME.iter().any(|it| home.join(it).starts_with(directory))
        })
}
