//! The cache key, and cancelling a capture.

use std::collections::BTreeSet;

use sandbox_kit::policy::NetworkMode;
use sandbox_kit::snapshot::SnapshotErrorKind;
use sandbox_kit::{CancellationToken, Command, Policy};
use sandbox_tests::{Fixture, eventually};

use crate::{block_on, library};

#[test]
fn the_key_is_stable_and_changes_with_all_that_shapes_a_snapshot() {
    let fx = Fixture::auto();
    let (bash, directory) = (|| library(&fx, "bash"), fx.mkdir("directory"));
    let key = |command: &Command| command.snapshot_key("local").unwrap();
    let with_variable = |name: &str| {
        bash().parent_env(fx.env.iter().cloned().chain([(name.into(), "C".into())])).clone()
    };
    assert_eq!(key(&bash()), key(&with_variable("NOT_PASSED")));

    let layer = |text: &str| bash().policy(Policy::from_toml(text).unwrap()).clone();
    let mut keys = vec![
        key(&bash()),
        bash().snapshot_key("remote").unwrap(),
        key(&library(&fx, "sh")),
        key(bash().backend("host")),
        key(bash().read(fx.outside(""))),
        key(bash().current_dir(&directory)),
        key(bash().workspace(&directory)),
        key(bash().network(NetworkMode::Open)),
        key(&layer("filesystem.workspace_roots = ['directory']")),
        key(&layer("network.allow = ['localhost:1']")),
        key(&layer("env.set.A = '1'")),
        key(&layer("env.set.A = '2'")),
        key(&with_variable("LANG")),
    ];
    for (file, text) in [(".bashrc", "a=1"), (".bashrc", "a=2"), (".bashrc.d/more", "a=3")] {
        fx.write(fx.home(file), text);
        keys.push(key(&bash()));
    }
    assert_eq!(keys.iter().collect::<BTreeSet<_>>().len(), keys.len(), "{keys:#?}");
}

#[test]
fn the_library_caches_and_replays() {
    let fx = Fixture::auto();
    fx.write(fx.home(".bashrc"), "alias hi='echo hello'");
    let bash = library(&fx, "bash");
    let file = block_on(bash.cached_snapshot_async(fx.outside("cache"), "")).unwrap();
    assert_eq!(bash.cached_snapshot(fx.outside("cache"), "").unwrap(), file);
    assert_eq!(bash.replay(file, "hi").unwrap().output().unwrap().stdout, b"hello\n");
}

/// A shell whose start-up file hangs, with a child in the background that holds a lock.
fn hanging(fx: &Fixture) -> Command {
    fx.write(fx.home(".bashrc"), "echo hunter2; flock lock sh -c 'touch began; sleep 100' & wait");
    library(fx, "bash")
}

async fn until_it_began(fx: &Fixture) {
    let began = fx.workspace("began");
    let wait = move || eventually("the start-up file runs", || std::fs::exists(&began).unwrap());
    tokio::task::spawn_blocking(wait).await.unwrap();
}

fn assert_nothing_is_left(fx: &Fixture) {
    eventually("the tree is gone", || !fx.is_locked("lock"));
    assert!(!fx.exists(fx.outside("state")));
}

#[test]
fn dropping_the_future_ends_the_whole_tree() {
    let fx = Fixture::auto();
    let bash = hanging(&fx);
    block_on(async {
        tokio::select! {
            result = bash.snapshot_async(fx.outside("state")) => panic!("it ended: {result:?}"),
            () = until_it_began(&fx) => {}
        }
    });
    assert_nothing_is_left(&fx);
}

#[test]
fn the_caller_can_cancel() {
    let (fx, token) = (Fixture::auto(), CancellationToken::new());
    let bash = hanging(&fx).cancel_on(token.clone()).clone();
    let cancel = async {
        until_it_began(&fx).await;
        token.cancel();
    };
    let (result, ()) =
        block_on(async { tokio::join!(bash.snapshot_async(fx.outside("state")), cancel) });
    let error = result.unwrap_err();
    assert_eq!(error.kind(), SnapshotErrorKind::Cancelled);
    assert!(!format!("{error} {error:?}").contains("hunter2"));
    assert_nothing_is_left(&fx);
}
