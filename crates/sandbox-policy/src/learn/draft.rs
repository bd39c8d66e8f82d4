//! A learnt policy, and its TOML form.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::Learner;
use super::reduce::Reduced;
use crate::paths::is_too_wide;
use crate::{NetworkMode, Places, Policy, printable};

/// The lists of a policy that learning adds to, in the order of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Read,
    Write,
    Deny,
    DenyWrite,
    Allow,
    Private,
    Sockets,
}

/// Entries that are left as comments, each with the reason.
pub(super) type Undecided = BTreeMap<(Key, PathBuf), &'static str>;

impl Key {
    fn table_and_name(self) -> (&'static str, &'static str) {
        match self {
            Self::Read => ("filesystem", "read"),
            Self::Write => ("filesystem", "write"),
            Self::Deny => ("filesystem", "deny"),
            Self::DenyWrite => ("filesystem", "deny_write"),
            Self::Allow => ("network", "allow"),
            Self::Private => ("network", "private"),
            Self::Sockets => ("network", "unix_sockets"),
        }
    }
}

/// A learnt policy. It displays as a TOML file, in which sensitive entries are commented out.
#[derive(Clone, Debug)]
pub struct Draft {
    policy: Policy,
    /// Each entry, with the reason if it is a comment.
    lists: BTreeMap<Key, Vec<(String, Option<&'static str>)>>,
    complete: bool,
}

impl Draft {
    pub(super) fn new(learner: &Learner, reduced: Reduced) -> Self {
        let mut policy = Policy { version: Some(1), ..Policy::default() };
        policy.extends = Some(learner.preset.to_string());
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (key, path) in reduced.paths {
            let (files, path) = (&mut policy.filesystem, portable_path(&path, &learner.places));
            lists.entry(key).or_default().push((printable(&path), None));
            match key {
                Key::Read => files.read.push(path),
                Key::Write => files.write.push(path),
                Key::DenyWrite => files.deny_write.push(path),
                _ => files.deny.push(path),
            }
        }
        for (key, rule) in &learner.hosts {
            let network = &mut policy.network;
            lists.entry(*key).or_default().push((rule.to_string(), None));
            if *key == Key::Allow { &mut network.allow } else { &mut network.private }
                .push(rule.clone());
            network.mode = Some(NetworkMode::Allow);
        }
        for ((key, path), why) in reduced.undecided {
            let entry = printable(portable_path(&path, &learner.places));
            lists.entry(key).or_default().push((entry, Some(why)));
        }
        Self { policy, lists, complete: !learner.overflowed }
    }

    /// The policy, without what is left for the user to decide.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Each path or host that the command used and that is not granted, with the reason.
    pub fn undecided(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lists.values().flatten().filter_map(|(entry, why)| Some((entry.as_str(), (*why)?)))
    }

    /// Whether every use was recorded. At most 100,000 are.
    pub fn is_complete(&self) -> bool {
        self.complete
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
        writeln!(f, "# What one run was seen to use. Read it before you rely on it.")?;
        if self.undecided().next().is_some() {
            writeln!(f, "# Entries in comments were used too. They are yours to decide.")?;
        }
        if !self.complete {
            writeln!(f, "# The run used more than could be recorded, so some of it is missing.")?;
        }
        let extends = quoted(self.policy.extends.as_deref().unwrap_or_default());
        writeln!(f, "version = 1\nextends = {extends}")?;
        let mut current = "";
        for (key, entries) in &self.lists {
            let (table, name) = key.table_and_name();
            if std::mem::replace(&mut current, table) != table {
                writeln!(f, "\n[{table}]")?;
            }
            if *key == Key::Allow && self.policy.network.mode.is_some() {
                writeln!(f, "mode = \"allow\"")?;
            }
            writeln!(f, "{name} = [")?;
            for (entry, why) in entries {
                match why {
                    None => writeln!(f, "    {},", quoted(entry)),
                    Some(why) => writeln!(f, "    # {},  # {}", quoted(entry), printable(why)),
                }?;
            }
            writeln!(f, "]")?;
        }
        Ok(())
    }
}

/// Whether the path can be written in a policy without escaping.
pub(super) fn is_plain(path: &Path) -> bool {
    path.to_str() == Some(&printable(path))
}

/// Makes the path relative to the workspace or the home directory, so that it is valid on another
/// machine.
fn portable_path(path: &Path, places: &Places) -> PathBuf {
    let (workspace, home) = (places.workspaces.first().map(|it| &**it), places.home.as_deref());
    let beside = workspace.and_then(Path::parent).filter(|it| !is_too_wide(it, None));
    let from = |start: &str, directory: Option<&Path>| {
        let rest = path.strip_prefix(directory?).ok()?;
        let is_bare = start == "." && rest.to_string_lossy().starts_with(|it| it != '~');
        Some(Path::new(start).iter().filter(|_| !is_bare).chain(rest).collect())
    };
    from(".", workspace).or(from("~", home)).or(from("..", beside)).unwrap_or_else(|| path.into())
}
