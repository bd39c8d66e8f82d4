//! The host replaces a protected file while a command lives. The command gains no lasting access,
//! and does not write git's config unannounced.

use std::fs;

use sandbox_tests::Fixture;
use sandbox_tests::with_sessions::each_column;

use super::{MONITOR, paused};

fn rename(fx: &Fixture, from: &str, to: &str) {
    fs::rename(fx.workspace(from), fx.workspace(to)).expect("a rename");
}

fn repository(fx: &Fixture) {
    fx.write(".git/HEAD", "ref: refs/heads/main\n");
    fx.write(".git/config", "[user]\n\tname = Host\n");
}

#[test]
fn a_hard_link_to_the_replacement_does_not_outlast_the_run() {
    let files = [".env", ".envrc", ".vscode/tasks.json"];
    each_column(|fx| {
        files.iter().for_each(|file| drop(fx.write(file, "old")));
        let attempts = |verb, tail: &[&'static str]| {
            let names = [["new/.env", "a"], ["new/.envrc", "b"], ["new/.vscode/tasks.json", "c"]];
            let skip = usize::from(verb != "link");
            let words = names.iter().flat_map(|it| [&["+", verb], &it[skip..], tail].concat());
            words.skip(1).collect::<Vec<_>>()
        };
        let stage = || files.iter().for_each(|file| drop(fx.write(format!("new/{file}"), "new")));
        let words =
            [&["echo", "ready", "+", "pause", "+"], &*attempts("link", &[]), &["+", "pause"]];
        let mut running = fx.sandbox(&["--deny", ".env"]).with_probe(&words.concat()).start();
        assert_eq!(running.line(), "ok ready");
        stage();
        running.send("\n");
        (0..4).for_each(|_| assert_eq!(running.line(), "ok "));
        fs::remove_dir_all(fx.workspace(".vscode")).unwrap();
        [".vscode", ".envrc", ".env"].iter().for_each(|it| rename(fx, &format!("new/{it}"), it));
        let outcome = running.wait();

        fx.sandbox(&["--deny", ".env"]).probe(&attempts("append", &["!"])).allowed();
        assert_eq!(fx.read("a").as_deref(), Some("new!"));
        for file in files {
            outcome.says(&format!("{file} got a hard link"));
            assert_eq!(fx.read(file).as_deref(), Some("new"));
        }
    });
}

#[test]
fn what_is_written_through_the_lock_of_the_hosts_git_is_announced() {
    each_column(|fx| {
        for flags in [&[][..], &["--deny-write", ".git/config"]] {
            repository(fx);
            fx.write(".git/config.lock", "[user]\n\tname = Changed\n");
            let append = ["append", ".git/config.lock", MONITOR];
            let mut running = paused(fx, flags, &append, &["echo", "done"]);
            rename(fx, ".git/config.lock", ".git/config");
            running.send("\n");
            let outcome = running.wait();
            let is_obeyed = fx.read(".git/config").unwrap().contains("fsmonitor");
            assert_eq!(
                outcome.stderr.contains("core.fsmonitor appeared"),
                is_obeyed,
                "{outcome:?}"
            );
            assert!(!outcome.stderr.contains("user.name"), "{outcome:?}");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_setting_is_announced_before_the_command_can_take_it_back() {
    use sandbox_tests::with_sessions::each_column_where;
    use sandbox_tests::{Running, eventually};
    each_column_where(
        |column| matches!(column.name, "namespaces" | "bubblewrap"),
        |fx| {
            repository(fx);
            let words = ["echo", "ready", "+", "pause"];
            let runner = fx.sandbox(&[]).with_probe(&words).into_command();
            let mut logged = fx.command("sh");
            logged.args(["-c", "exec \"$@\" 2>../reports/stderr", "sh"]);
            logged.arg(runner.get_program()).args(runner.get_args());
            let mut running = Running::start(logged, None);
            assert_eq!(running.line(), "ok ready");
            fx.write(".git/config.lock", MONITOR);
            rename(fx, ".git/config.lock", ".git/config");
            let said = || fx.read(fx.path("reports/stderr")).unwrap();
            eventually("the key is announced", || said().contains("core.fsmonitor appeared"));
            running.wait().exits(0);
            assert_eq!(said().lines().count(), 1);
        },
    );
}

#[test]
fn only_harmless_settings_reach_the_next_run() {
    each_column(|fx| {
        repository(fx);
        let append = ["append", ".git/config", &format!("\temail = a@example.test\n{MONITOR}")];
        let outcome = fx.sandbox(&[]).probe(&append);
        let seen = fx.sandbox(&[]).probe(&["read", ".git/config"]).allowed();
        let has_copy =
            matches!(fx.column.confines_with(), "namespaces" | "bubblewrap" | "landlock");
        assert_eq!((seen.contains("email"), seen.contains("fsmonitor")), (has_copy, false));
        assert_eq!(outcome.stderr.contains("core.fsmonitor"), has_copy, "{outcome:?}");

        fx.sandbox(&[])
            .probe(&["remove", ".git/config", "+", "rename", ".git/config", "a"])
            .denied();
        fx.sandbox(&["--write", ".git/config"]).probe(&append).allowed();
        assert!(fx.read(".git/config").unwrap().contains("fsmonitor"));
    });
}
