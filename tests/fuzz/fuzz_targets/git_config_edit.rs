#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/workspace/git_config/document.rs"]
mod document;
#[path = "support/resolve/mod.rs"]
mod resolve;

use document::Document;

// The input is the host's config, a NUL, and the settings to merge into it.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == 0).map(Document::parse);
    let (Some(Ok(host)), Some(Ok(new))) = (parts.next(), parts.next()) else { return };
    let mut changes = new.settings();
    for (key, values) in &mut changes {
        assert!(!key.to_string().contains(char::is_control));
        // A key with no value stands for one that is removed.
        values.retain(Option::is_some);
    }
    changes.retain(|key, _| !key.section.is_empty());

    let mut expected = host.settings();
    expected.extend(changes.clone());
    expected.retain(|_, values| !values.is_empty());
    let edited = host.edited(&changes);
    let found = Document::parse(&edited).map(|it| it.settings()).ok();
    assert_eq!(found, Some(expected), "{}", edited.escape_ascii());
});
