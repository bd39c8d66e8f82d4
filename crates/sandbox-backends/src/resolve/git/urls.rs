//! Decides whether a remote's URL is harmless. Git runs the hooks and obeys the config of a local
//! repository that it fetches from or pushes to, and a `transport::address` URL names a program.

use std::path::{Path, PathBuf};

use crate::resolve::{FileKind, ResolvedPath};

const NETWORK_SCHEMES: [&str; 5] = ["https", "ssh", "git", "git+ssh", "ssh+git"];

/// What git appends to a local repository's path as it looks for the git directory, and then for
/// the files in it that decide what it runs.
const SUFFIXES: [&str; 5] = ["", "/.git", ".git", ".git/.git", ".bundle"];
const CONTROL_FILES: [&str; 4] = ["", "config", "hooks", "commondir"];

/// Each component of a path costs lookups in the history.
const MAX_DEPTH: usize = 40;

pub(crate) struct UrlRules<'a> {
    /// Whether any run has been able to write at this path.
    pub was_writable: &'a dyn Fn(&Path) -> bool,
    /// The directory from which git resolves a relative path, if that is known.
    pub working_tree: Option<&'a Path>,
}

impl UrlRules<'_> {
    /// Returns the URL to store, if it is harmless. A relative path is made absolute, since it
    /// would lead elsewhere from a worktree that a command adds later.
    pub fn harmless_form(&self, url: &str) -> Option<String> {
        if let Some((scheme, rest)) = url.split_once("://") {
            let is_harmless = match scheme {
                // Git decodes percent escapes in a URL.
                "file" => {
                    rest.starts_with('/') && !rest.contains('%') && self.is_safe(rest.as_ref())
                }
                _ => NETWORK_SCHEMES.contains(&scheme) && is_plain_address(rest, '/', scheme),
            };
            return is_harmless.then(|| url.into());
        }
        // A colon before the first slash makes it `host:path`, or `transport::address`.
        if url.split('/').next().is_some_and(|first| first.contains(':')) {
            return (!url.contains("::") && is_plain_address(url, ':', "ssh")).then(|| url.into());
        }
        if url.starts_with('/') {
            return self.is_safe(url.as_ref()).then(|| url.into());
        }
        let (mut base, mut rest) = (self.working_tree?, url);
        while let Some(after) = rest.strip_prefix("../") {
            (base, rest) = (base.parent()?, after);
        }
        let path = base.join(rest);
        (rest != url && self.is_safe(&path)).then(|| path.into_os_string().into_string().ok())?
    }

    /// Returns whether no command can have made the repository at this absolute path.
    pub(super) fn is_safe(&self, path: &Path) -> bool {
        let bare: PathBuf = path.components().collect();
        bare.iter().count() <= MAX_DEPTH
            && SUFFIXES.iter().all(|suffix| {
                let mut directory = bare.clone().into_os_string();
                directory.push(suffix);
                CONTROL_FILES
                    .iter()
                    .all(|name| self.stays_outside(&Path::new(&directory).join(name)))
            })
    }

    /// Returns whether neither the path nor anything on the way to it is a command's to choose.
    fn stays_outside(&self, path: &Path) -> bool {
        // What `/proc` and `/dev` lead to depends on the process that looks.
        let is_unsafe = |path: &Path| {
            path.starts_with("/proc") || path.starts_with("/dev") || (self.was_writable)(path)
        };
        let resolved = ResolvedPath::find(path, true, |step| (FileKind::at(step), is_unsafe(step)));
        !resolved.hidden && !is_unsafe(&resolved.path)
    }
}

/// Checks `[user@]host[:port]`, which ends at `separator`, and the path after it. ssh may pass the
/// user and the host to a shell, and `url.*.insteadOf` may turn the address into a local path.
fn is_plain_address(address: &str, separator: char, scheme: &str) -> bool {
    let (authority, path) = address.split_once(separator).unwrap_or((address, ""));
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let consists_of = |text: &str, punctuation: &str| {
        !text.starts_with('-')
            && text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
    };
    !host.is_empty()
        && consists_of(host, ".-_:[]")
        && !host.contains("[-")
        && consists_of(user, if scheme == "https" { ".-_+~:%" } else { ".-_+" })
        && !path.starts_with('-')
        && !path.split('/').any(|component| component == "..")
        && !path.to_ascii_lowercase().contains("%2e")
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "no command has written in these directories")]
mod tests {
    use super::*;

    #[test]
    fn only_network_addresses_and_paths_outside_are_harmless() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (tree, bare) = (root.join("tree"), root.join("granted.git"));
        std::fs::create_dir(&tree).unwrap();
        std::os::unix::fs::symlink("tree/a", root.join("inwards")).unwrap();
        std::os::unix::fs::symlink("../up", tree.join("outwards")).unwrap();
        let was_writable = |path: &Path| path.starts_with(&tree) || path.starts_with(&bare);
        let rules = UrlRules { was_writable: &was_writable, working_tree: Some(&tree) };
        let at_root = |url: &str| url.replace("ROOT", root.to_str().unwrap());

        for url in [
            "https://example.test/a.git",
            "https://user:t%40ken@example.test:8443/a",
            "ssh://git@[2001:db8::1]:22/a",
            "git://example.test/a",
            "git@example.test:a/b.git",
            "ROOT/up",
            "file://ROOT/up",
        ] {
            assert_eq!(rules.harmless_form(&at_root(url)), Some(at_root(url)));
        }
        assert_eq!(rules.harmless_form("../up"), Some(at_root("ROOT/up")));
        for url in [
            "ext::sh -c x",
            "helper::https://example.test/",
            "helper://example.test/",
            "http://example.test/a",
            "ssh://-oProxyCommand=x/a",
            "ssh://[-oProxyCommand]/a",
            "ssh://`x`@example.test/a",
            "example.test:-u",
            "alias:../../a",
            "a",
            "./a",
            "~/a",
            "../tree/a",
            "ROOT/tree/a",
            "ROOT/up/../tree/a",
            "ROOT/inwards",
            "ROOT/tree/outwards",
            "ROOT/granted",
            "ROOT/granted/",
            "file://ROOT/%74ree",
            "file://localhostROOT/up",
            "/proc/self/cwd/a",
        ] {
            assert_eq!(rules.harmless_form(&at_root(url)), None, "{url}");
        }
    }
}
