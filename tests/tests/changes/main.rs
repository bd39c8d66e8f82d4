//! Checkpoints and stages: `diff`, `undo` and `stage`, after real commands on every backend.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "the helpers of tests fail as the tests do")]

mod checkpoints;
mod diff;
mod faults;
mod git;
mod policy;
mod properties;
mod sessions;
mod stages;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandbox_tests::{Fixture, Outcome, User, each_column_where};

/// Runs `test` with an overlay and with a copy, as the least privileged user, for whom modes count.
fn each_kind(mut test: impl FnMut(&Fixture)) {
    each_column_where(
        |column| ["namespaces", "landlock"].contains(&column.name),
        |fx| {
            if fx.user == User::least_privileged() {
                test(fx);
            }
        },
    );
}

/// Runs one of the runner's commands, from words with spaces between them.
fn runner(fx: &Fixture, words: &str) -> Outcome {
    fx.runner(&words.split(' ').collect::<Vec<_>>()).output()
}

/// Returns the changes that `diff --json` lists with these flags, each as "KIND PATH".
#[track_caller]
fn changes(fx: &Fixture, flags: &[&str]) -> Vec<String> {
    let diff = fx.runner(&["diff", "--json"]).args(flags).output().exits(0).json();
    assert_eq!(diff["schema"], "sandbox-changes-v1");
    let text = |it: &serde_json::Value| {
        format!("{} {}", it["kind"].as_str().unwrap(), it["path"].as_str().unwrap())
    };
    diff["changes"].as_array().unwrap().iter().map(text).collect()
}

/// Returns whether any file that the runner keeps for checkpoints and stages holds this text.
fn is_stored(fx: &Fixture, text: &str) -> bool {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rqsF", text, &fx.home(".local/state/sandbox-runner/v1/changes")])
        .status()
        .unwrap()
        .success()
}

/// Describes each path in the workspace: its type, mode, owner and contents.
fn tree(fx: &Fixture) -> BTreeMap<PathBuf, String> {
    fn add(path: &Path, all: &mut BTreeMap<PathBuf, String>) {
        let found = path.symlink_metadata().unwrap();
        let set_mode = |mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        let is_locked =
            !User::Current.is_root() && !found.is_symlink() && found.mode() & 0o500 != 0o500;
        is_locked.then(|| set_mode(found.mode() | 0o500));
        let mut text = format!("{:o} {}:{} ", found.mode(), found.uid(), found.gid());
        if found.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| add(&entry.unwrap().path(), all));
        } else if found.is_symlink() {
            text += &format!("{:?}", path.read_link().unwrap());
        } else if found.is_file() {
            // The tests' large files are holes between their ends.
            let (file, mut ends) = (fs::File::open(path).unwrap(), [vec![0; 4096], vec![0; 4096]]);
            for (end, offset) in ends.iter_mut().zip([0, found.len().saturating_sub(4096)]) {
                file.read_at(end, offset).unwrap();
                end.retain(|byte| *byte != 0);
            }
            let is_sparse = found.blocks() * 512 + (1 << 20) < found.len();
            text += &format!(
                "{} {is_sparse} {:?}",
                found.len(),
                ends.map(|it| it.escape_ascii().to_string())
            );
        }
        is_locked.then(|| set_mode(found.mode()));
        all.insert(path.into(), text);
    }
    let mut all = BTreeMap::new();
    add(fx.workspace("").as_ref(), &mut all);
    all
}

/// Fails with the paths that differ.
#[track_caller]
fn assert_tree(fx: &Fixture, wanted: &BTreeMap<PathBuf, String>, when: &str) {
    let found = tree(fx);
    let paths = found.keys().chain(wanted.keys()).filter(|it| found.get(*it) != wanted.get(*it));
    let lines: Vec<_> =
        paths.map(|it| format!("{it:?}: {:?}, not {:?}", found.get(it), wanted.get(it))).collect();
    assert!(lines.is_empty(), "{when}\n{}", lines.join("\n"));
}
