//! Links that an earlier run, or the author of a checkout, could have pointed at anything.
//!
//! A grant means the place that its writer had in mind, so such a link must not add to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, PathRules, RuleKind, printable};

use super::path_rules::is_built_in;
use super::symlinks::{Found, SymlinkResolver};
use crate::Error;
use crate::model::hints::shell_quote;

pub(super) struct UntrustedSymlinks<'a> {
    /// The workspaces, and all else that is writable.
    pub writable: BTreeSet<PathBuf>,
    /// As written.
    pub restrictions: &'a [PathRule],
}

impl UntrustedSymlinks<'_> {
    /// Refuses a grant that such a link takes out of its directory, or past a restriction.
    pub fn check(
        &self,
        grant: &PathRule,
        found: &Found,
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        match self.symlinks(found).find(|(_, directory)| !found.path.starts_with(directory)) {
            Some((link, _)) => Err(refusal(grant, link, found)),
            None => self.check_lifts_nothing(grant, found, resolver),
        }
    }

    /// A restriction yields to a grant that names it, which one that a link takes there does not.
    pub fn check_lifts_nothing(
        &self,
        grant: &PathRule,
        found: &Found,
        resolver: &mut SymlinkResolver,
    ) -> Result<(), Error> {
        for (link, _) in self.symlinks(found) {
            for rule in self.restrictions.iter().filter(|it| !is_built_in(it)) {
                let place = resolver.find(&rule.path);
                // Both may be written through one link, as where `.git/hooks` is one.
                let is_named =
                    link.starts_with(&place.path) || place.links.iter().any(|it| it.0 == link);
                if !is_named && lifts(at(grant, &found.path), at(rule, &place.path)) {
                    return Err(refusal(grant, link, found));
                }
            }
        }
        Ok(())
    }

    /// Each such link on the way, with the outermost untrusted directory that holds it.
    fn symlinks<'a>(&self, found: &'a Found) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        found.links.iter().filter_map(|(link, _)| {
            let directory =
                link.ancestors().skip(1).filter(|it| self.writable.contains(*it)).last();
            Some((link.as_path(), directory?))
        })
    }
}

fn at(rule: &PathRule, path: &Path) -> PathRule {
    let mut rule = rule.clone();
    rule.path = path.into();
    rule
}

fn lifts(grant: PathRule, restriction: PathRule) -> bool {
    let most = if restriction.kind == RuleKind::Deny { Access::None } else { Access::Read };
    let path = grant.path.clone();
    restriction.glob.is_none()
        && path.starts_with(&restriction.path)
        && PathRules::from_iter([grant, restriction]).decide(&path).access > most
}

fn refusal(grant: &PathRule, link: &Path, found: &Found) -> Error {
    Error::policy(format!(
        "{grant} leads through the link {}, which a sandboxed command could have made, to {}; if \
         that is meant, name {} itself",
        printable(link),
        printable(&found.path),
        shell_quote(&found.path),
    ))
}
