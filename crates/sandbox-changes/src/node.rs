//! What is recorded of one directory entry.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use serde::Serialize;

use crate::codec::{Reader, Writer};
use crate::content::Id;

pub(crate) const SECOND: i64 = 1_000_000_000;

/// The kernel stamps files with a clock that lags by up to this much.
const CLOCK_TICK: i64 = SECOND / 50;

/// Nanoseconds since the epoch.
pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as i64)
}

/// Why a checkpoint leaves a path out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omission {
    /// The caller's filter excludes it.
    Excluded,
    /// It is `node_modules`, a virtual environment, or a directory with a `CACHEDIR.TAG`.
    Rebuildable,
    /// It belongs to another user, who does not let this one read it.
    Unreadable,
    /// It lies more than 4,096 directories deep, or its path is longer than 16 KiB.
    TooDeep,
}

impl Omission {
    /// The word that it serializes as.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Excluded => "excluded",
            Self::Rebuildable => "rebuildable",
            Self::Unreadable => "unreadable",
            Self::TooDeep => "too_deep",
        }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Excluded => "excluded",
            Self::Rebuildable => "can be rebuilt",
            Self::Unreadable => "cannot be read",
            Self::TooDeep => "too deep",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A file has no hash until it has been read.
    File(Option<Id>),
    /// In a snapshot, a directory has the hash of its listing.
    Directory(Option<Id>),
    Symlink(PathBuf),
    Fifo,
    /// A socket or a device, which can be removed but not made again.
    Special,
    /// The device by which overlayfs marks a deletion.
    Whiteout,
    Hidden,
    Omitted(Omission),
}

/// What `lstat` says that changes with a file's contents. No command can set `changed` back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub stamp: Stamp,
    /// The bytes of data in it or beneath it, without holes.
    pub weight: u64,
    /// Whether any later change is sure to change the stamp. Git calls a file without that "racy".
    pub has_reliable_stamp: bool,
    pub has_hard_links: bool,
    /// Whether it, or something beneath it, is [`Kind::Omitted`].
    pub has_omissions: bool,
}

impl Node {
    /// A symlink's target is left empty. `began` is a time from before the `lstat`.
    #[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
    pub(crate) fn of(stat: &Stat, began: i64) -> Self {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File(None),
            FileType::Directory => Kind::Directory(None),
            FileType::Symlink => Kind::Symlink(PathBuf::new()),
            FileType::Fifo => Kind::Fifo,
            FileType::CharacterDevice if stat.st_rdev == 0 => Kind::Whiteout,
            _ => Kind::Special,
        };
        let time = |seconds: i64, rest: i64| seconds.saturating_mul(SECOND).saturating_add(rest);
        let stamp = Stamp {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        };
        let is_file = kind == Kind::File(None);
        Self {
            kind,
            mode: stat.st_mode as u32 & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
            stamp,
            weight: if is_file { stamp.size.min(stat.st_blocks as u64 * 512) } else { 0 },
            has_reliable_stamp: stamp.is_reliable_at(began),
            has_hard_links: is_file && stat.st_nlink > 1,
            has_omissions: false,
        }
    }

    /// A node of which only the kind is known.
    pub(crate) fn bare(kind: Kind) -> Self {
        Self {
            has_omissions: matches!(kind, Kind::Omitted(_)),
            kind,
            mode: 0,
            owner: (0, 0),
            stamp: Stamp::default(),
            weight: 0,
            has_reliable_stamp: false,
            has_hard_links: false,
        }
    }

    pub(crate) fn is_dir(&self) -> bool {
        matches!(self.kind, Kind::Directory(_))
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_))
    }

    pub(crate) fn is_left_out(&self) -> bool {
        matches!(self.kind, Kind::Hidden | Kind::Omitted(_))
    }

    pub(crate) fn content(&self) -> Option<Id> {
        if let Kind::File(id) = self.kind { id } else { None }
    }

    pub(crate) fn listing(&self) -> Option<Id> {
        if let Kind::Directory(id) = self.kind { id } else { None }
    }

    /// Returns whether this earlier node still describes the file that `current` was taken from.
    pub(crate) fn still_describes(&self, current: &Self) -> bool {
        self.has_reliable_stamp
            && current.has_reliable_stamp
            && (self.stamp, self.mode) == (current.stamp, current.mode)
    }

    /// Returns whether both have the same type, mode and contents. A directory's entries do not count,
    /// and an unread file is the same only as itself.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File(Some(one)), Kind::File(Some(two))) => one == two && self.mode == other.mode,
            (Kind::File(_), Kind::File(_)) => self.stamp == other.stamp && self.mode == other.mode,
            (Kind::Directory(_), Kind::Directory(_)) | (Kind::Fifo, Kind::Fifo) => {
                self.mode == other.mode
            }
            (one, two) => one == two,
        }
    }

    pub(crate) fn encode(&self, writer: &mut Writer) {
        match &self.kind {
            Kind::File(id) => writer.byte(b'f').id(*id),
            Kind::Directory(id) => writer.byte(b'd').id(*id),
            Kind::Symlink(target) => writer.byte(b'l').path(target),
            Kind::Fifo => writer.byte(b'p'),
            Kind::Special | Kind::Whiteout => writer.byte(b's'),
            Kind::Hidden => writer.byte(b'H'),
            Kind::Omitted(Omission::Excluded) => writer.byte(b'X'),
            Kind::Omitted(Omission::Rebuildable) => writer.byte(b'R'),
            Kind::Omitted(Omission::Unreadable) => writer.byte(b'U'),
            Kind::Omitted(Omission::TooDeep) => writer.byte(b'D'),
        };
        let flags = [self.has_reliable_stamp, self.has_hard_links, self.has_omissions];
        let Stamp { inode, size, modified, changed } = self.stamp;
        writer.byte(flags.iter().rev().fold(0, |all, flag| all << 1 | u8::from(*flag)));
        writer.u32(self.mode).u32(self.owner.0).u32(self.owner.1);
        writer.u64(inode).u64(size).i64(modified).i64(changed).u64(self.weight);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let kind = match reader.byte()? {
            b'f' => Kind::File(reader.id()?),
            b'd' => Kind::Directory(reader.id()?),
            b'l' => Kind::Symlink(reader.os_str()?.into()),
            b'p' => Kind::Fifo,
            b's' => Kind::Special,
            b'H' => Kind::Hidden,
            b'X' => Kind::Omitted(Omission::Excluded),
            b'R' => Kind::Omitted(Omission::Rebuildable),
            b'U' => Kind::Omitted(Omission::Unreadable),
            b'D' => Kind::Omitted(Omission::TooDeep),
            _ => return None,
        };
        let flags = reader.byte()?;
        Some(Self {
            kind,
            mode: reader.u32()?,
            owner: (reader.u32()?, reader.u32()?),
            stamp: Stamp {
                inode: reader.u64()?,
                size: reader.u64()?,
                modified: reader.i64()?,
                changed: reader.i64()?,
            },
            weight: reader.u64()?,
            has_reliable_stamp: flags & 1 != 0,
            has_hard_links: flags & 2 != 0,
            has_omissions: flags & 4 != 0,
        })
    }

    pub(crate) fn encode_optional(node: Option<&Self>, writer: &mut Writer) {
        writer.byte(node.is_some().into());
        node.iter().for_each(|node| node.encode(writer));
    }

    pub(crate) fn decode_optional(reader: &mut Reader<'_>) -> Option<Option<Self>> {
        if reader.byte()? == 0 { Some(None) } else { Self::decode(reader).map(Some) }
    }
}

impl Stamp {
    /// Returns whether a change from `time` on would give another ctime. Some filesystems count in
    /// steps of two seconds.
    pub(crate) fn is_reliable_at(self, time: i64) -> bool {
        let step = if self.changed % SECOND == 0 { 2 * SECOND } else { 0 };
        self.changed < time - CLOCK_TICK - step
    }
}

pub(crate) fn are_same(one: &Option<Node>, other: &Option<Node>) -> bool {
    one.as_ref().zip(other.as_ref()).map_or(one == other, |(one, other)| one.is_same(other))
}

pub(crate) fn is_dir(node: &Option<Node>) -> bool {
    node.as_ref().is_some_and(Node::is_dir)
}

/// Returns the keys of `map` that are beneath `path`, with their values.
pub(crate) fn beneath<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    path: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    use std::ops::Bound::{Excluded, Unbounded};
    map.range::<Path, _>((Excluded(path), Unbounded)).take_while(move |it| it.0.starts_with(path))
}
