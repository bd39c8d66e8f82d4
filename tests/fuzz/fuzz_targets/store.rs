#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-changes/src/codec.rs"]
mod codec;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-changes/src/content.rs"]
mod content;
#[path = "support/scratch.rs"]
mod scratch;

use std::collections::BTreeMap;
use std::fs;

use sandbox_changes::{Diff, Error, Restore};
use scratch::Scratch;

/// Builds a store's files with the right hashes and checksums, which no fuzzer could guess.
///
/// The input is a list of parts with `\n--\n` between them, and a part's first byte says what it is.
/// In a part, `#` and a digit stand for the hash of the object with that number.
fn files(input: &[u8]) -> BTreeMap<&'static str, Vec<u8>> {
    let mut files = BTreeMap::from([("checkpoints/index", vec![0; 16])]);
    let (mut hashes, mut pack) = (Vec::new(), Vec::new());
    for part in split(input, b"\n--\n") {
        let Some((kind, part)) = part.split_first() else { continue };
        let part = hashes.iter().zip(b'0'..=b'9').fold(part.to_vec(), |part, (hash, digit)| {
            split(&part, &[b'#', digit]).join(<[u8; 32]>::as_slice(hash))
        });
        let (hash, framed) = (content::Id::of(&part).0, codec::Writer(part.clone()).framed());
        let (name, bytes) = match kind {
            b'o' => {
                let location =
                    [pack.len(), part.len()].map(|it| (it as u64).to_le_bytes()).concat();
                hashes.push(hash);
                pack.extend(part);
                ("checkpoints/index", [&hash[..], &location].concat())
            }
            b'I' => ("checkpoints/index", part),
            b'l' => ("checkpoints/log", framed),
            b'L' => ("checkpoints/log", part),
            b'j' => ("checkpoints/journal", framed),
            b's' => ("stages/try/stage", framed),
            b'b' => ("stages/try/upper.base", framed),
            b'u' => ("workspace.unlocked", framed),
            b'm' => ("sent", framed),
            _ => continue,
        };
        files.entry(name).or_default().extend(bytes);
    }
    files.insert("checkpoints/pack-0", pack);
    files.insert("stages/try/upper/a", b"staged\n".into());
    files
}

fn split<'a>(mut bytes: &'a [u8], separator: &[u8]) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    while let Some(at) = bytes.windows(separator.len()).position(|it| it == separator) {
        parts.push(&bytes[..at]);
        bytes = &bytes[at + separator.len()..];
    }
    parts.push(bytes);
    parts
}

fn show(diff: Result<Diff, Error>) {
    let sink = &mut std::io::sink();
    drop(diff.map(|it| (it.write_patch(sink), it.write_stat(sink), it.changed().total())));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let scratch = Scratch::new();
    for (name, bytes) in files(input) {
        let path = scratch.path("store").join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    let mut store = scratch.store();
    // The first call rolls the journal back.
    drop(store.checkpoints());
    drop(store.stages());
    show(store.diff(None));
    show(store.diff_stage("try"));

    let mut restore = Restore::default();
    restore.force = true;
    for call in 0..3 {
        let before = scratch.workspace();
        let result = match call {
            0 => store.undo(None, &restore),
            1 => store.undo(Some("1"), &restore),
            _ => store.apply_stage("try", &restore),
        };
        if let Err(error) = result {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            let is_admitted = scratch.path("store/checkpoints/journal").exists()
                || error.to_string().contains("could not be rolled back");
            assert!(is_admitted || scratch.workspace() == before, "a part was done: {error}");
        }
    }
    drop(store.checkpoint(""));
    let mut original = sandbox_changes::internal::Original::new(&store, None, None).unwrap();
    original.filter(scratch::access);
    drop(original.scan());
    scratch.assert_untouched(&["outside"]);
});
