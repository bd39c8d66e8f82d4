//! The reference evaluator for paths. Every backend must make the kernel give the same answers.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::Serialize;

use super::{PathRule, RuleKind, normalized};

/// What may be done with a path. Ordered from least to most. No release will add a level, so that a
/// backend can match on all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Nothing.
    #[default]
    None,
    /// Reading and executing.
    Read,
    /// Reading, executing and changing.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// The answer for one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// What may be done.
    pub access: Access,
    /// The rule that caps the access, else the one that grants it.
    pub rule: Option<&'a PathRule>,
}

/// A set of rules that decides the access to any path, without looking at the file system. The
/// order of the rules does not matter.
///
/// A grant holds at a path if every restriction that covers the path yields to it. `deny` and
/// `deny_write` yield to a deeper grant of their own layer. A guard, which is a preset's
/// restriction, yields to any grant at or inside its path. A glob yields to nothing.
#[derive(Clone, Debug, Default)]
pub struct PathRules {
    rules: Vec<PathRule>,
    /// Each rule's key and its index in `rules`, sorted. A sorted list is cheaper to build than a
    /// tree.
    index: OnceLock<Vec<(Key, usize)>>,
}

/// A path's components, each followed by a NUL. A directory's key is a prefix of the keys of
/// everything in it, and so sorts right before them.
type Key = Vec<u8>;

fn push_name(key: &mut Key, name: &OsStr) {
    key.extend_from_slice(name.as_encoded_bytes());
    key.push(0);
}

fn key_of(path: &Path) -> Key {
    let mut key = Key::with_capacity(path.as_os_str().len() + 2);
    path.iter().for_each(|name| push_name(&mut key, name));
    key
}

/// A rule that covers the path in question, and its depth as the length of its key.
type Covering<'a> = (usize, &'a PathRule);

impl FromIterator<PathRule> for PathRules {
    fn from_iter<I: IntoIterator<Item = PathRule>>(rules: I) -> Self {
        Self { rules: rules.into_iter().collect(), index: OnceLock::new() }
    }
}

impl PathRules {
    /// The rules, in the order given.
    pub fn rules(&self) -> &[PathRule] {
        &self.rules
    }

    /// Returns the rules in the order given, so that a caller can change them and collect them
    /// again.
    pub fn into_rules(self) -> Vec<PathRule> {
        self.rules
    }

    /// The index is built on first use, because a caller may want only the list of rules.
    fn index(&self) -> &[(Key, usize)] {
        self.index.get_or_init(|| {
            let mut index: Vec<_> =
                self.rules.iter().map(|rule| key_of(&rule.path)).zip(0..).collect();
            // An empty path would cover every other.
            index.retain(|(key, _)| !key.is_empty());
            index.sort_unstable();
            index
        })
    }

    /// Decides the access to an absolute path, with one binary search for each component. Symlinks
    /// are not followed, and `..` is removed lexically.
    pub fn decide(&self, path: &Path) -> Decision<'_> {
        let path = normalized(path);
        let mut covering = Vec::new();
        let (mut names, mut key) = (path.iter(), Key::new());
        while let Some(name) = names.next() {
            push_name(&mut key, name);
            let first = self.index().partition_point(|(other, _)| *other < key);
            let here = self.index()[first..].iter().take_while(|(other, _)| *other == key);
            let applies =
                |rule: &&PathRule| rule.glob.as_ref().is_none_or(|g| g.covers(names.as_path()));
            let rules = here.map(|&(_, place)| &self.rules[place]).filter(applies);
            covering.extend(rules.map(|rule| (key.len(), rule)));
        }
        decide_from(&covering)
    }

    /// The paths at which access changes, parents first. Any other path has the access of its
    /// nearest listed ancestor, or none. Deny globs count only once they are expanded, as they are
    /// in the rules that a backend is given.
    pub fn boundaries(&self) -> Vec<(PathBuf, Access)> {
        let mut boundaries = Vec::new();
        let mut covering: Vec<Covering<'_>> = Vec::new();
        let mut ancestors: Vec<(&Key, Access)> = Vec::new();
        for here in self.index().chunk_by(|one, other| one.0 == other.0) {
            let (key, first) = &here[0];
            while ancestors.pop_if(|(above, _)| !key.starts_with(above)).is_some() {}
            let (parent_depth, inherited) = ancestors
                .last()
                .map_or((0, Access::None), |&(above, access)| (above.len(), access));
            covering.truncate(covering.partition_point(|&(depth, _)| depth <= parent_depth));
            let rules = here.iter().map(|&(_, place)| &self.rules[place]);
            covering.extend(rules.filter(|rule| rule.glob.is_none()).map(|rule| (key.len(), rule)));
            let access = decide_from(&covering).access;
            if access != inherited {
                boundaries.push((self.rules[*first].path.clone(), access));
            }
            ancestors.push((key, access));
        }
        boundaries
    }
}

/// Decides from the rules that cover a path, shallowest first.
fn decide_from<'a>(covering: &[Covering<'a>]) -> Decision<'a> {
    let of_kind = |kinds: &'static [RuleKind]| {
        covering.iter().rev().copied().filter(move |(_, rule)| kinds.contains(&rule.kind))
    };
    // This finds the deepest grant that holds, or else the restriction that blocks the deepest
    // grant.
    let find_grant = |grants, restrictions| {
        let mut first_obstacle = None;
        for (grant_depth, grant) in of_kind(grants) {
            let obstacles = of_kind(restrictions)
                .filter(|(depth, rule)| !rule.yields_to(grant, grant_depth.cmp(depth)));
            // A guard is reported last, because lifting it would not help while another rule blocks
            // the grant.
            match obstacles.min_by_key(|(_, rule)| rule.guard) {
                None => return Ok(grant),
                Some((_, obstacle)) => first_obstacle = first_obstacle.or(Some(obstacle)),
            }
        }
        Err(first_obstacle)
    };
    let cap = match find_grant(&[RuleKind::Write], &[RuleKind::Deny, RuleKind::DenyWrite]) {
        Ok(grant) => return Decision { access: Access::Write, rule: Some(grant) },
        Err(cap) => cap,
    };
    match find_grant(&[RuleKind::Read, RuleKind::Write], &[RuleKind::Deny]) {
        Ok(grant) => Decision { access: Access::Read, rule: cap.or(Some(grant)) },
        Err(cap) => {
            let any_deny = || of_kind(&[RuleKind::Deny]).map(|(_, r)| r).min_by_key(|r| r.guard);
            Decision { access: Access::None, rule: cap.or_else(any_deny) }
        }
    }
}
