//! How well a backend keeps each promise of a policy.

use std::collections::BTreeMap;
use std::fmt;

use sandbox_policy::Guarantee;
use serde::{Deserialize, Serialize};

/// How well one guarantee is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// Not at all. The run is refused unless the policy waives the guarantee.
    Missing,
    /// With a gap that its note describes.
    Approximate,
    /// In full.
    Enforced,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Missing => "missing",
            Self::Approximate => "approximate",
            Self::Enforced => "enforced",
        })
    }
}

/// What a backend gives for one policy on one host. What it does not state is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guarantees {
    #[serde(rename = "guarantees")]
    levels: BTreeMap<Guarantee, Level>,
    #[serde(rename = "guarantee_notes")]
    notes: BTreeMap<Guarantee, String>,
}

impl Guarantees {
    /// What a policy gives up by naming a backend that confines nothing.
    pub(crate) const OF_CONFINEMENT: [Guarantee; 6] = [
        Guarantee::FsRead,
        Guarantee::FsWrite,
        Guarantee::FsCarveOuts,
        Guarantee::Network,
        Guarantee::UnixSockets,
        Guarantee::Processes,
    ];

    /// What a mount and a pid namespace give, whoever makes them.
    #[cfg(any(target_os = "linux", all(unix, feature = "docker")))]
    pub(crate) const OF_NAMESPACES: [Guarantee; 6] = [
        Guarantee::FsRead,
        Guarantee::FsWrite,
        Guarantee::FsCarveOuts,
        Guarantee::Mounts,
        Guarantee::Processes,
        Guarantee::TreeKill,
    ];

    /// States that these are enforced.
    pub fn enforced(&mut self, guarantees: impl IntoIterator<Item = Guarantee>) -> &mut Self {
        for guarantee in guarantees {
            self.levels.insert(guarantee, Level::Enforced);
            self.notes.remove(&guarantee);
        }
        self
    }

    /// States that one is kept with a gap, and what the gap is.
    pub fn approximate(&mut self, guarantee: Guarantee, how: impl Into<String>) -> &mut Self {
        self.set(guarantee, Level::Approximate, how.into())
    }

    /// States that one is not kept, and why.
    pub fn missing(&mut self, guarantee: Guarantee, why: impl Into<String>) -> &mut Self {
        self.set(guarantee, Level::Missing, why.into())
    }

    /// How well this one is kept.
    pub fn level(&self, guarantee: Guarantee) -> Level {
        self.levels.get(&guarantee).copied().unwrap_or(Level::Missing)
    }

    /// What there is to know about how this one is kept.
    pub fn note(&self, guarantee: Guarantee) -> Option<&str> {
        self.notes.get(&guarantee).map(String::as_str)
    }

    /// Each stated guarantee with its level.
    pub fn iter(&self) -> impl Iterator<Item = (Guarantee, Level)> + '_ {
        self.levels.iter().map(|(guarantee, level)| (*guarantee, *level))
    }

    pub(crate) fn set(&mut self, guarantee: Guarantee, level: Level, note: String) -> &mut Self {
        self.levels.insert(guarantee, level);
        self.notes.insert(guarantee, note);
        self
    }

    /// States exactly the guarantees for which `wanted` holds.
    pub(crate) fn only(mut self, wanted: impl Fn(Guarantee) -> bool) -> Self {
        let stated = Guarantee::ALL.iter().filter(|guarantee| wanted(**guarantee));
        self.levels = stated.map(|guarantee| (*guarantee, self.level(*guarantee))).collect();
        self.notes.retain(|guarantee, _| self.levels.contains_key(guarantee));
        self
    }
}
