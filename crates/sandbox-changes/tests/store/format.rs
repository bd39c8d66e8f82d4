//! A store of version 1, which every later release must read.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use sandbox_changes::internal::stage_notes;
use sandbox_changes::{ErrorKind, Store};

use crate::{Fixture, files_in, forced, listed};

#[test]
fn version_1_keeps_loading() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    let mut fx = Fixture::with(|store| {
        for file in files_in(&fixture) {
            let copy = store.join(file.strip_prefix(&fixture).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
    });
    fx.store.max_age(Duration::MAX);
    let labels: Vec<_> = fx.store.checkpoints().unwrap().into_iter().map(|it| it.label).collect();
    assert_eq!(labels, ["a run", "undo of 1"]);

    fx.write("a", "old\n");
    fx.store.undo(Some("2"), &forced()).unwrap();
    assert_eq!(fx.read("a").unwrap(), "new\n");
    fx.store.undo(Some("1"), &forced()).unwrap();
    assert_eq!(fx.read("a").unwrap(), "old\n");
    assert_eq!(fs::read_link(fx.path("dir/link")).unwrap(), Path::new("../a"));
    let tool = fx.path("dir/tool").metadata().unwrap();
    assert_eq!((tool.len(), tool.permissions().mode() & 0o777), (300_000, 0o755));

    assert_eq!(stage_notes(&mut fx.store, "try").unwrap(), [b"a note"]);
    let diff = fx.store.diff_stage("try").unwrap();
    assert!(
        listed(&diff).contains(&"modified a".into()) && !diff.conflicts().contains(&"a".into())
    );
}

#[test]
fn another_version_is_refused() {
    let fx = Fixture::new();
    fs::write(fx.top.join("store/format"), "sandbox-changes-store-v2\n").unwrap();
    let error = Store::open(fx.top.join("store"), fx.path("")).unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("upgrade"));
}
