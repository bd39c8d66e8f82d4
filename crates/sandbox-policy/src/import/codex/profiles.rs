//! Codex's permission profiles, and how one extends another.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Value;

use super::network::Network;
use crate::Error;
use crate::format::third_party::Strict;
use crate::text::unknown;

pub(super) const READ_ONLY: &str = ":read-only";
pub(super) const WORKSPACE: &str = ":workspace";
pub(super) const FULL_ACCESS: &str = ":danger-full-access";
const MAX_CHAIN: usize = 64;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Profile {
    #[serde(rename = "description")]
    _description: IgnoredAny,
    extends: Option<String>,
    /// Further directories that `:workspace_roots` stands for, each with whether it is on.
    pub workspace_roots: BTreeMap<PathBuf, bool>,
    /// Each value is an access, or a table of the accesses to paths beneath the key.
    pub filesystem: toml::Table,
    pub network: Strict<Network>,
    /// Whether it starts from a built-in profile, which can read everything.
    #[serde(skip)]
    pub extends_built_in: bool,
    /// The directories that older settings make writable. No character in them is a wildcard.
    #[serde(skip)]
    pub writable_roots: Vec<PathBuf>,
}

impl Profile {
    pub(super) fn built_in(name: &str) -> Option<Self> {
        let mut profile = Self { extends_built_in: true, ..Self::default() };
        if name == WORKSPACE {
            let roots = toml::Table::from_iter([(".".into(), "write".into())]);
            profile.filesystem.insert(":workspace_roots".into(), roots.into());
        }
        [READ_ONLY, WORKSPACE].contains(&name).then_some(profile)
    }

    /// A key of the child replaces the parent's, and tables are merged key by key.
    fn extended_by(mut self, child: Self) -> Self {
        self.workspace_roots.extend(child.workspace_roots);
        for (path, value) in child.filesystem {
            match (self.filesystem.get_mut(&path), value) {
                (Some(Value::Table(known)), Value::Table(more)) => known.extend(more),
                (_, value) => drop(self.filesystem.insert(path, value)),
            }
        }
        self.network.0.overlay(child.network.0);
        self
    }
}

/// Returns the profile of this name, with all that it inherits.
pub(super) fn resolve(
    name: &str,
    defined: &BTreeMap<String, Strict<Profile>>,
) -> Result<Profile, Error> {
    let (mut chain, mut next) = (Vec::new(), Some(name.to_owned()));
    while let Some(name) = next {
        let key = if chain.is_empty() { "default_permissions" } else { "permissions.*.extends" };
        let Some(profile) =
            Profile::built_in(&name).or_else(|| Some(defined.get(&name)?.0.clone()))
        else {
            let known =
                [READ_ONLY, WORKSPACE].into_iter().chain(defined.keys().map(String::as_str));
            return Err(
                Error::new(unknown("profile", &name, &known.collect::<Vec<_>>())).about(key)
            );
        };
        if chain.len() == MAX_CHAIN {
            let why =
                format!("a profile extends itself, or over {MAX_CHAIN} others; shorten the chain");
            return Err(Error::new(why).about(key));
        }
        next = profile.extends.clone();
        chain.push(profile);
    }
    Ok(chain.into_iter().rev().reduce(Profile::extended_by).unwrap_or_default())
}
