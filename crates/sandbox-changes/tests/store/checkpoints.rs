//! Taking checkpoints, going back and forth between them, and pruning them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sandbox_changes::{Access, ErrorKind, Restore};

use crate::{Fixture, data, files_in, forced, listed};

fn store_size(fx: &Fixture) -> u64 {
    files_in(&fx.top.join("store")).iter().map(|it| it.metadata().unwrap().len()).sum()
}

#[test]
fn undo_goes_back_run_by_run_and_can_be_taken_back() {
    let mut fx = Fixture::new();
    fx.write("a", "0");
    let first = fx.run(|fx| fx.write("a", "1"));
    fx.run(|fx| fx.write("a", "2"));
    let left = fx.undo().unwrap().checkpoint;
    assert_eq!(fx.read("a").unwrap(), "1");
    fx.undo().unwrap();
    assert_eq!(fx.read("a").unwrap(), "0");
    assert_eq!(fx.undo().unwrap_err().kind(), ErrorKind::NotFound);

    fx.store.undo(Some(&left), &Restore::default()).unwrap();
    assert_eq!(fx.read("a").unwrap(), "2");
    fx.undo().unwrap();
    assert_eq!(fx.read("a").unwrap(), "1");
    fx.write("later", "mine");
    assert_eq!(listed(&fx.store.diff(Some(&first)).unwrap()), ["modified a", "added later"]);
    let refused = fx.store.undo(Some(&first), &Restore::default()).unwrap_err();
    assert_eq!(refused.conflicts(), [Path::new("later")]);
    fx.store.undo(Some(&first), &forced()).unwrap();
    assert_eq!((fx.read("a").unwrap(), fx.read("later")), ("0".into(), None));
}

#[test]
fn a_later_change_conflicts_and_force_keeps_it_in_a_checkpoint() {
    let mut fx = Fixture::new();
    fx.write("kept/a", "0");
    fx.run(|fx| ["kept/a", "new/b", "other"].iter().for_each(|it| fx.write(it, "run")));
    ["kept/a", "new/mine", "unrelated"].iter().for_each(|it| fx.write(it, "mine"));
    let refused = fx.undo().unwrap_err();
    assert_eq!(refused.conflicts(), ["kept/a", "new/mine"].map(Path::new));
    assert_eq!(fx.read("other").unwrap(), "run");

    let left = fx.store.undo(None, &forced()).unwrap().checkpoint;
    assert!(!fx.path("new").exists() && fx.read("unrelated").is_some());
    fx.store.undo(Some(&left), &Restore::default()).unwrap();
    assert_eq!([fx.read("kept/a").unwrap(), fx.read("new/mine").unwrap()], ["mine"; 2]);
}

#[test]
fn runs_that_overlap_need_force_and_a_dropped_one_does_not() {
    let mut fx = Fixture::new();
    let outer = fx.store.begin("outer").unwrap();
    fx.run(|fx| fx.write("a", "inner"));
    assert!(fx.undo().unwrap_err().to_string().contains("has not ended"));
    fx.store.finish(outer).unwrap();
    assert!(fx.undo().unwrap_err().to_string().contains("overlapped"));
    fx.store.undo(None, &forced()).unwrap();

    drop(fx.store.begin("killed").unwrap());
    fx.write("b", "left");
    assert_eq!(listed(&fx.store.diff(None).unwrap()), ["added b"]);
    fx.undo().unwrap();
    assert_eq!((fx.read("a"), fx.read("b")), (None, None));
}

#[test]
fn a_planted_tag_does_not_take_a_directory_out_of_checkpoints_in_silence() {
    const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55";
    let mut fx = Fixture::new();
    fx.write("src/a", "source");
    fx.run(|fx| fx.write("src/CACHEDIR.TAG", TAG));
    fx.run(|fx| fx.write("src/a", "ruined"));
    fx.undo().unwrap();
    assert_eq!((fx.read("src/a").unwrap(), fx.take_notices()), ("source".into(), String::new()));

    fx.run(|fx| fs::rename(fx.path("src"), fx.path("moved")).unwrap());
    assert_eq!(fx.take_notices(), "checkpoints leave out moved (can be rebuilt)");
    assert_eq!(fx.undo().unwrap().notes, ["left moved alone (can be rebuilt)"]);
    assert_eq!(fx.read("src/a").unwrap(), "source");
}

#[test]
fn a_hidden_file_is_neither_stored_shown_nor_restored() {
    let mut fx = Fixture::new();
    let hides = |path: &Path| path.ends_with("secret");
    fx.store.filter(move |path| if hides(path) { Access::Hidden } else { Access::Write });
    fx.write("secret", "hunter2");
    fx.write("open", "visible");
    fx.run(|fx| ["secret", "new/secret", "open"].iter().for_each(|it| fx.write(it, "hunter3")));
    assert_eq!(listed(&fx.store.diff(None).unwrap()), ["added new", "modified open"]);
    fx.undo().unwrap();
    assert_eq!([fx.read("secret").unwrap(), fx.read("new/secret").unwrap()], ["hunter3"; 2]);
    let stored: Vec<_> =
        files_in(&fx.top.join("store")).iter().flat_map(|it| fs::read(it).unwrap()).collect();
    let holds = |text: &[u8]| stored.windows(text.len()).any(|it| it == text);
    assert!(holds(b"visible") && !holds(b"hunter2"));
}

#[test]
fn a_run_that_outgrows_the_limit_can_be_undone_and_the_next_is_refused() {
    let mut fx = Fixture::new();
    fx.store.max_size(Some(100_000));
    fx.write("a", "0");
    fx.run(|fx| {
        fx.write("a", "1");
        fx.write("data/raw/big", data(1, 200_000));
    });
    let refused = fx.store.begin("next").unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::TooLarge);
    assert!(refused.to_string().contains("data/raw (195.3K)"), "{refused}");
    assert!(store_size(&fx) < 100_000);
    let left = fx.undo().unwrap().checkpoint;
    assert_eq!((fx.read("a").unwrap(), fx.path("data").exists()), ("0".into(), false));

    for seed in 0..12 {
        fx.run(|fx| fx.write("churn", data(seed, 40_000)));
    }
    fx.store.undo(Some(&left), &forced()).unwrap();
    assert_eq!(fs::read(fx.path("data/raw/big")).unwrap(), data(1, 200_000));
}

#[test]
fn contents_are_shared_and_old_checkpoints_are_pruned_by_size_and_age() {
    let mut fx = Fixture::new();
    fx.store.max_size(Some(2 << 20));
    ["one", "same"].iter().for_each(|it| fx.write(it, data(0, 300_000)));
    (0..5).for_each(|_| drop(fx.run(|_| {})));
    assert!(store_size(&fx) < 350_000);

    for seed in 1..30 {
        fx.run(|fx| fx.write("one", data(seed, 200_000 + usize::from(seed % 2) * 100_000)));
    }
    assert!(store_size(&fx) < 5 << 20);
    assert!((2..20).contains(&fx.store.checkpoints().unwrap().len()));
    fx.reopen();
    while fx.undo().is_ok() {}
    assert_ne!(fs::read(fx.path("one")).unwrap(), data(29, 300_000));
    assert_eq!(fx.undo().unwrap_err().kind(), ErrorKind::NotFound);

    fx.store.max_age(Duration::ZERO);
    let latest = fx.run(|fx| fx.write("same", "short"));
    assert_eq!(
        fx.store.checkpoints().unwrap().iter().map(|it| &it.id).collect::<Vec<_>>(),
        [&latest]
    );
    fx.undo().unwrap();
    assert_eq!(fs::read(fx.path("same")).unwrap(), data(0, 300_000));
}

#[cfg(target_os = "linux")]
#[test]
fn a_watched_store_looks_only_at_what_changed_and_sees_writes_through_other_names() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    let (mut fx, asked) = (Fixture::new(), Arc::new(AtomicUsize::new(0)));
    (0..400).for_each(|index| fx.write(&format!("d{}/f{index}", index % 20), "old"));
    let count = asked.clone();
    fx.store.watch().filter(move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        Access::Write
    });
    fx.run(|_| {});
    assert!(asked.swap(0, Ordering::Relaxed) >= 420);
    fx.run(|fx| {
        let elsewhere = fx.top.join("link");
        fs::hard_link(fx.path("d3/f3"), &elsewhere).unwrap();
        fs::write(&elsewhere, "new").unwrap();
        fs::remove_file(elsewhere).unwrap();
    });
    assert_eq!(asked.load(Ordering::Relaxed), 2);
    assert_eq!(listed(&fx.store.diff(None).unwrap()), ["modified d3/f3"]);

    fx.run(|fx| fs::rename(fx.path("d4"), fx.path("d5/moved")).unwrap());
    fx.run(|fx| fx.write("d5/moved/f4", "new"));
    assert_eq!(listed(&fx.store.diff(None).unwrap()), ["modified d5/moved/f4"]);
}
