//! Finds the `.env` files of a workspace. A directory that has not changed since an earlier search
//! is not listed again.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, FileType, Metadata};

use super::listings::{Listing, Listings, NO_STAMP, StampBytes, stamp_bytes};
use crate::resolve::git::path_of;
use crate::resolve::stamp::{self, Stamp, Time};
use crate::resolve::{MAX_DIRECTORY_BYTES, is_kernel_directory};
use crate::sys::thread;

/// These hold what was downloaded or built, and most of a project's directories. They are known by
/// name alone, since a command could plant a marker such as `CACHEDIR.TAG` beside a secret.
const SKIPPED: [&str; 6] =
    [".git", "node_modules", "site-packages", "__pycache__", "target/debug", "target/release"];

pub(super) const MAX_DIRECTORIES: usize = 1_000_000;

#[derive(Default)]
pub(crate) struct Search {
    /// The `.env` files, which may be symlinks.
    pub files: Vec<PathBuf>,
    pub unsearchable: Vec<PathBuf>,
    pub listings: Listings,
    /// How many directories had to be listed.
    pub listed: usize,
    pub is_complete: bool,
}

/// A directory that is still to be looked at.
enum Pending<'a> {
    Known(Listing<'a>),
    New(PathBuf),
}

/// What a directory holds now, as in [`Listing`].
struct Contents {
    stamp: StampBytes,
    directories: Vec<u8>,
    files: Vec<u8>,
}

pub(crate) fn is_dotenv(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes().strip_prefix(b".env"), Some([] | [b'.', ..]))
}

/// Searches `roots`, less the `denied` directories, one level at a time.
pub(crate) fn search(roots: &[PathBuf], denied: &[PathBuf], known: &Listings) -> Search {
    let mut search = Search { listings: Listings::sized_like(known), ..Search::default() };
    let (mut cursor, now) = (known.cursor(), stamp::now());
    let mut pending =
        |path: &Path| cursor.find(path).map_or_else(|| Pending::New(path.into()), Pending::Known);
    let mut level: Vec<_> = roots.iter().map(|root| pending(root)).collect();
    let (mut count, mut child) = (0, PathBuf::new());
    while !level.is_empty() {
        count += level.len();
        if count > MAX_DIRECTORIES {
            return search;
        }
        let changes = thread::map(&level, |directory| directory.list_if_changed(now));
        for (directory, change) in std::mem::take(&mut level).iter().zip(changes) {
            let Some(listing) = search.add(directory, &change) else { continue };
            for name in names(listing.directories) {
                listing.path.clone_into(&mut child);
                child.push(name);
                if child.as_os_str().len() <= MAX_DIRECTORY_BYTES
                    && denied.binary_search(&child).is_err()
                {
                    level.push(pending(&child));
                }
            }
        }
    }
    Search { is_complete: true, ..search }
}

impl Search {
    /// Records what was found of a directory, and returns its listing if it has one.
    fn add<'a>(
        &mut self,
        directory: &'a Pending<'a>,
        change: &'a io::Result<Option<Box<Contents>>>,
    ) -> Option<Listing<'a>> {
        let listing = match (change, directory) {
            (Ok(Some(contents)), _) => {
                self.listed += 1;
                let Contents { stamp, directories, files } = &**contents;
                Listing { stamp, directories, files, path: directory.path() }
            }
            (Ok(None), Pending::Known(listing)) => *listing,
            (Err(it), _) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return None;
            }
            _ => {
                self.unsearchable.push(directory.path().into());
                return None;
            }
        };
        self.files.extend(names(listing.files).map(|name| listing.path.join(name)));
        self.listings.push(listing);
        Some(listing)
    }
}

impl Pending<'_> {
    fn path(&self) -> &Path {
        match self {
            Self::Known(listing) => listing.path,
            Self::New(path) => path,
        }
    }

    /// The result is boxed, since most of a level's thousands are `None`.
    fn list_if_changed(&self, now: Time) -> io::Result<Option<Box<Contents>>> {
        if let Self::Known(known) = self
            && Metadata::at(known.path).is_ok_and(|it| stamp_bytes(Stamp::of(&it)) == *known.stamp)
        {
            return Ok(None);
        }
        list(self.path(), now).map(|contents| Some(Box::new(contents)))
    }
}

fn names(list: &[u8]) -> impl Iterator<Item = &Path> {
    list.split(|byte| *byte == b'/').filter(|it| !it.is_empty()).map(path_of)
}

fn list(path: &Path, now: Time) -> io::Result<Contents> {
    let directory = Dir::open(path)?;
    let stamp = Some(Stamp::of(&directory.own_metadata()?)).filter(|it| it.is_settled(now));
    let stamp = stamp.map_or(NO_STAMP, stamp_bytes);
    let mut contents = Contents { stamp, directories: Vec::new(), files: Vec::new() };
    for (name, kind) in directory.entries()? {
        let names = match kind {
            FileType::Directory => {
                let child = path.join(&name);
                if SKIPPED.iter().any(|it| child.ends_with(it)) || is_kernel_directory(&child) {
                    continue;
                }
                &mut contents.directories
            }
            _ if is_dotenv(&name) => &mut contents.files,
            _ => continue,
        };
        names.extend(name.as_encoded_bytes().iter().chain(b"/"));
    }
    Ok(contents)
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "no command has written in these directories")]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_search_with_earlier_listings_finds_what_a_first_one_does() {
        let top = tempfile::tempdir().unwrap();
        let roots = [top.path().canonicalize().unwrap()];
        let at = |path: &str| roots[0].join(path);
        for directory in ["a/b/c", "d/e", "f"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        fs::write(at("a/b/.env"), "").unwrap();
        let mut known = Listings::default();
        let mut check = |denied: &[PathBuf], files: &[&str]| {
            let later = search(&roots, denied, &known);
            let first = search(&roots, denied, &Listings::default());
            assert!(later.listings.directories().eq(first.listings.directories()));
            let expected: BTreeSet<_> = files.iter().map(|it| at(it)).collect();
            assert_eq!(BTreeSet::from_iter(later.files), expected);
            // A listing is kept only once its directory is older than a tick of the clock.
            std::thread::sleep(Duration::from_millis(30));
            let settled = search(&roots, denied, &later.listings);
            known = Listings::decode(settled.listings.as_bytes().into()).unwrap();
            later.listed
        };

        assert_eq!(check(&[], &["a/b/.env"]), 7);
        assert_eq!(check(&[], &["a/b/.env"]), 0);
        fs::write(at("d/e/.env.local"), "").unwrap();
        assert_eq!(check(&[], &["a/b/.env", "d/e/.env.local"]), 1);
        // The old paths still lead to unchanged directories, but through a symlink.
        fs::rename(at("a"), at("f/a")).unwrap();
        std::os::unix::fs::symlink("f/a", at("a")).unwrap();
        check(&[], &["d/e/.env.local", "f/a/b/.env"]);
        check(&[at("d")], &["f/a/b/.env"]);
        check(&[], &["d/e/.env.local", "f/a/b/.env"]);
    }
}
