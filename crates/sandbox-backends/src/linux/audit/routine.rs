//! What programs try as a matter of course, and do well without.

use std::path::Path;

use crate::{DenialKind, Operation};

/// The C library asks these services, and goes on without them.
const SERVICES: &[&str] = &[
    "/dev/log",
    "/run/nscd",
    "/run/systemd",
    "/run/utmp",
    "/var/lib/sss",
    "/var/run/nscd",
    "/var/run/utmp",
];

/// Settings in the home. Reading them is routine, and changing them is not.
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

/// Histories, logs and locks in the home.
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

/// Tools look for these in every directory above a project, and in the home.
const LOOKED_FOR: &[&str] = &[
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
        // Every Java program looks for the host's, and then makes its own.
        || path.as_os_str().as_encoded_bytes().starts_with(b"/tmp/hsperfdata_")
        || among(BOOKKEEPING)
        || (kind == DenialKind::Read && among(SETTINGS))
        || path.iter().any(|name| name == "__pycache__")
        || (operation == Operation::Look && LOOKED_FOR.iter().any(|name| path.ends_with(name)))
}
