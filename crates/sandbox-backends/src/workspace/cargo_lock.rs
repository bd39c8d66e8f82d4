//! Reads the packages of a `Cargo.lock`, which a command may have written.

/// A package that cargo downloads.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Package<'a> {
    /// Both parts are ASCII, and safe in a file's name.
    Registry { name: &'a str, version: &'a str },
    /// `repository` is the last part of its URL.
    Git { repository: &'a str },
}

/// Understands only the layout that cargo writes.
pub(super) fn packages(lock: &str) -> impl Iterator<Item = Package<'_>> {
    lock.split("[[package]]").filter_map(|package| {
        let field = |key: &str| {
            package
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'))
        };
        let Some(url) = field("source")?.strip_prefix("git+") else {
            let plain = |key| field(key).filter(|it| is_plain(it));
            return Some(Package::Registry { name: plain("name")?, version: plain("version")? });
        };
        let path = url.split(['?', '#']).next()?.trim_end_matches('/');
        Some(Package::Git { repository: path.rsplit('/').next()?.trim_end_matches(".git") })
    })
}

/// Returns the path of a package's file in a registry's index. A dot in its name could make a `..`.
pub(super) fn index_file(name: &str) -> Option<String> {
    let name = name.to_ascii_lowercase();
    let prefix = match name.len() {
        length @ (1 | 2) => length.to_string(),
        3 => format!("3/{}", name.get(..1)?),
        _ => format!("{}/{}", name.get(..2)?, name.get(2..4)?),
    };
    (!name.contains('.')).then(|| format!("{prefix}/{name}"))
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.+".contains(&it))
}
