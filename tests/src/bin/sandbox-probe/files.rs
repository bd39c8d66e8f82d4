//! Verbs on files.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::fs::{AtFlags, CWD, FlockOperation, Timespec, Timestamps, XattrFlags};

use crate::{Args, Attempt, done, value};

pub fn attempt(verb: &str, args: Args<'_>) -> Attempt {
    match verb {
        "read" => value(fs::read(args.at(0))?),
        "list" => {
            let names = fs::read_dir(args.at(0))?.map(|entry| Ok(entry?.file_name().into_vec()));
            let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
            names.sort();
            value(names.join(&b' '))
        }
        "write" => done(fs::write(args.at(0), args.bytes(1))),
        "append" => done(File::options().append(true).open(args.at(0))?.write_all(args.bytes(1))),
        // This changes nothing, so it is safe on files that the test does not own.
        "open-write" => done(File::options().write(true).open(args.at(0))),
        "open-read" => done(File::open(args.at(0))),
        "truncate" => truncate(args.bytes(0)),
        "copy" => done(fs::copy(args.at(0), args.at(1))),
        "mkdir" => done(fs::create_dir_all(args.at(0))),
        "remove" => done(fs::remove_file(args.at(0))),
        "rmdir" => done(fs::remove_dir(args.at(0))),
        "rename" => done(fs::rename(args.at(0), args.at(1))),
        "link" => done(fs::hard_link(args.at(0), args.at(1))),
        "symlink" => done(symlink(args.at(0), args.at(1))),
        "chmod" => done(fs::set_permissions(args.at(0), Permissions::from_mode(0o751))),
        "chown" => done(std::os::unix::fs::chown(
            args.at(0),
            Some(rustix::process::getuid().as_raw()),
            None,
        )),
        "utimes" => {
            let time = Timespec { tv_sec: 1000, tv_nsec: 0 };
            let times = Timestamps { last_access: time, last_modification: time };
            done(rustix::fs::utimensat(CWD, args.at(0), &times, AtFlags::empty()))
        }
        "setxattr" => {
            done(rustix::fs::setxattr(args.at(0), "user.probe", b"1", XattrFlags::empty()))
        }
        // Returns the path.
        "temporary-file" => {
            let (_, path) = tempfile::NamedTempFile::new()?.keep()?;
            value(path.into_os_string().into_vec())
        }
        "is-read-only" => {
            let flags = rustix::fs::statvfs(args.at(0))?.f_flag;
            value(flags.contains(rustix::fs::StatVfsMountFlags::RDONLY).to_string())
        }
        // Waits for at most a minute.
        "await-unreadable" => {
            for _ in 0..6000 {
                if File::open(args.at(0)).is_err() {
                    return value("");
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            Err(std::io::ErrorKind::TimedOut.into())
        }
        // The lock is held until the process ends, so a test can tell when it has ended.
        "lock" => {
            let file = File::create(args.at(0))?;
            rustix::fs::flock(&file, FlockOperation::LockExclusive)?;
            std::mem::forget(file);
            value("")
        }
        _ => Ok(None),
    }
}

/// Calls `truncate` on the path without opening it, since Landlock treats the two differently.
#[allow(unsafe_code)]
fn truncate(path: &[u8]) -> Attempt {
    let path = std::ffi::CString::new(path)?;
    // SAFETY: `path` ends in a NUL and outlives the call.
    match unsafe { libc::truncate(path.as_ptr(), 0) } {
        0 => value(""),
        _ => Err(std::io::Error::last_os_error()),
    }
}
