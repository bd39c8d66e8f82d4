#![no_main]

#[path = "support/scratch.rs"]
mod scratch;

use std::fs;

use sandbox_changes::Restore;
use sandbox_changes::internal::{Mirror, Original};
use sandbox_fs::Dir;
use scratch::Scratch;

/// A sparse file of any size takes only a few bytes of input.
const MAX_SIZE: u64 = 1 << 20;
const SETUID_FILE: [u32; 2] = [0o104000, 0o102000];

// One batch from a hostile peer, taken as a listing, as the mirror's changes and as the original's.
libfuzzer_sys::fuzz_target!(|batch: &[u8]| {
    let scratch = Scratch::new();
    let (mut store, before) = (scratch.store(), scratch.workspace());
    let send = |listing: &[u8]| {
        let mut original = Original::new(&store, None, Some(MAX_SIZE)).unwrap();
        original.filter(scratch::access);
        original.add_listing(listing).ok()?;
        original.scan().unwrap();
        original.send(&store, &mut |_| Ok(())).unwrap();
        Some(original)
    };
    send(batch);

    let mut original = send(b"e").unwrap();
    let mut incoming = original.incoming().unwrap();
    if !incoming.add(batch).is_ok_and(|is_whole| is_whole) {
        return;
    }
    let stage = store.claim_stage("try").unwrap();
    let unpacked = original.unpack(&mut store, &stage, incoming);
    drop(stage);
    assert!(scratch.workspace() == before, "only an apply may change the workspace");
    if unpacked.is_ok() && store.apply_stage("try", &Restore::default()).is_ok() {
        scratch.assert_untouched(&["outside", "workspace/.env", "workspace/fixed"]);
        let applied = scratch.workspace();
        for (mode, _) in applied.values() {
            assert!(SETUID_FILE.iter().all(|it| mode & (it | 0o170000) != *it));
        }
        if applied != before {
            store.undo(None, &Restore::default()).unwrap();
        }
    }
    // `undo` keeps git's objects.
    let mut after = scratch.workspace();
    after.retain(|path, _| !path.iter().any(|it| it.eq_ignore_ascii_case(".git")));
    assert_eq!(after, before);

    fs::create_dir(scratch.path("mirror")).unwrap();
    let directory = Dir::open(scratch.path("mirror")).unwrap();
    let mut mirror = Mirror::open(directory, "copy".as_ref()).unwrap().unwrap();
    drop(mirror.receive(batch).and_then(|()| mirror.list(&mut |_| Ok(()))));
    scratch.assert_untouched(&["outside"]);
});
