//! Parses just enough of git's config format to recognise the settings that git writes by itself.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sandbox_policy::Places;

use crate::sys::directory::Directory;

/// The keys that cloning and sparse checkouts set. None of them names a program or another config.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "worktree"]),
    (
        "core",
        &["ignorecase", "precomposeunicode", "symlinks", "sparsecheckout", "sparsecheckoutcone"],
    ),
    ("remote", &["url", "fetch", "tagopt", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge"]),
    ("submodule", &["url", "active"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig"]),
    ("index", &["sparse"]),
    ("user", &["name", "email"]),
];

/// Yields the section, key and value of each line, with the section and key in lower case. Yields
/// `None` for a line that is not in the plain form that git writes.
fn settings(text: &str) -> impl Iterator<Item = Option<(String, String, &str)>> {
    let mut section = String::new();
    let lines = text.split('\n').map(|line| line.trim_matches([' ', '\t']));
    lines.filter(|line| !line.is_empty()).filter_map(move |line| {
        if line.contains(['\\', '\r', '\0']) {
            return Some(None);
        }
        if let Some(header) = line.strip_prefix('[') {
            let name = header.strip_suffix(']').filter(|name| !name.contains(']'));
            section = name.and_then(|it| it.split(' ').next()).unwrap_or_default().to_lowercase();
            return name.is_none().then_some(None);
        }
        let pair = line.split_once('=');
        Some(pair.map(|(key, value)| (section.clone(), key.trim().to_lowercase(), value.trim())))
    })
}

pub(crate) fn is_harmless(text: &[u8]) -> bool {
    let harmless = |(section, key, value): (String, String, &str)| {
        // With quotes or a comment, git would read a different path than `core_worktree` does.
        !(key == "worktree" && value.contains(['"', '#', ';']))
            && HARMLESS.iter().any(|(known, keys)| *known == section && keys.contains(&&*key))
    };
    str::from_utf8(text).is_ok_and(|text| settings(text).all(|line| line.is_some_and(harmless)))
}

/// Returns the working tree that `core.worktree` names in this git directory's config.
pub(crate) fn core_worktree(directory: &Directory) -> Option<PathBuf> {
    core_worktree_in(directory, "config".as_ref())
}

pub(crate) fn core_worktree_in(directory: &Directory, name: &OsStr) -> Option<PathBuf> {
    let text = String::from_utf8(directory.read(name, 1 << 20)?).ok()?;
    let is_core_worktree =
        |(section, key, _): &(String, String, &str)| section == "core" && key == "worktree";
    let (_, _, path) = settings(&text).flatten().filter(is_core_worktree).last()?;
    Places::default().absolute(&directory.path.join(Path::new(path))).ok()
}

#[cfg(test)]
mod tests {
    use super::is_harmless;

    #[test]
    fn only_plain_settings_are_harmless() {
        let cloned =
            "[core]\n\tbare = false\n\tworktree = ../../../a\n[remote \"origin\"]\n\turl = /x\n";
        assert!(is_harmless(cloned.as_bytes()));
        for text in [
            "[core]\n\tfsmonitor = x\n",
            "[CORE]\n\tHooksPath = x\n",
            "[include]\n\tpath = x\n",
            "[core] fsmonitor = x\n",
            "[core] fsmonitor = [x]\n",
            "[core]\n\tbare = \\\n[user]\n\tname = x\n",
            "[core]\n\tworktree = \"/\"\n",
            "[remote \"a\"]\n\tuploadpack = x\n",
        ] {
            assert!(!is_harmless(text.as_bytes()), "{text}");
        }
    }
}
