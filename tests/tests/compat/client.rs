//! The dispatcher's side of the envelope.

use std::path::Path;
use std::sync::Mutex;

use sandbox_kit::ErrorKind;
use sandbox_kit::client::{NoRunner, Resource, Runner, Spawner, needs_network};
use sandbox_kit::policy::Envelope;

use sandbox_tests::Fixture;

struct Warnings(Mutex<String>);

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() == log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        *self.0.lock().unwrap() += &format!("{}\n", record.args());
    }

    fn flush(&self) {}
}

/// What has been logged since the first call.
fn warnings() -> String {
    static WARNINGS: Warnings = Warnings(Mutex::new(String::new()));
    log::set_max_level(log::LevelFilter::Warn);
    let _ = log::set_logger(&WARNINGS);
    WARNINGS.0.lock().unwrap().clone()
}

/// The test runs itself in a child process, to get a separate environment.
#[test]
fn a_spawner_detects_the_runner_in_its_own_environment() {
    if std::env::var_os("DETECTING").is_some() {
        return println!("found {:?}", Spawner::detect().runner().map(Runner::source));
    }
    let fx = Fixture::auto();
    fx.symlink(fx.runner_path(), fx.outside("sandbox-runner"));
    for (name, value, found) in [
        ("OTHER", "", "Ok(Path)"),
        ("WM_SANDBOX_RUNNER", fx.runner_path(), "Ok(Variable)"),
        ("WM_SANDBOX_RUNNER", "off", "Err(Disabled)"),
    ] {
        let again = fx.unconfined(std::env::current_exe().unwrap()).env("DETECTING", "1");
        let again = again.env("PATH", fx.outside("")).env(name, value);
        let outcome = again.args(["--nocapture", "a_spawner_detects"]).output();
        assert!(outcome.stdout.contains(&format!("found {found}")), "{outcome:?}");
    }
}

#[test]
fn reading_or_writing_the_network_grants_it() {
    assert!(needs_network(&[Resource::Other, Resource::Network], &[]));
    assert!(needs_network(&[], &[Resource::Network]));
    assert!(!needs_network(&[Resource::Filesystem], &[Resource::Other]));
}

#[test]
fn a_command_is_wrapped_or_else_counted_logged_and_forbiddable() {
    warnings();
    let fx = Fixture::auto();
    let mut envelope = Envelope::new("touch", ["inside", &fx.outside("made")]);
    (envelope.workspace, envelope.rw) = (Some(fx.workspace("").into()), true);

    let wrapping = Spawner::new(Ok(Runner::at(fx.runner_path()))).require_runner(true);
    let mut wrapped = wrapping.command(&envelope).unwrap();
    assert_eq!(Path::new(wrapped.get_program()), wrapping.runner().unwrap().path());
    assert_eq!(wrapped.env_clear().envs(fx.env.clone()).output().unwrap().status.code(), Some(1));
    assert!(fx.exists("inside") && !fx.exists(fx.outside("made")));
    assert_eq!(wrapping.degraded(), 0);

    let plain = Spawner::new(Err(NoRunner::Disabled));
    let refusal = plain.clone().require_runner(true).command(&envelope).unwrap_err();
    assert_eq!((refusal.kind(), plain.degraded()), (ErrorKind::Unavailable, 0));
    assert!(plain.clone().command(&envelope).unwrap().status().unwrap().success());
    assert!(fx.exists(fx.outside("made")));
    assert_eq!(plain.degraded(), 1);
    assert!(warnings().contains("touch will run unconfined"));
}
