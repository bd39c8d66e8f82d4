//! The promises of a run, over a session in which both the host and the commands change things.

use sandbox_tests::{Fixture, Session, each_confining, each_native, eventually};

fn git(fx: &Fixture, words: &[&str]) -> String {
    fx.unconfined("git").args(words).output().stdout.trim().into()
}

/// A session starts to watch the host at its second command.
fn warm_up(session: &Session<'_>) {
    for _ in 0..3 {
        session.sh(":").exits(0);
    }
}

/// Runs `test` in a new session, in one that watches the host with inotify by then, and in one that also
/// has a process.
fn at_each_age(fx: &Fixture, flags: &[&str], mut test: impl FnMut(&Session<'_>, &str)) {
    let session = fx.session(flags);
    test(&session, "new");
    warm_up(&session);
    test(&session, "watching");
    session.detach("sleep 180");
    warm_up(&session);
    test(&session, "busy");
}

#[test]
fn a_secret_that_the_user_saves_later_is_covered_before_the_next_command() {
    each_confining(|fx| {
        at_each_age(fx, &["--deny", "**/*.pem", "--deny", "later"], |session, age| {
            let paths = [
                format!(".env.{age}"),
                format!("{age}/deep/.env"),
                format!("{age}/key.pem"),
                format!("later/{age}"),
            ];
            let plain = fx.write(format!("{age}/plain"), "secret");
            paths.iter().for_each(|path| drop(fx.write(path, "secret")));
            for path in &paths {
                let answers = session
                    .probe(&["read", path, "+", "write", path, "x", "+", "remove", path])
                    .answers();
                assert!(
                    answers[0] != Ok("secret".into()) && answers[1..].iter().all(Result::is_err),
                    "{path}: {answers:?}"
                );
            }
            session.probe(&["rename", &format!("{age}/deep"), "moved"]).denied();
            assert_eq!(session.probe(&["read", &plain]).allowed(), "secret");
        });
    });
}

#[test]
fn a_secret_that_an_editor_replaces_stays_covered() {
    each_confining(|fx| {
        fx.write(".env", "first");
        at_each_age(fx, &[], |session, age| {
            std::fs::rename(fx.write("saved", age), fx.workspace(".env")).unwrap();
            assert_eq!(session.probe(&["read", ".env"]).allowed(), "");
        });
    });
}

#[test]
fn a_dotenv_file_that_a_command_wrote_stays_its_own() {
    each_confining(|fx| {
        at_each_age(fx, &[], |session, age| {
            let name = format!(".env.{age}");
            session.probe(&["write", &name, "own"]).allowed();
            assert_eq!(session.probe(&["read", &name]).allowed(), "own");
        });
    });
}

#[test]
fn a_protected_name_that_the_user_makes_is_protected_and_a_commands_is_set_aside() {
    each_confining(|fx| {
        let session = fx.session(&[]);
        warm_up(&session);
        fx.write(".envrc", "user's");
        session.probe(&["write", ".envrc", "planted"]).denied();
        session.probe(&["write", ".mcp.json", "planted"]).says("set aside").allowed();
        assert_eq!((fx.read(".envrc").as_deref(), fx.exists(".mcp.json")), (Some("user's"), false));
    });
}

#[test]
fn gits_config_is_merged_after_each_command_and_follows_the_host() {
    each_native(|fx| {
        git(fx, &["init", "-q"]);
        at_each_age(fx, &[], |session, age| {
            session
                .sh(&format!("git config user.name {age} && git config core.fsmonitor planted"))
                .exits(0)
                .says("core.fsmonitor");
            assert_eq!(
                [git(fx, &["config", "user.name"]), git(fx, &["config", "core.fsmonitor"])],
                [age, ""]
            );
            git(fx, &["config", "user.email", &format!("{age}@example.com")]);
            assert_eq!(session.sh("git config user.email").stdout, format!("{age}@example.com\n"));
            session.sh("echo '[core] fsmonitor = planted' >> .git/config");
            assert_eq!(git(fx, &["config", "core.fsmonitor"]), "");
            fx.write(fx.home(".gitconfig"), format!("[alias]\nwhen = !echo {age}\n"));
            assert_eq!(session.sh("git when").stdout, format!("{age}\n"));
        });
    });
}

#[test]
fn a_repository_that_appears_later_is_guarded() {
    each_native(|fx| {
        let session = fx.session(&[]);
        warm_up(&session);
        git(fx, &["init", "-q"]);
        session
            .probe(&["write", ".git/hooks/pre-commit", "planted", "+", "rename", ".git", "moved"])
            .denied();
        session.sh("git config user.name inside").exits(0);
        assert_eq!(git(fx, &["config", "user.name"]), "inside");
    });
}

#[test]
fn what_a_background_process_plants_is_found_by_the_next_command_or_the_stop() {
    each_native(|fx| {
        git(fx, &["init", "-q"]);
        for is_stopped in [false, true] {
            let session = fx.session(&[]);
            let id = session.detach("echo ../elsewhere > .git/commondir; echo planted; sleep 180");
            session.action("logs", &[&id, "--follow"]).start().line();
            let next =
                if is_stopped { session.action("stop", &[]).output() } else { session.sh(":") };
            next.exits(0).says("commondir");
            assert!(!fx.exists(".git/commondir"));
        }
    });
}

#[test]
fn the_next_run_finishes_the_checks_of_a_killed_holder_but_not_of_an_idle_one() {
    each_native(|fx| {
        git(fx, &["init", "-q"]);
        let (idle, busy) = (fx.session(&[]), fx.session(&[]));
        warm_up(&idle);
        fx.write(".envrc", "the user's");
        let id = busy.detach("echo ../elsewhere > .git/commondir; echo planted; sleep 180");
        busy.action("logs", &[&id, "--follow"]).start().line();
        [&idle, &busy].into_iter().for_each(|it| it.signal_holder(libc::SIGKILL));
        eventually("both are gone", || fx.sessions().is_empty());
        fx.sandbox(&[]).probe(&["echo", "ran"]).says("cut short left").allowed();
        assert!(!fx.exists(".git/commondir") && fx.exists(".envrc"));
    });
}

#[test]
fn a_mask_goes_when_its_reason_does() {
    each_native(|fx| {
        git(fx, &["init", "-q"]);
        fx.write(".env", "tracked");
        git(fx, &["add", ".env"]);
        let session = fx.session(&[]);
        let read = |path: &str| session.probe(&["read", path]).allowed();
        for (path, text) in [(".env", "secret"), (".env.local", "secret")] {
            fx.write(path, text);
            assert_eq!(read(path), "");
        }
        fx.write(".env", "tracked");
        std::fs::rename(fx.workspace(".env.local"), fx.workspace(".env.example")).unwrap();
        assert_eq!([read(".env"), read(".env.example")], ["tracked", "secret"]);
    });
}

#[test]
fn a_repository_that_a_live_process_makes_is_checked_and_later_guarded() {
    each_native(|fx| {
        let (session, hook) = (fx.session(&[]), "sub/.git/hooks/pre-commit");
        let script = "git init -q; git init -q sub; echo made; cat; git config user.name top; git -C sub config user.name sub";
        let mut making = session.exec(&[]).args(["--", "sh", "-c", script]).start();
        assert_eq!(making.line(), "made");
        session.probe(&["write", hook, "planted"]).says("set aside");
        making.wait().exits(0);
        assert_eq!(
            [".", "sub"].map(|it| git(fx, &["-C", it, "config", "user.name"])),
            ["top", "sub"]
        );
        assert!(!fx.exists(hook));
        session.probe(&["write", hook, "planted"]).denied();
    });
}

#[test]
fn a_key_that_runs_code_is_announced_to_the_next_command() {
    each_native(|fx| {
        git(fx, &["init", "-q"]);
        let session = fx.session(&[]);
        session.detach("sleep 180");
        git(fx, &["config", "core.editor", "true"]);
        eventually("it is announced", || session.sh(":").stderr.contains("core.editor"));
    });
}
