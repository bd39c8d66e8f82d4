//! What a search found in each directory. It is held as the bytes that are stored, since parsing
//! thousands of directories into a map would take as long as looking at them.
//!
//! After the format's name, each directory has its stamp, three lengths, and three byte strings.

use std::collections::HashMap;
use std::path::Path;

use crate::resolve::git::path_of;
use crate::resolve::stamp::Stamp;

const FORMAT: &[u8] = b"sandbox-directories-v2\0";

/// The listings, in the order in which the search came to their directories.
#[derive(Default)]
pub(crate) struct Listings(Vec<u8>);

#[derive(Clone, Copy)]
pub(super) struct Listing<'a> {
    pub stamp: &'a StampBytes,
    /// The names of the subdirectories, and of the `.env` files, with a slash after each.
    pub directories: &'a [u8],
    pub files: &'a [u8],
    pub path: &'a Path,
}

pub(super) type StampBytes = [[u8; 8]; 4];

/// No directory has this stamp, so a listing with it is never used again.
pub(super) const NO_STAMP: StampBytes = [[0; 8]; 4];

pub(super) fn stamp_bytes(Stamp { id, changed }: Stamp) -> StampBytes {
    [id.0.to_le_bytes(), id.1.to_le_bytes(), changed.0.to_le_bytes(), changed.1.to_le_bytes()]
}

impl Listings {
    /// Returns no listings, with room for about as many as `other` has.
    pub(super) fn sized_like(other: &Self) -> Self {
        let mut bytes = Vec::with_capacity(other.0.len() + 4096);
        bytes.extend_from_slice(FORMAT);
        Self(bytes)
    }

    /// Returns `None` if the bytes are of another format, or damaged.
    pub(super) fn decode(bytes: Vec<u8>) -> Option<Self> {
        let mut rest = bytes.strip_prefix(FORMAT)?;
        while !rest.is_empty() {
            let (Listing { directories, files, path, .. }, after) = split_first(rest)?;
            // A crash can leave zeros in a file, in place of a name that must be found.
            let path = path.as_os_str().as_encoded_bytes();
            if path.is_empty() || [directories, files, path].iter().any(|it| it.contains(&0)) {
                return None;
            }
            rest = after;
        }
        Some(Self(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        self.tails().filter_map(|tail| Some(split_first(tail)?.0.path))
    }

    pub(super) fn push(&mut self, listing: Listing<'_>) {
        let path = listing.path.as_os_str().as_encoded_bytes();
        let parts = [listing.directories, listing.files, path];
        self.0.extend_from_slice(listing.stamp.as_flattened());
        self.0.extend_from_slice(parts.map(|it| (it.len() as u64).to_le_bytes()).as_flattened());
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }

    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor { listings: self, next: self.tails().next().unwrap_or_default(), by_path: None }
    }

    /// Returns the bytes from each listing on.
    fn tails(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(self.0.get(FORMAT.len()..), |tail| Some(split_first(tail)?.1))
    }
}

/// Finds listings by path. A search of an unchanged tree asks for them in their stored order, so the
/// map is built only when another is asked for.
pub(super) struct Cursor<'a> {
    listings: &'a Listings,
    next: &'a [u8],
    by_path: Option<HashMap<&'a std::ffi::OsStr, &'a [u8]>>,
}

impl<'a> Cursor<'a> {
    pub fn find(&mut self, path: &Path) -> Option<Listing<'a>> {
        let (listings, path) = (self.listings, path.as_os_str());
        let with_path = |tail| Some((split_first(tail)?.0.path.as_os_str(), tail));
        let index = || listings.tails().filter_map(with_path).collect();
        let (listing, next) = match split_first(self.next) {
            Some(found) if found.0.path.as_os_str() == path => found,
            _ => split_first(self.by_path.get_or_insert_with(index).get(path)?)?,
        };
        self.next = next;
        Some(listing)
    }
}

fn split_first(bytes: &[u8]) -> Option<(Listing<'_>, &[u8])> {
    let (header, rest) = bytes.split_at_checked(7 * 8)?;
    let (stamp, lengths) = header.as_chunks().0.split_first_chunk()?;
    let length = |index: usize| usize::try_from(u64::from_le_bytes(*lengths.get(index)?)).ok();
    let (directories, rest) = rest.split_at_checked(length(0)?)?;
    let (files, rest) = rest.split_at_checked(length(1)?)?;
    let (path, rest) = rest.split_at_checked(length(2)?)?;
    Some((Listing { stamp, directories, files, path: path_of(path) }, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_keeps_loading() {
        let fixture = include_bytes!("../../../tests/fixtures/directories-v2.bin");
        let listings = Listings::decode(fixture.into()).unwrap();
        assert!(listings.directories().eq(["/w", "/w/src"].map(Path::new)));
        let top = listings.cursor().find(Path::new("/w")).unwrap();
        assert_eq!((top.directories, top.files), (&b"src/"[..], &b".env/.env.local/"[..]));
        assert_eq!(*top.stamp, stamp_bytes(Stamp { id: (2049, 12), changed: (1_700_000_000, 5) }));
    }

    #[test]
    fn damaged_listings_are_refused() {
        let mut listings = Listings::sized_like(&Listings::default());
        let (stamp, path) = (&[[1; 8]; 4], Path::new("/w"));
        listings.push(Listing { stamp, directories: b"src/", files: b".env/", path });
        let bytes = listings.as_bytes();
        let decoded = Listings::decode(bytes.into()).unwrap();
        assert_eq!(decoded.cursor().find(path).unwrap().files, b".env/");

        for end in FORMAT.len() + 1..bytes.len() {
            assert!(Listings::decode(bytes[..end].into()).is_none(), "cut at {end}");
            let mut zeroed = bytes.to_vec();
            zeroed[end..].fill(0);
            assert!(Listings::decode(zeroed).is_none(), "zeros from {end}");
        }
    }
}
