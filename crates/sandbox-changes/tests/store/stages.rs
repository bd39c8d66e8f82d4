//! Stages as copies. Overlays need a mount, and are tested with the runner.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_changes::internal::apply_stage_merging;
use sandbox_changes::{Access, Error, ErrorKind, Layout, Restore, Restored};

use crate::{Fixture, forced, listed};

fn copy(fx: &mut Fixture, name: &str) -> PathBuf {
    let stage = fx.store.claim_stage(name).unwrap();
    fx.store.fill_stage(&stage).unwrap();
    let Layout::Copy(path) = stage.layout() else { panic!("it is not a copy") };
    path
}

fn apply(fx: &mut Fixture, name: &str, restore: &Restore) -> Result<Restored, Error> {
    fx.store.apply_stage(name, restore)
}

#[test]
fn a_stage_is_forked_applied_in_parts_and_undone() {
    let mut fx = Fixture::new();
    ["a", "b", "gone"].iter().for_each(|it| fx.write(it, "0"));
    let one = copy(&mut fx, "one");
    ["a", "b"].iter().for_each(|it| fs::write(one.join(it), "1").unwrap());
    fx.store.fork_stage("one", "two").unwrap();
    fs::remove_file(one.join("gone")).unwrap();
    assert_eq!(listed(&fx.store.diff_stage("two").unwrap()), ["modified a", "modified b"]);

    let mut part = Restore::default();
    part.paths.push("a".into());
    apply(&mut fx, "one", &part).unwrap();
    assert_eq!([fx.read("a").unwrap(), fx.read("b").unwrap()], ["1", "0"]);
    fs::write(one.join("a"), "2").unwrap();
    apply(&mut fx, "one", &Restore::default()).unwrap();
    assert_eq!((fx.read("a").unwrap(), fx.read("gone")), ("2".into(), None));
    assert_eq!(fx.store.diff_stage("one").unwrap_err().kind(), ErrorKind::NotFound);

    assert_eq!(
        apply(&mut fx, "two", &Restore::default()).unwrap_err().conflicts(),
        [Path::new("a")]
    );
    (0..2).for_each(|_| drop(fx.undo().unwrap()));
    apply(&mut fx, "two", &Restore::default()).unwrap();
    assert_eq!(["a", "b", "gone"].map(|it| fx.read(it).unwrap()), ["1", "1", "0"]);
}

#[test]
fn apply_follows_no_symlink_drops_setuid_and_obeys_the_filter() {
    let mut fx = Fixture::new();
    ["dir/a", "fixed", "secret"].iter().for_each(|it| fx.write(it, "0"));
    fx.store.filter(|path| match path.to_str() {
        Some("secret") => Access::Hidden,
        Some("fixed") => Access::Read,
        _ => Access::Write,
    });
    let stage = copy(&mut fx, "s");
    assert_eq!(fs::read(stage.join("secret")).unwrap(), b"");
    ["dir/new", "fixed", "secret", "tool"]
        .iter()
        .for_each(|it| fs::write(stage.join(it), "1").unwrap());
    fs::set_permissions(stage.join("tool"), fs::Permissions::from_mode(0o6755)).unwrap();
    let outside = fx.top.join("outside");
    fs::rename(fx.path("dir"), &outside).unwrap();
    symlink(&outside, fx.path("dir")).unwrap();

    assert_eq!(
        apply(&mut fx, "s", &Restore::default()).unwrap_err().conflicts(),
        [Path::new("dir")]
    );
    let notes = apply(&mut fx, "s", &forced()).unwrap().notes;
    assert_eq!(
        notes,
        ["left 1 denied path alone", "left fixed alone (not writable under the policy)"]
    );
    assert!(!outside.join("new").exists());
    assert_eq!(["dir/new", "fixed", "secret"].map(|it| fx.read(it).unwrap()), ["1", "0", "0"]);
    assert_eq!(fx.path("tool").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}

#[test]
fn a_config_is_merged_however_the_chosen_path_is_spelled() {
    for chosen in [".git", "./.git", "./.git/config", "."] {
        let mut fx = Fixture::new();
        fx.write(".git/config", "base");
        fx.store.filter(|path| if path.ends_with("config") { Access::Read } else { Access::Write });
        fs::write(copy(&mut fx, "s").join(".git/config"), "staged").unwrap();
        let mut part = Restore::default();
        part.paths.push(chosen.into());
        apply_stage_merging(&mut fx.store, "s", &part, |it| Some([it.base, it.staged].concat()))
            .unwrap();
        assert_eq!(fx.read(".git/config").unwrap(), "basestaged", "{chosen}");
    }
}

#[test]
fn a_stage_has_one_user_and_a_plain_name() {
    let mut fx = Fixture::new();
    let stage = fx.store.claim_stage("s").unwrap();
    assert_eq!(fx.store.claim_stage("s").unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(fx.store.discard_stage("s").unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(apply(&mut fx, "s", &forced()).unwrap_err().kind(), ErrorKind::InUse);
    drop(stage);
    fx.store.discard_stage("s").unwrap();
    assert!(fx.store.stages().unwrap().is_empty());
    for name in ["", "..", "a/b", "-f", ".hidden", "caf\u{e9}", &"x".repeat(65)] {
        assert_eq!(
            fx.store.claim_stage(name).unwrap_err().kind(),
            ErrorKind::InvalidInput,
            "{name}"
        );
    }
}
