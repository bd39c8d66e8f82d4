#![no_main]

use std::path::Path;

use sandbox_policy::Places;
use sandbox_policy::internal::{GlobMatch, GlobSet, deny_rules};

// The first line is a path, and each of the others a pattern.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let Some(path) = lines.next().map(Path::new).filter(|it| it.is_relative()) else { return };
    let Some(name) = path.file_name() else { return };
    let rules = lines.flat_map(|it| deny_rules(&Places::new("/w"), it.as_ref()));
    let globs: Vec<_> = rules.filter_map(|it| it.glob).collect();

    // The walk's shortcuts must miss nothing that a glob matches by itself.
    let set = GlobSet::new(globs.iter().collect());
    match globs.iter().position(|it| it.matches(path)) {
        Some(first) => {
            assert_eq!(set.find(path), Some(GlobMatch::Exact(first)));
            assert!(set.may_end_in(name));
            assert!(
                globs[first].max_depth().is_none_or(|most| path
                    .iter()
                    .filter(|it| *it != ".")
                    .count()
                    <= most)
            );
        }
        None => assert!(!matches!(set.find(path), Some(GlobMatch::Exact(_)))),
    }
});
