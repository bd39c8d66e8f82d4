//! The records of a transfer, and the checks that need no tree. `docs/protocol.md` has their encoding.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::codec::{Reader, Writer};
use crate::content::{BLOCK, Id};
use crate::error::{Error, ErrorKind, Result};
use crate::node::{Kind, Node};
use crate::text::size_text;
use crate::tree::is_too_deep;

/// The most paths that a copy holds, and that one transfer changes.
pub(super) const MAX_ENTRIES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 256 << 20;
const MAX_TARGET_BYTES: usize = 4096;
/// What an entry counts for besides its contents.
const ENTRY_SIZE: u64 = 256;

pub(super) enum Record<'a> {
    /// Removes a path with all that is beneath it.
    Remove(PathBuf),
    /// Puts an entry in the place of any other. A file's `Data` and its `Close` follow.
    Put(PathBuf, Node),
    /// The bytes at an offset. What is not sent is zeros.
    Data(u64, &'a [u8]),
    /// The hash and the size of the file, which may have shrunk while it was read.
    Close(Id, u64),
    /// In a listing, an entry. Else the new mode and time of a file.
    Describe(PathBuf, Node),
    End,
}

/// Returns the bits of a node's mode that travel, which are never a file's setuid and setgid.
pub(super) fn mode_of(node: &Node) -> u32 {
    match node.kind {
        Kind::Directory(_) => node.mode & 0o3777,
        Kind::Symlink(_) => 0,
        _ => node.mode & 0o777,
    }
}

impl<'a> Record<'a> {
    pub(super) fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Remove(path) => _ = writer.byte(b'r').path(path),
            Self::Put(path, node) => encode_node(writer.byte(b'p').path(path), node),
            Self::Data(offset, bytes) => _ = writer.byte(b'd').u64(*offset).bytes(bytes),
            Self::Close(id, size) => _ = writer.byte(b'c').id(Some(*id)).u64(*size),
            Self::Describe(path, node) => encode_node(writer.byte(b'i').path(path), node),
            Self::End => _ = writer.byte(b'e'),
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.byte()? {
            b'r' => Self::Remove(decode_path(reader)?),
            b'p' => Self::Put(decode_path(reader)?, decode_node(reader)?),
            b'd' => Self::Data(reader.u64()?, reader.bytes()?),
            b'c' => Self::Close(reader.id()??, reader.u64()?),
            b'i' => Self::Describe(decode_path(reader)?, decode_node(reader)?),
            b'e' => Self::End,
            _ => return None,
        })
    }

    /// Returns the records of a batch.
    pub(super) fn all(batch: &'a [u8]) -> impl Iterator<Item = Result<Self>> {
        let mut reader = Reader(batch);
        let bad = || malformed("a record is cut short, or names no path inside the workspace");
        std::iter::from_fn(move || {
            (!reader.0.is_empty()).then(|| Self::decode(&mut reader).ok_or_else(bad))
        })
    }
}

fn encode_node(writer: &mut Writer, node: &Node) {
    writer.u32(mode_of(node));
    match &node.kind {
        Kind::File(id) => writer.byte(b'f').id(*id).u64(node.stamp.size).i64(node.stamp.modified),
        Kind::Symlink(target) => writer.byte(b'l').path(target),
        Kind::Fifo => writer.byte(b'p'),
        _ => writer.byte(b'd'),
    };
}

fn decode_node(reader: &mut Reader<'_>) -> Option<Node> {
    let mut node = Node { mode: reader.u32()?, ..Node::bare(Kind::Directory(None)) };
    match reader.byte()? {
        b'f' => {
            node.kind = Kind::File(reader.id()?);
            (node.stamp.size, node.stamp.modified) = (reader.u64()?, reader.i64()?);
        }
        b'l' => {
            let target = reader.os_str().filter(|it| it.len() <= MAX_TARGET_BYTES)?;
            node.kind = Kind::Symlink(target.into());
        }
        b'p' => node.kind = Kind::Fifo,
        b'd' => {}
        _ => return None,
    }
    Some(Node { mode: mode_of(&node), ..node })
}

/// Only the canonical form of a path is accepted, because another spelling could evade a rule.
fn decode_path(reader: &mut Reader<'_>) -> Option<PathBuf> {
    let path = Path::new(reader.os_str()?);
    let is_name = |it: &[u8]| !matches!(it, b"" | b"." | b"..") && !it.contains(&0);
    let is_plain = path.as_os_str().as_bytes().split(|it| *it == b'/').all(is_name);
    let is_bounded = !is_too_deep(path.parent()?) && path.file_name()?.len() <= MAX_TARGET_BYTES;
    (is_plain && is_bounded).then(|| path.into())
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the transfer is malformed: {why}"))
}

/// Checks the order of a transfer's records and their total size, before any of them is used.
#[derive(Default)]
pub(super) struct Meter {
    max_size: Option<u64>,
    size: u64,
    pub entries: usize,
    path_bytes: usize,
    /// Of the file that is open: where its data has reached, and its size.
    file: Option<(u64, u64)>,
    pub has_ended: bool,
}

impl Meter {
    pub(super) fn new(max_size: Option<u64>) -> Self {
        Self { max_size, ..Self::default() }
    }

    pub(super) fn count(&mut self, record: &Record<'_>) -> Result<()> {
        match (record, self.file.take()) {
            _ if self.has_ended => return Err(malformed("it goes on after its end")),
            (Record::Data(offset, bytes), Some((passed, size))) => {
                let end = offset.saturating_add(bytes.len() as u64);
                if *offset < passed || offset % BLOCK as u64 != 0 || end > size || end == *offset {
                    return Err(malformed("data lies outside its file, or is out of order"));
                }
                self.file = Some((end, size));
            }
            (Record::Close(_, size), Some((passed, most))) if (passed..=most).contains(size) => {}
            (Record::Data(..) | Record::Close(..), _) | (_, Some(_)) => {
                return Err(malformed("a file is not whole"));
            }
            (Record::Put(path, node), None) => {
                self.file = node.is_file().then_some((0, node.stamp.size));
                self.size = self.size.saturating_add(node.stamp.size);
                self.count_entry(path, Some(node))?;
            }
            (Record::Describe(path, node), None) => self.count_entry(path, Some(node))?,
            (Record::Remove(path), None) => self.count_entry(path, None)?,
            (Record::End, None) => self.has_ended = true,
        }
        Ok(())
    }

    fn count_entry(&mut self, path: &Path, node: Option<&Node>) -> Result<()> {
        self.path_bytes += path.as_os_str().len();
        if let Some(Kind::Symlink(target)) = node.map(|it| &it.kind) {
            self.path_bytes += target.as_os_str().len();
        }
        self.entries += 1;
        self.size = self.size.saturating_add(ENTRY_SIZE);
        let excess = match self.max_size.filter(|most| self.size > *most) {
            Some(most) => size_text(most),
            None if self.entries > MAX_ENTRIES => format!("{MAX_ENTRIES} paths"),
            None if self.path_bytes > MAX_PATH_BYTES => "256M of names".into(),
            None => return Ok(()),
        };
        let path = crate::text::shown(path);
        Err(Error::new(ErrorKind::TooLarge, format!("they pass the limit of {excess} at {path}")))
    }
}
