//! Applies the `[env]` table of a policy to an environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;

use sandbox_policy::internal::{has_wildcard, toolchain_variables};
use sandbox_policy::{Env, Inherit};

use crate::classify::{holds_password, injects_code, is_core, looks_secret, same_name};
use crate::names::HOST_SPECIFIC;
use crate::{Reason, Verdict};

/// A command's environment, and the reason why each variable was kept or dropped. `Debug` shows no
/// values.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Filtered {
    variables: BTreeMap<OsString, OsString>,
    verdicts: Vec<Verdict>,
}

impl Filtered {
    /// The environment variables that the command gets.
    pub fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    /// Takes the environment variables that the command gets.
    pub fn into_variables(self) -> BTreeMap<OsString, OsString> {
        self.variables
    }

    /// A verdict for each variable of the parent and of `env.set`, sorted by name.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// Adapts the environment to a container image. It drops `PATH`, `SHELL` and the variables that
    /// locate or select toolchains, unless the policy passes or sets them explicitly.
    #[must_use]
    pub fn for_image(mut self) -> Self {
        let host_specific: Vec<_> =
            HOST_SPECIFIC.iter().copied().chain(toolchain_variables()).collect();
        for verdict in &mut self.verdicts {
            if matches!(verdict.reason, Reason::Core | Reason::Inherited)
                && host_specific.iter().any(|name| verdict.name == *name)
            {
                (verdict.kept, verdict.reason) = (false, Reason::OfTheHost);
                self.variables.remove(&verdict.name);
            }
        }
        self
    }
}

impl fmt::Debug for Filtered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filtered").field("verdicts", &self.verdicts).finish_non_exhaustive()
    }
}

/// Applies `policy` to the `parent` environment. The first of these that covers a name decides:
///
/// 1. `set` gives its value. (Merging has taken out what the operator or a later layer removes.)
/// 2. `remove` drops it.
/// 3. An exact name in `pass` or `paths` keeps it.
/// 4. A pattern in `pass` or `paths`, or `inherit`, keeps it, unless it looks like a secret, holds
///    a URL with a password, or injects code.
///
/// If two variables have the same name, the first is used, as in getenv(3).
pub fn filter(
    parent: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    policy: &Env,
) -> Filtered {
    let set = policy.set.iter().map(|(name, value)| (name.clone(), value.clone(), Reason::Set));
    let parent = parent.into_iter().map(|(name, value)| (name.into(), value.into()));
    let inherited = parent.filter(|(name, _)| !is_set(name, policy));
    let decided = inherited.map(|(name, value)| {
        let reason = decide(&name, &value, policy);
        (name, value, reason)
    });
    let mut all: Vec<_> = set.chain(decided).collect();
    all.sort_by(|one, other| one.0.cmp(&other.0));
    all.dedup_by(|later, first| later.0 == first.0);

    let mut filtered = Filtered::default();
    for (name, value, reason) in all {
        let reason = if is_well_formed(&name, &value) { reason } else { Reason::Malformed };
        let verdict = Verdict::new(name, reason);
        if verdict.kept {
            filtered.variables.insert(verdict.name.clone(), value);
        }
        filtered.verdicts.push(verdict);
    }
    filtered
}

fn is_set(name: &OsStr, policy: &Env) -> bool {
    policy.set.keys().any(|set| same_name(set.as_encoded_bytes(), name.as_encoded_bytes()))
}

fn is_well_formed(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) = (name.as_encoded_bytes(), value.as_encoded_bytes());
    !name.is_empty() && !name.contains(&b'=') && !name.contains(&0) && !value.contains(&0)
}

fn decide(name: &OsStr, value: &OsStr, policy: &Env) -> Reason {
    let covers = |entry: &&OsString| Env::name_matches(entry, name);
    let names = |entry: &&OsString| !has_wildcard(entry) && covers(entry);
    let passed_by = |test: &dyn Fn(&&OsString) -> bool| {
        let path = policy.paths.iter().find(test).map(|_| Reason::Path);
        path.or_else(|| policy.pass.iter().find(test).cloned().map(Reason::Passed))
    };
    if let Some(entry) = policy.remove.iter().find(covers) {
        return Reason::Removed(entry.clone());
    }
    if let Some(reason) = passed_by(&names) {
        return reason;
    }
    let inherit = policy.inherit.unwrap_or_default();
    let reason_to_keep = match passed_by(&covers) {
        Some(reason) => reason,
        None if inherit != Inherit::None && is_core(name) => Reason::Core,
        None if inherit == Inherit::All => Reason::Inherited,
        None => return Reason::NotInherited,
    };
    if injects_code(name) {
        Reason::InjectsCode
    } else if looks_secret(name) {
        Reason::Secret
    } else if holds_password(value) {
        Reason::PasswordInUrl
    } else {
        reason_to_keep
    }
}
