//! The accesses that programs attempt routinely, and whose denial does not harm them.

use std::path::Path;

use crate::{DenialKind, Operation};

/// The C library tries these services, and continues if they are unavailable.
const SERVICES: &[&str] = &[
    "/dev/log",
    "/run/nscd",
    "/run/systemd",
    "/run/utmp",
    "/var/lib/sss",
    "/var/run/nscd",
    "/var/run/utmp",
];

/// Configuration files in the home directory. Reading them is routine, but writing them is not.
const SETTINGS: &[&str] = &[
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".curlrc",
    ".inputrc",
    ".profile",
    ".terminfo",
    ".wgetrc",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

/// History, log and lock files in the home directory.
const BOOKKEEPING: &[&str] = &[
    ".cargo/.global-cache",
    ".cargo/.global-cache-journal",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".lesshst",
    ".node_repl_history",
    ".npm/_logs",
    ".python_history",
    ".viminfo",
    ".wget-hsts",
];

/// Tools search for these in every ancestor of a project, and in the home directory.
const SEARCHED_NAMES: &[&str] = &[
    ".cache",
    ".config",
    ".editorconfig",
    ".git",
    ".git/HEAD",
    ".hg",
    "node_modules",
    "package.json",
];

pub(super) fn is_routine(
    path: &Path,
    kind: DenialKind,
    operation: Operation,
    home: Option<&Path>,
) -> bool {
    let in_home = home.and_then(|home| path.strip_prefix(home).ok());
    let among =
        |names: &[&str]| in_home.is_some_and(|it| names.iter().any(|name| it.starts_with(name)));
    SERVICES.iter().any(|service| path.starts_with(service))
        // Every JVM looks for the host's directory, and then creates its own.
        || path.as_os_str().as_encoded_bytes().starts_with(b"/tmp/hsperfdata_")
        || among(BOOKKEEPING)
        || (kind == DenialKind::Read && among(SETTINGS))
        || path.iter().any(|name| name == "__pycache__")
        || (operation == Operation::Look && SEARCHED_NAMES.iter().any(|name| path.ends_with(name)))
}
