//! The parser of `/proc/PID/mountinfo`.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// One line of the table. The fields have the names of proc_pid_mountinfo(5).
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MountInfo<'a> {
    pub id: u64,
    /// The directory of the filesystem that is the root of this mount.
    pub root: Cow<'a, Path>,
    pub mount_point: Cow<'a, Path>,
    pub filesystem_type: &'a [u8],
    super_options: &'a [u8],
}

impl MountInfo<'_> {
    pub fn has_super_option(&self, option: &str) -> bool {
        self.super_options.split(|byte| *byte == b',').any(|it| it == option.as_bytes())
    }
}

/// Returns the mount table of the calling thread, or an empty one if `/proc` is not mounted.
pub(crate) fn read_own() -> Vec<u8> {
    File::open("/proc/thread-self/mountinfo").and_then(|file| read(&file)).unwrap_or_default()
}

/// Reads an open table from its start, which also clears its `POLLPRI` event.
pub(crate) fn read(mut file: &File) -> io::Result<Vec<u8>> {
    let mut table = Vec::with_capacity(8192);
    file.rewind()?;
    // `take` keeps `read_to_end` from asking for a size, which this file does not have.
    file.take(u64::MAX).read_to_end(&mut table)?;
    Ok(table)
}

/// Returns the mounts in the kernel's order, in which a mount follows any that it hides.
pub(crate) fn parse(table: &[u8]) -> impl DoubleEndedIterator<Item = MountInfo<'_>> {
    table.split(|byte| *byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<MountInfo<'_>> {
    let mut fields = line.split(|byte| *byte == b' ');
    let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let (root, mount_point) = (unescape(fields.nth(2)?)?, unescape(fields.next()?)?);
    // A hyphen ends the optional fields.
    fields.find(|field| *field == b"-")?;
    let (filesystem_type, super_options) = (fields.next()?, fields.nth(1)?);
    Some(MountInfo { id, root, mount_point, filesystem_type, super_options })
}

/// The kernel writes whitespace and backslashes as octal escapes.
fn unescape(field: &[u8]) -> Option<Cow<'_, Path>> {
    if !field.contains(&b'\\') {
        return Some(Path::new(OsStr::from_bytes(field)).into());
    }
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next()?.to_vec();
    for part in parts {
        let (octal, rest) = part.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?);
        path.extend_from_slice(rest);
    }
    Some(Cow::Owned(OsString::from_vec(path).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_optional_fields_and_an_empty_source() {
        let table =
            b"36 35 98:0 /a\\134040 /m\\040n\\012\xff rw master:1 shared:2 - cgroup  rw,cpu\n";
        let mounts: Vec<_> = parse(table).collect();
        let [mount] = &mounts[..] else { panic!("{mounts:?}") };
        assert_eq!((mount.id, &*mount.root), (36, Path::new("/a\\040")));
        assert_eq!(mount.mount_point.as_os_str().as_bytes(), b"/m n\n\xff");
        assert_eq!(mount.filesystem_type, b"cgroup");
        assert!(mount.has_super_option("cpu") && !mount.has_super_option("cpuset"));
        let up_to_the_options = table.len() - "rw,cpu\n".len();
        (0..up_to_the_options).for_each(|length| assert_eq!(parse(&table[..length]).next(), None));
    }
}
