//! Checks symlinks that an earlier run, or the author of a checkout, could have pointed anywhere.
//!
//! A grant is meant for the path that its author had in mind, so such a symlink must not widen it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, PathRules, RuleKind};

use super::history::History;
use super::path_rules::{is_built_in, with_path};
use super::symlinks::{Resolution, SymlinkResolver};
use super::trusted_path::describe;
use crate::Error;

pub(super) struct UntrustedSymlinks<'a> {
    /// The workspaces and all other writable paths.
    pub writable: BTreeSet<PathBuf>,
    /// The restrictions, with their paths as written.
    pub restrictions: &'a [PathRule],
    /// The grants whose paths exist.
    pub grants: &'a [(PathRule, Resolution)],
    pub history: &'a History,
}

impl UntrustedSymlinks<'_> {
    /// Refuses a grant that an untrusted symlink redirects out of its writable directory, or past a
    /// restriction.
    pub fn check(
        &self,
        grant: &PathRule,
        found: &Resolution,
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        for (link, _) in &found.links {
            let directory = link.parent().unwrap_or(link);
            let is_harmless = match self.outermost_writable(directory) {
                Some(writable) => found.path.starts_with(writable),
                None => self.history.root_of(directory).is_none_or(|root| {
                    let was_readable = found.path.starts_with(root.path) && !root.had_carve_outs;
                    grant.kind == RuleKind::Read && was_readable
                        || self.adds_nothing(grant, found, resolver)
                }),
            };
            if !is_harmless {
                return Err(refusal(grant, link, found));
            }
        }
        self.check_overrides_nothing(grant, found, resolver)
    }

    /// Refuses a grant that overrides a restriction only because an untrusted symlink redirects it
    /// there. To override a restriction, a grant must name the path itself.
    pub fn check_overrides_nothing(
        &self,
        grant: &PathRule,
        found: &Resolution,
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        for link in self.symlinks(found) {
            for rule in self.restrictions.iter().filter(|it| !is_built_in(it)) {
                let place = resolver.find(&rule.path);
                // Both rules may go through the same symlink, as when `.git/hooks` is a symlink.
                let is_named =
                    link.starts_with(&place.path) || place.links.iter().any(|it| it.0 == link);
                if !is_named
                    && overrides(with_path(grant, &found.path), with_path(rule, &place.path))
                {
                    return Err(refusal(grant, link, found));
                }
            }
        }
        Ok(())
    }

    /// Returns whether the grants that have no untrusted symlink already give this access.
    fn adds_nothing(
        &self,
        grant: &PathRule,
        found: &Resolution,
        resolver: &mut SymlinkResolver,
    ) -> bool {
        let covers = |(_, other): &&(PathRule, Resolution)| {
            found.path.starts_with(&other.path) && self.symlinks(other).next().is_none()
        };
        let grants = self.grants.iter().filter(covers).map(|(rule, it)| with_path(rule, &it.path));
        let restrictions =
            self.restrictions.iter().map(|rule| with_path(rule, &resolver.find(&rule.path).path));
        let wanted = if grant.kind == RuleKind::Write { Access::Write } else { Access::Read };
        grants.chain(restrictions).collect::<PathRules>().decide(&found.path).access >= wanted
    }

    /// Returns each symlink in the path that this run or another could have made.
    fn symlinks<'a>(&self, found: &'a Resolution) -> impl Iterator<Item = &'a Path> {
        found.links.iter().map(|(link, _)| link.as_path()).filter(|link| {
            let directory = link.parent().unwrap_or(link);
            self.outermost_writable(directory).is_some()
                || self.history.root_of(directory).is_some()
        })
    }

    fn outermost_writable<'a>(&self, directory: &'a Path) -> Option<&'a Path> {
        directory.ancestors().filter(|it| self.writable.contains(*it)).last()
    }
}

fn overrides(grant: PathRule, restriction: PathRule) -> bool {
    let max_access = if restriction.kind == RuleKind::Deny { Access::None } else { Access::Read };
    let path = grant.path.clone();
    restriction.glob.is_none()
        && path.starts_with(&restriction.path)
        && PathRules::from_iter([grant, restriction]).decide(&path).access > max_access
}

fn refusal(grant: &PathRule, link: &Path, found: &Resolution) -> Error {
    Error::policy(format!("{grant} {}", describe(link, found)))
}
