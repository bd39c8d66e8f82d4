//! Expands a deny glob into the paths that match it now.

use std::collections::BTreeSet;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use sandbox_policy::PathRule;
use sandbox_policy::internal::Glob;

/// A directory that contains at least this many matches and nothing else is denied as a whole, with
/// one rule.
const COLLAPSE_THRESHOLD: usize = 32;

pub(crate) struct Match {
    pub path: PathBuf,
    /// This is `None` for a symlink, which the caller still has to resolve.
    pub is_dir: Option<bool>,
}

/// Returns the matches of the rule's glob. It searches only `roots`, which are the granted
/// directories, and their ancestors.
pub(crate) fn expand(rule: &PathRule, roots: &BTreeSet<PathBuf>) -> Vec<Match> {
    let Some(glob) = &rule.glob else { return Vec::new() };
    let mut walk = Walk { glob, top: &rule.path, roots, matches: Vec::new() };
    walk.visit(&rule.path, 1, rule.path.ancestors().any(|directory| roots.contains(directory)));
    walk.matches
}

struct Walk<'a> {
    glob: &'a Glob,
    top: &'a Path,
    roots: &'a BTreeSet<PathBuf>,
    matches: Vec<Match>,
}

impl Walk<'_> {
    /// Collects the matches in `directory`. Returns their number if everything in it matches.
    fn visit(&mut self, directory: &Path, depth: usize, granted: bool) -> Option<usize> {
        let mut beneath = self.roots.range::<Path, _>((Included(directory), Unbounded));
        let holds_root = beneath.next().is_some_and(|root| root.starts_with(directory));
        if !(granted || holds_root) || directory == Path::new("/proc") {
            return None;
        }
        let granted = granted || self.roots.contains(directory);
        let listed = directory.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = match listed {
            Ok(entries) => entries,
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return None,
            Err(_) if directory.is_dir() => {
                // An unreadable directory may contain matches, and a command that owns it could
                // make it readable again.
                self.matches.push(Match { path: directory.into(), is_dir: Some(true) });
                return Some(1);
            }
            Err(_) => {
                // The same is true if the parent directory can be listed but not searched.
                let parent = directory.parent().filter(|_| directory != self.top)?;
                if self.matches.last().is_none_or(|last| last.path != parent) {
                    self.matches.push(Match { path: parent.into(), is_dir: Some(true) });
                }
                return None;
            }
        };

        let first = self.matches.len();
        let mut total_if_all_match = Some(0).filter(|_| !entries.is_empty() && !holds_root);
        for entry in entries {
            let path = entry.path();
            let kind = entry.file_type().ok().filter(|kind| !kind.is_symlink());
            let is_dir = kind.map(|kind| kind.is_dir());
            let count = if path.strip_prefix(self.top).is_ok_and(|rest| self.glob.matches(rest)) {
                self.matches.push(Match { path, is_dir });
                // A symlink's target may be elsewhere, so the symlink keeps a rule of its own.
                is_dir.map(|_| 1)
            } else if is_dir == Some(true) && self.glob.max_depth().is_none_or(|max| depth < max) {
                self.visit(&path, depth + 1, granted)
            } else {
                None
            };
            total_if_all_match = total_if_all_match.zip(count).map(|(sum, count)| sum + count);
        }
        if total_if_all_match >= Some(COLLAPSE_THRESHOLD) {
            self.matches.truncate(first);
            self.matches.push(Match { path: directory.into(), is_dir: Some(true) });
        }
        total_if_all_match
    }
}
