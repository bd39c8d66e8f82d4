#![no_main]

use sandbox_env::snapshot::{Shell, Snapshot};
use sandbox_policy::Env;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let policy = Env::default();
    let captured =
        [Shell::Bash, Shell::Zsh, Shell::Sh].map(|it| Snapshot::from_capture(it, bytes, &policy));
    for snapshot in captured.into_iter().chain([Snapshot::from_bytes(bytes)]).flatten() {
        assert_eq!(Snapshot::from_bytes(&snapshot.to_bytes()).as_ref(), Ok(&snapshot));
        let args = snapshot.replay_args("/file", "script", &policy);
        assert!(args.iter().all(|arg| !arg.as_encoded_bytes().contains(&0)));
    }
});
