#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-changes/src/codec.rs"]
mod codec;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-changes/src/content.rs"]
mod content;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-changes/src/git.rs"]
mod git;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/git/index.rs"]
mod index;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for file in index::files(bytes, |_| true).iter().flat_map(|it| it.values()) {
        assert!([20, 32].contains(&file.object_id().len()));
    }
    for hash_size in [20, 32] {
        let found = index::gitlinks(bytes, hash_size, |_| Some(bytes.into())).unwrap_or_default();
        assert!(found.paths.iter().all(|it| !it.as_os_str().as_encoded_bytes().contains(&0)));
    }
    // `git status` refreshes the times with which an entry starts, and that is no change.
    if let Some(digest) = git::index_digest(bytes).filter(|_| bytes[8..12] != [0; 4]) {
        let refreshed = [&bytes[..12], &[7; 16], &bytes[28..]].concat();
        assert!(git::index_digest(&refreshed) == Some(digest));
    }
});
