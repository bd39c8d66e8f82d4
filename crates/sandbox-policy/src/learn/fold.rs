//! Turns used paths into few grants, none of which shows a folder that the command left alone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::draft::{Key, Undecided, is_plain};
use super::{Learner, Usage};
use crate::internal::{is_too_wide, looks_secret};

pub(super) const RUNS_OUTSIDE: &str =
    "programs outside the sandbox run or obey what is written here";

/// A command that reads one of these uses the folder as a whole.
const PACKAGE_MARKS: &[&str] = &["Cargo.toml", "go.mod", "package.json", "pyvenv.cfg"];
/// This many used names make their folder worth one grant, however many it holds.
const MANY: usize = 3;
/// Beyond this a grant with its exceptions is no longer readable.
const MOST_EXCEPTIONS: usize = 20;

type List<'a> = &'a dyn Fn(&Path) -> Option<Vec<(OsString, bool)>>;
/// Each path in a folder, and whether it is a folder.
type Listing = Option<Rc<BTreeMap<PathBuf, bool>>>;
/// Each granted path, and what is left out beneath it.
type Grants = BTreeMap<PathBuf, Vec<PathBuf>>;

#[derive(Default)]
pub(super) struct Folded {
    pub paths: BTreeSet<(Key, PathBuf)>,
    pub undecided: Undecided,
}

struct Folding<'a> {
    learner: &'a Learner,
    list: List<'a>,
    listings: RefCell<BTreeMap<PathBuf, Listing>>,
    /// What was more than looked at.
    touched: BTreeSet<&'a Path>,
    undecided: Undecided,
}

pub(super) fn fold(learner: &Learner, list: List<'_>) -> Folded {
    let touched = learner.uses.iter().filter(|it| it.1 != Usage::Look).map(|it| &*it.0).collect();
    let (listings, undecided) = (RefCell::default(), learner.undecided.clone());
    let mut folding = Folding { learner, list, listings, touched, undecided };
    let writes = folding.writes();
    let reads = folding.reads(&writes);

    let mut paths = BTreeSet::new();
    for (key, grants) in [(Key::Write, &writes), (Key::Read, &reads)] {
        for (path, exceptions) in grants {
            paths.insert((key, path.clone()));
            // What is readable already stays so.
            let key = |it| if folding.was_granted(it) { Key::DenyWrite } else { Key::Deny };
            paths.extend(exceptions.iter().map(|it| (key(it), it.clone())));
        }
    }
    Folded { paths, undecided: folding.undecided }
}

impl Folding<'_> {
    fn writes(&mut self) -> Grants {
        let mut wanted = BTreeSet::new();
        for (path, usage) in self.learner.uses.iter().filter(|it| it.1.key() == Key::Write) {
            let folder = path.parent().unwrap_or(path);
            let is_alone = || self.listing(folder).is_some_and(|it| it.len() == 1);
            // The command may want to make it anew, which takes its folder. Short of that, a grant
            // for what it left behind lets it run again.
            let itself = match (usage, self.is_dir(path)) {
                (Usage::Write, _) => true,
                (Usage::Create, Some(true)) => self.is_wide(folder) || !is_alone(),
                (Usage::Create, Some(false)) => self.exceptions(folder).is_none(),
                _ => false,
            };
            let home = self.learner.places.home.as_deref();
            let is_dotfile = path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            if Some(folder) == home && is_dotfile && self.is_dir(path) == Some(false) {
                self.undecided.insert((Key::Write, path.clone()), RUNS_OUTSIDE);
            } else if !(itself && *usage == Usage::Create && self.is_wide_folder(path)) {
                wanted.insert(if itself { path } else { folder });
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
        for (mark, _) in &uses {
            let is_mark = PACKAGE_MARKS.iter().any(|name| mark.ends_with(name));
            if let Some(package) = mark.parent().filter(|it| is_mark && !self.is_wide(it)) {
                let listing = self.listing(package).unwrap_or_default();
                let secrets = listing.keys().filter(|it| looks_secret(it) && is_literal(it));
                grants.insert(package.into(), secrets.cloned().collect());
            }
        }
        for (path, usage) in uses {
            match (usage, self.is_dir(path)) {
                (_, None) => {}
                // The way to a grant can be looked along, and the temporary folders always exist.
                (Usage::Look, Some(true)) if self.leads_to_use(path) || self.is_wide(path) => {}
                (Usage::Look, Some(true)) if !covers(&grants, path) => {
                    let why = "the command only looked whether this folder exists";
                    self.undecided.insert((Key::Read, path.clone()), why);
                }
                _ => self.grant(&mut grants, Key::Read, path),
            }
        }
        self.merge(&mut grants);
        let all = grants.clone();
        grants.retain(|path, _| !path.parent().is_some_and(|folder| covers(&all, folder)));
        self.undecided.retain(|(key, path), _| {
            let is_settled = covers(writes, path) || (*key == Key::Read && covers(&all, path));
            !is_settled || self.learner.undecided.contains_key(&(*key, path.clone()))
        });
        grants
    }

    /// Adds a grant that the command needs. Call it for parents first.
    fn grant(&mut self, grants: &mut Grants, key: Key, path: &Path) {
        if covers(grants, path) {
            return;
        }
        let is_folder = self.listing(path).is_some();
        match if is_folder { self.exceptions(path) } else { Some(Vec::new()) } {
            Some(exceptions) => drop(grants.insert(path.into(), exceptions)),
            None => {
                let why = "this folder holds much that the command did not use";
                self.undecided.insert((key, path.into()), why);
            }
        }
    }

    /// Replaces the grants in a folder by one where that says much the same, deepest folders first.
    fn merge(&self, grants: &mut Grants) {
        let folders: BTreeSet<PathBuf> =
            grants.keys().flat_map(|it| it.ancestors().skip(1)).map(Into::into).collect();
        for folder in folders.iter().rev().filter(|it| !self.is_wide(it)) {
            let within = grants.range(folder.clone()..).take_while(|it| it.0.starts_with(folder));
            let within: Vec<_> = within.map(|it| it.0.clone()).collect();
            let Some(listing) = self.listing(folder) else { continue };
            let Some(exceptions) = self.exceptions(folder) else { continue };
            let are_files = within.iter().all(|it| listing.get(it) == Some(&false));
            let is_most = 2 * within.len() > listing.len() && (are_files || within.len() > 1);
            let pays = match exceptions.len() {
                0 => is_most || within.len() >= MANY,
                count => within.len() > MANY * (count + 1),
            };
            if pays && !covers(grants, folder) {
                within.iter().for_each(|path| drop(grants.remove(path)));
                grants.insert(folder.clone(), exceptions);
            }
        }
    }

    /// What a grant of `folder` has to leave out: the folders that the command did not use, and
    /// secrets. `None` if it should not be granted.
    fn exceptions(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let mut exceptions = Vec::new();
        let mut pending = vec![Some(folder).filter(|it| !self.is_wide(it))?.to_owned()];
        while let Some(folder) = pending.pop() {
            if self.learner.uses.contains(&(folder.clone(), Usage::Create)) {
                continue;
            }
            for (path, is_dir) in self.listing(&folder).unwrap_or_default().iter() {
                let withheld = |key| self.learner.undecided.contains_key(&(key, path.clone()));
                if looks_secret(path) || withheld(Key::Write) || (*is_dir && !self.is_used(path)) {
                    exceptions.push(Some(path.clone()).filter(|it| is_literal(it))?);
                } else if *is_dir {
                    pending.push(path.clone());
                }
                (exceptions.len() <= MOST_EXCEPTIONS).then_some(())?;
            }
        }
        Some(exceptions)
    }

    fn is_used(&self, path: &Path) -> bool {
        let is_package = |name| self.touched.contains(&*path.with_file_name(name));
        // Python's writes there are routine, and so not recorded.
        path.ends_with("__pycache__")
            || self.touched.contains(path)
            || self.leads_to_use(path)
            || PACKAGE_MARKS.iter().any(is_package)
    }

    fn leads_to_use(&self, folder: &Path) -> bool {
        let mut after = self.learner.uses.range((folder.to_owned(), Usage::Look)..);
        after.find(|(path, _)| path != folder).is_some_and(|(path, _)| path.starts_with(folder))
    }

    fn is_wide(&self, folder: &Path) -> bool {
        let Learner { places, granted, .. } = self.learner;
        let mut held = places.workspaces.iter().chain(granted);
        is_too_wide(folder, places.home.as_deref())
            || held.any(|it| it.starts_with(folder) && it != folder)
    }

    fn is_wide_folder(&self, path: &Path) -> bool {
        self.is_dir(path) == Some(true) && self.is_wide(path)
    }

    fn was_granted(&self, path: &Path) -> bool {
        self.learner.granted.iter().any(|it| path.starts_with(it))
    }

    /// Whether it is a folder, if it exists.
    fn is_dir(&self, path: &Path) -> Option<bool> {
        let is_there = match path.parent().and_then(|folder| self.listing(folder)) {
            Some(listing) => listing.contains_key(path),
            None => false,
        };
        self.listing(path).map(|_| true).or(is_there.then_some(false))
    }

    fn listing(&self, folder: &Path) -> Listing {
        let list = || {
            let names = (self.list)(folder)?.into_iter();
            Some(Rc::new(names.map(|(name, is_dir)| (folder.join(name), is_dir)).collect()))
        };
        self.listings.borrow_mut().entry(folder.into()).or_insert_with(list).clone()
    }
}

fn covers(grants: &Grants, path: &Path) -> bool {
    path.ancestors().any(|it| grants.contains_key(it))
}

/// Whether `deny` would read the path as itself, and not as a glob.
fn is_literal(path: &Path) -> bool {
    is_plain(path) && !path.to_string_lossy().contains(['*', '?', '[', '{', '\\'])
}
