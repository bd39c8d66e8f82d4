//! The kernel's `statx` and `linux_dirent64` records, in which a file call returns its result.

use std::ffi::{OsStr, OsString};
use std::time::{Duration, SystemTime};

use super::{FileInfo, FileKind};

/// `bits` is the file type of a mode, shifted as in `d_type`.
pub(super) fn kind_of(bits: u16) -> FileKind {
    match bits {
        4 => FileKind::Directory,
        8 => FileKind::File,
        10 => FileKind::Symlink,
        _ => FileKind::Other,
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// `struct statx` has one layout on every architecture.
pub(super) fn parse_statx(bytes: &[u8]) -> Option<FileInfo> {
    let mode = u16::from_ne_bytes(field(bytes, 28)?);
    let seconds = i64::from_ne_bytes(field(bytes, 112)?);
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let whole = match seconds {
        ..0 => SystemTime::UNIX_EPOCH.checked_sub(whole),
        _ => SystemTime::UNIX_EPOCH.checked_add(whole),
    };
    Some(FileInfo {
        kind: kind_of(mode >> 12),
        size: u64::from_ne_bytes(field(bytes, 40)?),
        mode: u32::from(mode & 0o7777),
        modified: whole?
            .checked_add(Duration::from_nanos(u32::from_ne_bytes(field(bytes, 120)?).into()))?,
    })
}

/// Returns the name and the `d_type` of each `linux_dirent64`. Another command could have written
/// these, so a name that no directory can hold is an error.
pub(super) fn parse_dirents(mut records: &[u8]) -> Option<Vec<(OsString, u8)>> {
    let mut entries = Vec::new();
    while !records.is_empty() {
        let record;
        (record, records) =
            records.split_at_checked(u16::from_ne_bytes(field(records, 16)?).into())?;
        match std::ffi::CStr::from_bytes_until_nul(record.get(19..)?).ok()?.to_bytes() {
            b"." | b".." => {}
            name if name.is_empty() || name.contains(&b'/') => return None,
            name => entries.push((os_str(name)?.into(), record[18])),
        }
    }
    Some(entries)
}

/// The reverse of [`parse_statx`]. `kind` is a `d_type`.
#[cfg(feature = "remote")]
pub(super) fn encode_statx(kind: u8, mode: u32, size: u64, modified_ms: f64) -> [u8; 256] {
    let (mut bytes, seconds) = ([0; 256], (modified_ms / 1000.0).floor());
    let nanoseconds = ((modified_ms - seconds * 1000.0) * 1e6) as u32;
    bytes[28..30].copy_from_slice(&(u16::from(kind) << 12 | (mode & 0o7777) as u16).to_ne_bytes());
    bytes[40..48].copy_from_slice(&size.to_ne_bytes());
    bytes[112..120].copy_from_slice(&(seconds as i64).to_ne_bytes());
    bytes[120..124].copy_from_slice(&nanoseconds.to_ne_bytes());
    bytes
}

/// Returns one record for [`parse_dirents`]. That of a name which is too long does not parse.
#[cfg(feature = "remote")]
pub(super) fn encode_dirent(name: &[u8], kind: u8) -> Vec<u8> {
    let length = u16::try_from(name.len() + 20).unwrap_or(0);
    [&[0; 16][..], &length.to_ne_bytes(), &[kind], name, &[0]].concat()
}

fn os_str(bytes: &[u8]) -> Option<&OsStr> {
    #[cfg(unix)]
    return Some(std::os::unix::ffi::OsStrExt::from_bytes(bytes));
    #[cfg(not(unix))]
    str::from_utf8(bytes).ok().map(OsStr::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &[u8], length: u16) -> Vec<u8> {
        let mut bytes = [&[0; 16][..], &length.to_ne_bytes(), &[8], name].concat();
        bytes.resize(32, 0);
        bytes
    }

    #[test]
    fn a_forged_listing_is_refused() {
        let listing = [record(b"..", 32), record(b"a", 32)].concat();
        assert_eq!(parse_dirents(&listing), Some(vec![("a".into(), 8)]));
        for forged in [record(b"../a", 32), record(b"", 32), record(b"a", 0), record(b"a", 33)] {
            assert_eq!(parse_dirents(&forged), None);
        }
    }
}
