//! What a config says about its remotes: which lack a URL, and where a push goes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use sandbox_policy::printable;

use super::document::{Key, Settings, Value};
use crate::resolve::git::allow_list::Kind;

/// Returns the names of the remotes that have a URL.
pub(super) fn configured(settings: &Settings) -> BTreeSet<&[u8]> {
    let urls = settings.iter().filter(|(key, _)| key.section == "remote" && key.name == "url");
    // An empty URL clears those before it.
    let set = urls.filter(|(_, values)| last(values).is_some_and(|url| !url.is_empty()));
    set.filter_map(|(key, _)| key.subsection.as_deref()).collect()
}

/// Returns the remotes that this setting belongs to or names.
pub(super) fn mentioned<'a>(key: &'a Key, values: &'a [Value]) -> Vec<&'a [u8]> {
    match &key.subsection {
        Some(name) if key.section == "remote" => vec![name],
        // `.` is the repository itself.
        _ if key.kind() == Some(Kind::Remote) => {
            values.iter().flatten().map(Vec::as_slice).filter(|name| *name != b".").collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the remotes that are mentioned but have no URL, here or in `shared`. Git takes such a
/// name for a path, relative to the working tree.
pub(super) fn without_url(settings: &Settings, shared: &Settings) -> BTreeSet<Vec<u8>> {
    let known = &configured(settings) | &configured(shared);
    let names = settings.iter().flat_map(|(key, values)| mentioned(key, values));
    names.filter(|name| !known.contains(name)).map(Into::into).collect()
}

/// Describes each removed remote, and each change of where a push goes.
pub(super) fn describe_changes(before: &Settings, after: &Settings) -> Vec<String> {
    let (old_remotes, new_remotes) = (configured(before), configured(after));
    let removed = old_remotes.difference(&new_remotes);
    let mut lines: Vec<_> =
        removed.map(|name| format!("remote {} was removed", show(name))).collect();

    for name in new_remotes {
        let urls = push_urls(after, name);
        // A push goes to a new remote only if it is chosen, as `origin` is by default.
        let is_chosen = old_remotes.contains(name) || name == push_remote(after, None);
        if is_chosen && urls != push_urls(before, name) {
            lines.push(format!("a push to {} now goes to {}", show(name), show_urls(urls)));
        }
    }

    let defaults = (push_remote(before, None), push_remote(after, None));
    let sections = before.keys().chain(after.keys()).filter(|key| key.section == "branch");
    let branches: BTreeSet<_> = sections.map(|key| key.subsection.as_deref()).collect();
    for branch in branches.into_iter().flatten().map(Some).chain([None]) {
        let remotes @ (old, new) = (push_remote(before, branch), push_remote(after, branch));
        if old != new && (branch.is_none() || remotes != defaults) {
            let from = branch.map_or(String::new(), |name| format!(" from branch {}", show(name)));
            lines.push(format!("a push{from} now goes to remote {}", show(new)));
        }
    }

    // These choose the branch that a push updates.
    let pushes_upstream = get(after, "push", None, "default")
        .is_some_and(|mode| mode == b"upstream" || mode == b"tracking");
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let matters = match (&*key.section, &*key.name) {
            ("push", "default" | "autosetupremote") | ("remote", "push") => true,
            ("branch", "merge") => {
                after.contains_key(key) && (pushes_upstream || before.contains_key(key))
            }
            _ => false,
        };
        if matters && before.get(key) != after.get(key) {
            lines.push(match after.get(key).and_then(|values| last(values)) {
                Some(value) => format!("{key} is now {}", show(value)),
                None => format!("{key} was changed"),
            });
        }
    }
    lines
}

fn push_remote<'a>(settings: &'a Settings, branch: Option<&[u8]>) -> &'a [u8] {
    let of_branch = |name| branch.and_then(|_| get(settings, "branch", branch, name));
    (of_branch("pushremote"))
        .or_else(|| get(settings, "remote", None, "pushdefault"))
        .or_else(|| of_branch("remote"))
        .unwrap_or(b"origin")
}

fn push_urls<'a>(settings: &'a Settings, remote: &[u8]) -> &'a [Value] {
    let urls = |name| settings.get(&Key::new("remote", Some(remote), name));
    urls("pushurl").or_else(|| urls("url")).map_or(&[], Vec::as_slice)
}

fn get<'a>(
    settings: &'a Settings,
    section: &str,
    subsection: Option<&[u8]>,
    name: &str,
) -> Option<&'a [u8]> {
    last(settings.get(&Key::new(section, subsection, name))?)
}

fn last(values: &[Value]) -> Option<&[u8]> {
    values.last()?.as_deref()
}

fn show(text: &[u8]) -> String {
    printable(OsStr::from_bytes(text))
}

/// Leaves out an https URL's user and password, either of which may be a token.
fn show_urls(urls: &[Value]) -> String {
    let without_credentials = |url: String| {
        let Some(rest) = url.strip_prefix("https://") else { return url };
        let authority = rest.split('/').next().unwrap_or_default();
        format!("https://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
    };
    let shown: Vec<_> = urls.iter().flatten().map(|url| without_credentials(show(url))).collect();
    shown.join(" and ")
}
