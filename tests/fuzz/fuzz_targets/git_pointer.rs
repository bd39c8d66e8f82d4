#![no_main]

#[path = "support/resolve/mod.rs"]
mod resolve;

use resolve::fields;
use resolve::git::control::pointer_target;
use resolve::git::{path_of, settings};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // A `.git` file has the first prefix, and `commondir` and `gitdir` have none.
    for prefix in ["gitdir: ", ""] {
        let Some(target) = pointer_target(text, prefix) else { continue };
        let target = target.as_os_str().as_encoded_bytes();
        // Git drops the line endings at the end, and then reads a C string.
        let rest = text.strip_prefix(prefix.as_bytes()).unwrap().strip_prefix(target).unwrap();
        assert!(!target.contains(&0));
        if rest.first() != Some(&0) {
            assert!(rest.iter().chain(b"\n").all(|it| b"\r\n".contains(it)));
            assert!(target.last().is_some_and(|it| !b"\r\n".contains(it)));
        }

        // The state directory keeps such paths.
        let mut writer = fields::Writer::new("v1");
        writer.put("tag", path_of(target), target);
        let record = writer.finish();
        assert_eq!(fields::read("v1", &record).unwrap(), [("tag", path_of(target), target)]);
        assert_eq!(fields::read("v1", &record[..text.len() % (record.len() - 1)]), None);
    }
    for (.., value) in fields::read("v1", text).unwrap_or_default() {
        let Some(stamp) = fields::parse_stamp(value) else { continue };
        assert_eq!(fields::parse_stamp(fields::stamp_text(&stamp).as_bytes()), Some(stamp));
    }

    // A setting points to a file too: a remote's path, or the program of a command line.
    assert!(settings::local_path(text).is_none_or(|path| text.ends_with(path)));
    assert!(settings::program(text).is_none_or(|it| !it.is_empty() && !it.contains(&b' ')));
});
