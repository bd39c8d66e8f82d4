#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/run/session/shell/state.rs"]
mod state;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/run/session/shell/syntax.rs"]
mod syntax;

use std::collections::BTreeMap;
use std::ffi::OsString;

use sandbox_env::snapshot::Shell;
use state::State;

type Variables = BTreeMap<OsString, OsString>;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let commands: Vec<_> = syntax::commands(bytes).collect();
    assert!(bytes.starts_with(&commands.concat()));
    let mut quoted = b"a=".to_vec();
    syntax::push_quoted(&mut quoted, bytes);
    quoted.push(b'\n');
    assert!(syntax::commands(&quoted).eq([&quoted[..]]), "quoted text must stay one command");

    let scripts = bytes.split(|byte| *byte == 0);
    let definitions: Vec<_> = scripts.flat_map(syntax::function_definitions).collect();
    assert!(definitions.iter().all(|(name, text)| text.starts_with(name) && text.ends_with(b"}")));
    let definitions: state::Entries =
        definitions.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
    let session = Variables::from([("HOME".into(), "/home/me".into())]);
    for shell in [Shell::Bash, Shell::Zsh, Shell::Sh] {
        let Some(state) = State::parse(shell, bytes, &session, definitions.clone()) else { return };
        let mut merged = state.clone();
        merged.merge(Some(&state), state.clone());
        assert!(merged == state, "a call that changes nothing must change nothing");
        let mut script = state.restore_options(shell);
        state.restore(shell, &mut script);
        assert!(!script.contains(&0), "the script is passed as a C string");
    }
});
