//! Lists each directory once for all globs, and later again only if it has changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_policy::internal::{Glob, GlobSet};

use crate::resolve::StageView;
#[cfg(unix)]
use crate::resolve::stamp::{self, Stamp};
use crate::sys::thread;
#[cfg(not(unix))]
type Stamp = ();

/// No glob is matched in it, since a sandbox has its own.
pub(super) const PROC: &str = "/proc";

/// The directories that one expansion has listed.
#[derive(Default)]
pub(crate) struct Listings {
    /// A listing holds only what matters to these.
    globs: Vec<Glob>,
    by_path: HashMap<OsString, Arc<Listing>>,
    /// Those that are absent or unreadable.
    unlisted: Vec<PathBuf>,
}

pub(super) struct Listing {
    /// It is `None` if a change could leave the directory's stamp as it is.
    stamp: Option<Stamp>,
    /// The subdirectories, and the names that a glob could match.
    pub entries: Vec<Entry>,
    /// Whether the directory has no other entry.
    pub is_whole: bool,
}

pub(super) struct Entry {
    pub name: PathBuf,
    /// This is `None` for a symlink.
    pub is_dir: Option<bool>,
    pub may_match: bool,
}

impl Listings {
    pub fn directories(&self) -> impl Iterator<Item = &Path> + Clone {
        self.by_path.keys().map(Path::new).chain(self.unlisted.iter().map(|it| &**it))
    }
}

pub(super) struct Lister<'a> {
    globs: GlobSet<'a>,
    stage: &'a StageView,
    earlier: Option<&'a Listings>,
    pub listings: Listings,
}

impl<'a> Lister<'a> {
    pub fn new(globs: Vec<&'a Glob>, stage: &'a StageView, earlier: Option<&'a Listings>) -> Self {
        let listings =
            Listings { globs: globs.iter().copied().cloned().collect(), ..Listings::default() };
        let earlier = earlier.filter(|it| it.globs == listings.globs);
        Self { globs: GlobSet::new(globs), stage, earlier, listings }
    }

    pub fn list(&mut self, directory: &Path) -> io::Result<Arc<Listing>> {
        if let Some(listing) = self.listings.by_path.get(directory.as_os_str()) {
            return Ok(listing.clone());
        }
        let listed = self.current(directory);
        match &listed {
            Ok(listing) => drop(self.listings.by_path.insert(directory.into(), listing.clone())),
            Err(_) => self.listings.unlisted.push(directory.into()),
        }
        listed
    }

    /// Lists the tree at `top` a level at a time, on several threads. What fails here, and what lies
    /// beneath a name that a glob may match, is left to [`list`](Self::list).
    pub fn list_ahead(&mut self, top: &Path) {
        if self.listings.by_path.contains_key(top.as_os_str()) {
            return;
        }
        let mut level = vec![top.to_owned()];
        while !level.is_empty() {
            level.retain(|it| {
                !self.listings.by_path.contains_key(it.as_os_str()) && it != Path::new(PROC)
            });
            let listings = thread::map(&level, |it| self.current(it));
            for (directory, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                let Ok(listing) = listing else { continue };
                let beneath = listing.entries.iter().filter(|it| !it.may_match);
                level.extend(beneath.map(|it| directory.join(&it.name)));
                self.listings.by_path.insert(directory.into(), listing);
            }
        }
    }

    fn current(&self, directory: &Path) -> io::Result<Arc<Listing>> {
        let real = self.stage.path(directory);
        let stamp = settled_stamp(&real);
        let earlier = self.earlier.and_then(|it| it.by_path.get(directory.as_os_str()));
        match earlier.filter(|it| stamp.is_some() && it.stamp == stamp) {
            Some(listing) => Ok(listing.clone()),
            None => self.read(&real, stamp).map(Arc::new),
        }
    }

    fn read(&self, directory: &Path, stamp: Option<Stamp>) -> io::Result<Listing> {
        let mut listing = Listing { stamp, entries: Vec::new(), is_whole: true };
        for entry in directory.read_dir()? {
            let entry = entry?;
            let kind = entry.file_type().ok().filter(|kind| !kind.is_symlink());
            let (name, is_dir) = (entry.file_name(), kind.map(|kind| kind.is_dir()));
            let may_match = self.globs.may_end_in(&name);
            if may_match || is_dir == Some(true) {
                listing.entries.push(Entry { name: name.into(), is_dir, may_match });
            } else {
                listing.is_whole = false;
            }
        }
        Ok(listing)
    }
}

#[cfg(unix)]
fn settled_stamp(directory: &Path) -> Option<Stamp> {
    let now = stamp::now();
    let found = sandbox_fs::Metadata::at(directory).ok()?;
    Some(Stamp::of(&found)).filter(|it| it.is_settled(now))
}

#[cfg(not(unix))]
fn settled_stamp(_: &Path) -> Option<Stamp> {
    None
}
