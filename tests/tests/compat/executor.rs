//! The result and the environment that a tool executor relies on, and permission profiles.

use std::time::Duration;

use sandbox_kit::policy::Inherit;
use sandbox_kit::{Policy, Report, Termination};
use sandbox_tests::{Fixture, each_column};

use crate::library;

#[test]
fn a_result_has_status_streams_and_why_it_ended() {
    let fx = Fixture::auto();
    let shell = |script: &str| library(&fx, "sh").args(["-c", script]).clone();
    let output = shell("echo out; echo err >&2; exit 3").output().unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"out\n"[..], &b"err\n"[..]));
    assert_eq!((output.report.exit_code, output.report.output_truncated), (Some(3), false));

    let slow = shell("sleep 100").timeout(Duration::from_millis(100)).output().unwrap();
    assert_eq!(slow.report.termination, Termination::TimedOut);
    let long = shell("seq 10000").max_output(100).output().unwrap();
    assert!(long.report.success() && long.report.output_truncated && long.stdout.len() == 100);
    let absent = Report::from(library(&fx, "absent").output().unwrap_err());
    assert_eq!(absent.termination, Termination::NotStarted);
    assert_eq!(absent.error.unwrap().to_string(), "absent: command not found");
}

#[test]
fn a_memory_limit_of_zero_is_none() {
    let fx = Fixture::auto();
    let policy = fx.write(fx.outside("small.toml"), "limits.memory = '16M'");
    let hungry = ["sh", "-c", "held=$(head -c 40000000 /dev/zero | tr '\\0' x); sleep 1"];
    fx.sandbox(&["--policy", &policy]).run(&hungry).exits(137);
    fx.sandbox(&["--policy", &policy, "--memory", "0"]).run(&hungry).exits(0);
}

#[test]
fn inheriting_all_still_drops_secrets_and_injection() {
    each_column(|fx| {
        let dropped = ["MY_API_KEY", "DB_PASSWORD", "AWS_SECRET_ACCESS_KEY", "PYTHONPATH"];
        let run = fx.sandbox(&["--inherit-env", "all"]).env("EDITOR", "vi");
        let seen = dropped.iter().fold(run, |run, name| run.env(name, "hunter2")).run(&["env"]);
        let workspace = format!("SANDBOX_WORKSPACE={}\n", fx.workspace(""));
        for kept in ["EDITOR=vi\n", "PATH=/", "HOME=/", &workspace] {
            assert!(seen.stdout.contains(kept), "{kept}: {seen:?}");
        }
        assert!(!seen.stdout.contains("hunter2"), "{seen:?}");
    });
}

#[test]
fn the_parents_own_environment_is_untouched() {
    let (fx, before) = (Fixture::auto(), std::env::vars_os().collect::<Vec<_>>());
    let mut all = Policy::default();
    all.env.inherit = Some(Inherit::All);
    let mut command = sandbox_kit::Command::new("printenv");
    command.arg("ADDED").workspace(fx.workspace("")).preset(sandbox_kit::Preset::Scratch);
    let output = command.policy(all).env("ADDED", "1").env_remove("USER").output().unwrap();
    assert_eq!(output.stdout, b"1\n");
    assert_eq!(std::env::vars_os().collect::<Vec<_>>(), before);
}

#[test]
fn roots_and_grants_for_one_call_add_up_and_can_be_asked_about() {
    let fx = Fixture::auto();
    let [second, granted] = ["second", "granted"].map(|name| fx.mkdir(fx.outside(name)));
    let config = fx.write(fx.outside("second/.git/config"), "");
    let mut profile = Policy::default();
    profile.filesystem.workspace_roots.push(second.clone().into());
    let files = [fx.workspace("a"), format!("{second}/b"), format!("{granted}/c")];
    let base = library(&fx, "touch").args(&files).policy(profile).clone();
    let widened = base.clone().write(&granted).clone();

    for (command, expected) in [(base, [true, true, false]), (widened, [true, true, true])] {
        let plan = command.plan().unwrap();
        assert_eq!(files.each_ref().map(|file| plan.path(file).can_write()), expected);
        assert!(plan.path(&config).can_read() && !plan.path(&config).can_write());
        command.output().unwrap();
        assert_eq!(files.each_ref().map(|file| fx.exists(file)), expected);
    }
}
