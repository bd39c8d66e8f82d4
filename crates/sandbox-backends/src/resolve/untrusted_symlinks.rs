//! Checks symlinks that an earlier run, or the author of a checkout, could have pointed anywhere.
//!
//! A grant is meant for the path that its author had in mind, so such a symlink must not widen it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, PathRules, RuleKind, printable};

use super::path_rules::is_built_in;
use super::symlinks::{Resolution, SymlinkResolver};
use crate::Error;
use crate::model::hints::shell_quote;

pub(super) struct UntrustedSymlinks<'a> {
    /// The workspaces and all other writable paths.
    pub writable: BTreeSet<PathBuf>,
    /// The restrictions, with their paths as written.
    pub restrictions: &'a [PathRule],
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
        match self.symlinks(found).find(|(_, directory)| !found.path.starts_with(directory)) {
            Some((link, _)) => Err(refusal(grant, link, found)),
            None => self.check_overrides_nothing(grant, found, resolver),
        }
    }

    /// Refuses a grant that overrides a restriction only because an untrusted symlink redirects it
    /// there. To override a restriction, a grant must name the path itself.
    pub fn check_overrides_nothing(
        &self,
        grant: &PathRule,
        found: &Resolution,
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        for (link, _) in self.symlinks(found) {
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

    /// Returns each untrusted symlink in the path, with the outermost writable directory that
    /// contains it.
    fn symlinks<'a>(&self, found: &'a Resolution) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        found.links.iter().filter_map(|(link, _)| {
            let directory =
                link.ancestors().skip(1).filter(|it| self.writable.contains(*it)).last();
            Some((link.as_path(), directory?))
        })
    }
}

fn with_path(rule: &PathRule, path: &Path) -> PathRule {
    let mut rule = rule.clone();
    rule.path = path.into();
    rule
}

fn overrides(grant: PathRule, restriction: PathRule) -> bool {
    let max_access = if restriction.kind == RuleKind::Deny { Access::None } else { Access::Read };
    let path = grant.path.clone();
    restriction.glob.is_none()
        && path.starts_with(&restriction.path)
        && PathRules::from_iter([grant, restriction]).decide(&path).access > max_access
}

fn refusal(grant: &PathRule, link: &Path, found: &Resolution) -> Error {
    Error::policy(format!(
        "{grant} leads through the symlink {}, which a sandboxed command could have made, to {}; if \
         that is meant, name {} itself",
        printable(link),
        printable(&found.path),
        shell_quote(&found.path),
    ))
}
