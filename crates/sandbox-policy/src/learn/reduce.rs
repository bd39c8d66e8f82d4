//! Reduces the paths that a command used to a few grants. No grant exposes a directory that the
//! command did not use.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::draft::{Key, Undecided, is_plain};
use super::{Learner, Usage};
use crate::paths::{is_too_wide, looks_secret};

pub(super) const RUNS_OUTSIDE: &str =
    "programs outside the sandbox run or obey what is written here";

/// A command that reads one of these files is assumed to use its whole directory.
const PACKAGE_MANIFESTS: &[&str] = &["Cargo.toml", "go.mod", "package.json", "pyvenv.cfg"];
/// A directory with this many used entries gets a single grant, however many entries it has.
const MANY: usize = 3;
/// A grant with more exceptions than this would be too hard to read.
const MAX_EXCEPTIONS: usize = 20;

type List<'a> = &'a dyn Fn(&Path) -> Option<Vec<(OsString, bool)>>;
/// Each path in a directory, and whether it is a directory.
type Listing = Option<Rc<BTreeMap<PathBuf, bool>>>;
/// Each granted path, and the paths below it that are excluded.
type Grants = BTreeMap<PathBuf, Vec<PathBuf>>;

#[derive(Default)]
pub(super) struct Reduced {
    pub paths: BTreeSet<(Key, PathBuf)>,
    pub undecided: Undecided,
}

struct Reducer<'a> {
    learner: &'a Learner,
    list: List<'a>,
    listings: RefCell<BTreeMap<PathBuf, Listing>>,
    /// The paths for which the command did more than check that they exist.
    touched: BTreeSet<&'a Path>,
    undecided: Undecided,
}

pub(super) fn reduce(learner: &Learner, list: List<'_>) -> Reduced {
    let touched = learner.uses.iter().filter(|it| it.1 != Usage::Look).map(|it| &*it.0).collect();
    let (listings, undecided) = (RefCell::default(), learner.undecided.clone());
    let mut reducer = Reducer { learner, list, listings, touched, undecided };
    let writes = reducer.writes();
    let reads = reducer.reads(&writes);

    let mut paths = BTreeSet::new();
    for (key, grants) in [(Key::Write, &writes), (Key::Read, &reads)] {
        for (path, exceptions) in grants {
            paths.insert((key, path.clone()));
            // A path that was already readable stays readable.
            let key = |it| if reducer.was_granted(it) { Key::DenyWrite } else { Key::Deny };
            paths.extend(exceptions.iter().map(|it| (key(it), it.clone())));
        }
    }
    Reduced { paths, undecided: reducer.undecided }
}

impl Reducer<'_> {
    fn writes(&mut self) -> Grants {
        let mut wanted = BTreeSet::new();
        for (path, usage) in self.learner.uses.iter().filter(|it| it.1.key() == Key::Write) {
            let directory = path.parent().unwrap_or(path);
            let is_alone = || self.listing(directory).is_some_and(|it| it.len() == 1);
            // Creating the path again needs write access to its parent directory. If the parent
            // cannot be granted, a grant for the path itself still lets the command run again.
            let itself = match (usage, self.is_dir(path)) {
                (Usage::Write, _) => true,
                (Usage::Create, Some(true)) => self.is_wide(directory) || !is_alone(),
                (Usage::Create, Some(false)) => self.exceptions(directory).is_none(),
                _ => false,
            };
            let home = self.learner.places.home.as_deref();
            let is_dotfile = path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            if Some(directory) == home && is_dotfile && self.is_dir(path) == Some(false) {
                self.undecided.insert((Key::Write, path.clone()), RUNS_OUTSIDE);
            } else if !(itself && *usage == Usage::Create && self.is_wide_directory(path)) {
                wanted.insert(if itself { path } else { directory });
            }
        }
        let mut grants = Grants::new();
        for path in wanted {
            self.grant(&mut grants, Key::Write, path);
        }
        grants
    }

    fn reads(&mut self, writes: &Grants) -> Grants {
        let uses = self.learner.uses.iter().filter(|it| it.1.key() == Key::Read);
        let uses: Vec<_> = uses.filter(|(path, _)| !covers(writes, path)).collect();
        let mut grants = Grants::new();
        for (manifest, _) in &uses {
            let is_manifest = PACKAGE_MANIFESTS.iter().any(|name| manifest.ends_with(name));
            if let Some(package) = manifest.parent().filter(|it| is_manifest && !self.is_wide(it)) {
                let listing = self.listing(package).unwrap_or_default();
                let secrets = listing.keys().filter(|it| looks_secret(it) && is_literal(it));
                grants.insert(package.into(), secrets.cloned().collect());
            }
        }
        for (path, usage) in uses {
            match (usage, self.is_dir(path)) {
                (_, None) => {}
                // The ancestors of a granted path can be looked up anyway, and the temporary
                // directories always exist.
                (Usage::Look, Some(true)) if self.leads_to_use(path) || self.is_wide(path) => {}
                (Usage::Look, Some(true)) if !covers(&grants, path) => {
                    let why = "the command only checked whether this directory exists";
                    self.undecided.insert((Key::Read, path.clone()), why);
                }
                _ => self.grant(&mut grants, Key::Read, path),
            }
        }
        self.merge(&mut grants);
        let all = grants.clone();
        grants.retain(|path, _| !path.parent().is_some_and(|directory| covers(&all, directory)));
        self.undecided.retain(|(key, path), _| {
            let is_covered = covers(writes, path) || (*key == Key::Read && covers(&all, path));
            !is_covered || self.learner.undecided.contains_key(&(*key, path.clone()))
        });
        grants
    }

    /// Adds a grant that the command needs. Call it for parents first.
    fn grant(&mut self, grants: &mut Grants, key: Key, path: &Path) {
        if covers(grants, path) {
            return;
        }
        let is_directory = self.listing(path).is_some();
        match if is_directory { self.exceptions(path) } else { Some(Vec::new()) } {
            Some(exceptions) => drop(grants.insert(path.into(), exceptions)),
            None => {
                let why = "this directory holds much that the command did not use";
                self.undecided.insert((key, path.into()), why);
            }
        }
    }

    /// Replaces the grants in a directory with one grant for the directory, where that allows
    /// little more. The deepest directories come first.
    fn merge(&self, grants: &mut Grants) {
        let directories: BTreeSet<PathBuf> =
            grants.keys().flat_map(|it| it.ancestors().skip(1)).map(Into::into).collect();
        for directory in directories.iter().rev().filter(|it| !self.is_wide(it)) {
            let within =
                grants.range(directory.clone()..).take_while(|it| it.0.starts_with(directory));
            let within: Vec<_> = within.map(|it| it.0.clone()).collect();
            let Some(listing) = self.listing(directory) else { continue };
            let Some(exceptions) = self.exceptions(directory) else { continue };
            let are_files = within.iter().all(|it| listing.get(it) == Some(&false));
            let is_most = 2 * within.len() > listing.len() && (are_files || within.len() > 1);
            let is_worthwhile = match exceptions.len() {
                0 => is_most || within.len() >= MANY,
                count => within.len() > MANY * (count + 1),
            };
            if is_worthwhile && !covers(grants, directory) {
                within.iter().for_each(|path| drop(grants.remove(path)));
                grants.insert(directory.clone(), exceptions);
            }
        }
    }

    /// Returns what a grant of `directory` must exclude: secrets, and the subdirectories that the
    /// command did not use. Returns `None` if the directory should not be granted.
    fn exceptions(&self, directory: &Path) -> Option<Vec<PathBuf>> {
        let mut exceptions = Vec::new();
        let mut pending = vec![Some(directory).filter(|it| !self.is_wide(it))?.to_owned()];
        while let Some(directory) = pending.pop() {
            if self.learner.uses.contains(&(directory.clone(), Usage::Create)) {
                continue;
            }
            for (path, is_dir) in self.listing(&directory).unwrap_or_default().iter() {
                let withheld = |key| self.learner.undecided.contains_key(&(key, path.clone()));
                if looks_secret(path) || withheld(Key::Write) || (*is_dir && !self.is_used(path)) {
                    exceptions.push(Some(path.clone()).filter(|it| is_literal(it))?);
                } else if *is_dir {
                    pending.push(path.clone());
                }
                (exceptions.len() <= MAX_EXCEPTIONS).then_some(())?;
            }
        }
        Some(exceptions)
    }

    fn is_used(&self, path: &Path) -> bool {
        let is_package = |name| self.touched.contains(&*path.with_file_name(name));
        // Python's writes to `__pycache__` are routine and are not recorded, so it counts as used.
        path.ends_with("__pycache__")
            || self.touched.contains(path)
            || self.leads_to_use(path)
            || PACKAGE_MANIFESTS.iter().any(is_package)
    }

    fn leads_to_use(&self, directory: &Path) -> bool {
        let mut after = self.learner.uses.range((directory.to_owned(), Usage::Look)..);
        after
            .find(|(path, _)| path != directory)
            .is_some_and(|(path, _)| path.starts_with(directory))
    }

    fn is_wide(&self, directory: &Path) -> bool {
        let Learner { places, granted, .. } = self.learner;
        let mut held = places.workspaces.iter().chain(granted);
        is_too_wide(directory, places.home.as_deref())
            || held.any(|it| it.starts_with(directory) && it != directory)
    }

    fn is_wide_directory(&self, path: &Path) -> bool {
        self.is_dir(path) == Some(true) && self.is_wide(path)
    }

    fn was_granted(&self, path: &Path) -> bool {
        self.learner.granted.iter().any(|it| path.starts_with(it))
    }

    /// Whether the path is a directory, or `None` if it does not exist.
    fn is_dir(&self, path: &Path) -> Option<bool> {
        let is_there = match path.parent().and_then(|directory| self.listing(directory)) {
            Some(listing) => listing.contains_key(path),
            None => false,
        };
        self.listing(path).map(|_| true).or(is_there.then_some(false))
    }

    fn listing(&self, directory: &Path) -> Listing {
        let list = || {
            let names = (self.list)(directory)?.into_iter();
            Some(Rc::new(names.map(|(name, is_dir)| (directory.join(name), is_dir)).collect()))
        };
        self.listings.borrow_mut().entry(directory.into()).or_insert_with(list).clone()
    }
}

fn covers(grants: &Grants, path: &Path) -> bool {
    path.ancestors().any(|it| grants.contains_key(it))
}

/// Whether `deny` would read the path as itself, and not as a glob.
fn is_literal(path: &Path) -> bool {
    is_plain(path) && !path.to_string_lossy().contains(['*', '?', '[', '{', '\\'])
}
