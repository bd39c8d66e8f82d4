//! Finds what a deny glob matches now.

use std::collections::BTreeSet;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use sandbox_policy::PathRule;
use sandbox_policy::internal::Glob;

/// A directory that holds this many matches and nothing else is denied as a whole, with one rule.
const COLLAPSE_FROM: usize = 32;

pub(crate) struct Match {
    pub path: PathBuf,
    /// `None` for a link, which has yet to be followed.
    pub is_dir: Option<bool>,
}

/// Looks only within `roots`, the directories that are granted, and on the way to them.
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
    /// If all that the directory holds is matched, says how many matches that is.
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
                // It may hold matches, and its owner can open it again from inside.
                self.matches.push(Match { path: directory.into(), is_dir: Some(true) });
                return Some(1);
            }
            Err(_) => {
                // The same holds where the directory above can be listed but not searched.
                let above = directory.parent().filter(|_| directory != self.top)?;
                if self.matches.last().is_none_or(|last| last.path != above) {
                    self.matches.push(Match { path: above.into(), is_dir: Some(true) });
                }
                return None;
            }
        };

        let first = self.matches.len();
        let mut whole = Some(0).filter(|_| !entries.is_empty() && !holds_root);
        for entry in entries {
            let path = entry.path();
            let kind = entry.file_type().ok().filter(|kind| !kind.is_symlink());
            let is_dir = kind.map(|kind| kind.is_dir());
            let count = if path.strip_prefix(self.top).is_ok_and(|rest| self.glob.matches(rest)) {
                self.matches.push(Match { path, is_dir });
                // What a link leads to lies elsewhere, so it keeps a rule of its own.
                is_dir.map(|_| 1)
            } else if is_dir == Some(true) && self.glob.max_depth().is_none_or(|max| depth < max) {
                self.visit(&path, depth + 1, granted)
            } else {
                None
            };
            whole = whole.zip(count).map(|(sum, count)| sum + count);
        }
        if whole >= Some(COLLAPSE_FROM) {
            self.matches.truncate(first);
            self.matches.push(Match { path: directory.into(), is_dir: Some(true) });
        }
        whole
    }
}
