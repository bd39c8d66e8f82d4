//! No call leaves the tree through a symlink, or fails for what a command left in it.

#![cfg(unix)]

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use sandbox_fs::{Dir, FileType, Permissions};

/// A tree, and beside it a directory with one file that must never change.
struct Fixture {
    tree: Dir,
    outside: PathBuf,
    _top: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let top = tempfile::tempdir().expect("a directory");
        let root = Dir::open(top.path().canonicalize().expect("a path")).expect("a handle");
        let outside = root.create_dir("outside", 0o700).expect("a directory");
        outside.replace("file", &b"kept"[..], Permissions::Exact(0o400)).expect("a file");
        outside.set_mode(0o500).expect("a mode");
        let tree = root.create_dir("tree", 0o700).expect("a directory");
        Self { tree, outside: outside.path().into(), _top: top }
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let mode = |path: &PathBuf| path.metadata().expect("it exists").mode() & 0o7777;
        let file = self.outside.join("file");
        assert_eq!((mode(&self.outside), mode(&file)), (0o500, 0o400));
        assert_eq!(fs::read(file).expect("it exists"), b"kept");
        assert_eq!(fs::read_dir(&self.outside).expect("it exists").count(), 1);
        fs::set_permissions(&self.outside, PermissionsExt::from_mode(0o700)).expect("a mode");
    }
}

#[test]
fn no_call_follows_a_symlink() {
    let fx = Fixture::new();
    fx.tree.symlink(&fx.outside, "dir").unwrap();
    fx.tree.symlink(fx.outside.join("file"), "file").unwrap();
    let through = fx.tree.path().join("dir");
    assert!(Dir::open_trusted(&through).is_ok() && Dir::open(&through).is_err());
    assert!(fx.tree.child("dir").is_err() && fx.tree.unlocked_child("dir").is_err());
    assert!(fx.tree.open_beneath("dir").is_err() && fx.tree.create_dirs("dir/new", 0o700).is_err());
    assert!(fx.tree.remove_tree("dir").is_err() && fx.tree.read("file", 99).is_err());
    assert!(fx.tree.create_file("file", Permissions::Exact(0o777)).is_err());
    assert_eq!(fx.tree.metadata("file").unwrap().file_type, FileType::Symlink);
    fx.tree.replace("file", &b"new"[..], Permissions::Exact(0o777)).unwrap();
    assert_eq!(fx.tree.read("file", 3).unwrap(), b"new");
}

#[test]
fn a_name_is_one_component() {
    let fx = Fixture::new();
    for name in ["..", ".", "", "../outside", "/"] {
        assert_eq!(fx.tree.child(name).unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
    }
    assert!(
        fx.tree.open_beneath("../outside").is_err() && fx.tree.read("../outside/file", 9).is_err()
    );
}

#[test]
fn reading_is_bounded_and_does_not_wait_for_a_fifo() {
    let fx = Fixture::new();
    fx.tree.replace("big", &[0; 11][..], Permissions::LessUmask(0o666)).unwrap();
    assert_eq!(fx.tree.read("big", 10).unwrap_err().kind(), ErrorKind::FileTooLarge);
    let made = std::process::Command::new("mkfifo").arg(fx.tree.path().join("fifo")).status();
    assert!(made.unwrap().success());
    assert_eq!(fx.tree.read("fifo", 10).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_deep_locked_tree_is_removed() {
    let fx = Fixture::new();
    let mut dir = fx.tree.create_dir("top", 0o700).unwrap();
    for _ in 0..3000 {
        let child = dir.create_dir("d", 0o700).unwrap();
        dir.symlink(&fx.outside, "link").unwrap();
        dir.set_mode(0).unwrap();
        dir = child;
    }
    fx.tree.remove_tree("top").unwrap();
    assert_eq!(fx.tree.entries().unwrap(), []);
}

#[test]
fn unlocking_changes_only_the_directory_that_was_opened() {
    let fx = Fixture::new();
    fx.tree.create_dir("a", 0o200).unwrap();
    fx.tree.symlink(&fx.outside, "b").unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for (from, to) in [("a", "spare"), ("b", "a"), ("spare", "b")] {
                    fx.tree.rename(from, &fx.tree, to).expect("a rename");
                }
            }
        });
        let unlocked = std::iter::repeat_with(|| fx.tree.unlocked_child("a")).flatten();
        let modes: Vec<_> = (unlocked.take(2000))
            .map(|dir| (dir.own_metadata().map(|it| it.mode).ok(), dir.set_mode(0o200).is_ok()))
            .collect();
        done.store(true, Ordering::Relaxed);
        assert!(modes.iter().all(|it| *it == (Some(0o700), true)));
    });
}

#[test]
fn one_holder_has_the_lock() {
    let fx = Fixture::new();
    let held = fx.tree.try_lock().unwrap();
    assert!(held.is_some() && fx.tree.try_lock().unwrap().is_none());
}
