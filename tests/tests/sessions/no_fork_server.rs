//! A session in which each command is a run of its own, as on macOS and with a custom backend.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::sync::Arc;

use sandbox_kit::backend::{Backend, Job, Launch, Process};
use sandbox_kit::session::FileKind;
use sandbox_kit::{Error, Guarantees, Preset, Stdio};
use sandbox_tests::{Fixture, Server, Session, eventually, tool};

use crate::{SHELLS, hold_lock};

fn session<'a>(fx: &'a Fixture, flags: &[&str]) -> Session<'a> {
    Session::of(fx, fx.start_session(flags).env("SANDBOX_NO_FORK_SERVER", "1"))
}

#[test]
fn commands_share_the_shell_and_a_temporary_directory() {
    for shell in SHELLS.iter().copied().filter(|it| tool(it).is_some()) {
        let fx = Fixture::auto();
        let (directory, session) = (fx.mkdir("a b"), session(&fx, &["--shell", shell]));
        let first =
            "cd 'a b'; export A=1; unset USER; f() { echo f$1; }; echo kept > $TMPDIR/x; exit 3";
        session.shell(first).exits(3);
        let second = session.shell(r#"echo "$PWD $A ${USER-none} $(f 2)"; cat $TMPDIR/x"#);
        assert_eq!(second.exits(0).stdout, format!("{directory} 1 none f2\nkept\n"), "{shell}");
        let own =
            session.exec(&["--cwd", "a b", "--env", "B=2"]).run(&["sh", "-c", "pwd; echo $A$B"]);
        assert_eq!(own.stdout, format!("{directory}\n2\n"));
        assert_eq!(own.report["command_id"], 3);

        let temporary = session.sh("printf %s $TMPDIR").stdout;
        assert_eq!(session.sh("ls -A $TMPDIR").stdout, "x\n");
        session.action("stop", &[]).output().exits(0);
        assert!(!fx.exists(temporary) && fx.sessions().is_empty());
    }
}

#[test]
fn commands_and_file_calls_are_confined_until_they_are_allowed_more() {
    let (fx, server) = (Fixture::auto(), Server::echo());
    let (secret, denied) = (fx.write(fx.outside("secret"), "secret"), fx.write("denied", "kept"));
    let session = session(&fx, &["--deny", "denied"]);
    session.probe(&["read", &secret]).denied();
    session.probe(&["ask", &server.address, "no"]).denied();
    session.sh("mkfifo fifo").exits(0);
    session.action("write", &["fifo"]).stdin("nobody reads").output().exits(1);
    session.exec(&["--cwd", &fx.outside("")]).run(&["true"]).refused("cannot enter");
    session.action("read", &[&secret]).output().exits(1).says("would allow it");
    session.action("write", &["denied"]).stdin("changed").output().exits(1);
    session.action("allow", &["--write", "denied"]).output().refused("comes before it");
    assert_eq!((fx.read(denied).as_deref(), server.connections()), (Some("kept"), 0));

    let host = format!("localhost:{}", server.port());
    session.action("allow", &["--write", &secret, "--allow-host", &host]).output().exits(0);
    session.action("write", &[&secret]).stdin("changed").output().exits(0);
    assert_eq!(session.action("read", &[&secret]).output().exits(0).stdout, "changed");
    let reached = session.probe(&["ask", &server.address, "yes"]);
    assert_eq!(reached.allowed(), "yes");
    assert_eq!(reached.report["allowed"].as_array().map(Vec::len), Some(2));
    // Each run has a proxy of its own, so the shell must not keep an earlier one.
    let proxy = session.shell("echo $https_proxy; export https_proxy=stale").stdout;
    assert!(proxy.starts_with("http://"));
    assert!(session.shell("echo $https_proxy").stdout.starts_with("http://"));
}

#[test]
fn a_detached_command_has_a_log_and_ends_by_kill_or_with_the_session() {
    let fx = Fixture::auto();
    let session = session(&fx, &["--max-output", "1K"]);
    let killed = session.detach(&format!("echo begun; {}", hold_lock(&fx, "killed")));
    session.detach(&hold_lock(&fx, "stopped"));
    eventually("both run", || fx.is_locked("killed") && fx.is_locked("stopped"));
    assert_eq!(session.info()["commands"].as_array().map(Vec::len), Some(2));
    session.action("kill", &[&killed]).output().exits(0);
    assert!(!fx.is_locked("killed") && fx.is_locked("stopped"));
    assert!(session.action("logs", &[&killed]).output().stdout.starts_with("begun\n"));

    session.exec(&["--timeout", "100ms"]).run(&["sleep", "100"]).exits(124);
    let capped = session.sh("head -c 5000 /dev/zero");
    assert_eq!((capped.stdout.len(), &capped.report["output_truncated"]), (1024, &true.into()));
    session.exec(&[]).run(&["no-such-program"]).exits(127);
    session.action("stop", &[]).output().exits(0);
    assert!(!fx.is_locked("stopped"));
}

struct Plain;

impl Backend for Plain {
    fn name(&self) -> &str {
        "plain"
    }

    fn guarantees(&self, _: &Job) -> Result<Guarantees, Error> {
        Ok(Guarantees::default().spawned().clone())
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        launch.spawn(launch.job().command(self.name(), &[]))
    }
}

fn custom(fx: &Fixture, preset: Preset) -> Result<sandbox_kit::Session, Error> {
    sandbox_kit::Session::with(|it| {
        it.parent_env(fx.env.clone()).workspace(fx.workspace(""));
        it.preset(preset).custom_backend(Arc::new(Plain))
    })
}

#[test]
fn a_custom_backend_has_every_file_call() -> Result<(), Box<dyn std::error::Error>> {
    let fx = Fixture::auto();
    let refusal = custom(&fx, Preset::Workspace).expect_err("it confines nothing");
    assert!(refusal.to_string().contains("fs_read is missing"), "{refusal}");

    let session = custom(&fx, Preset::Unconfined)?;
    let (name, bytes): (_, Vec<u8>) = ("-d/e/>$x |\n", (0..600_000).map(|it| it as u8).collect());
    session.create_dir_all("-d/e")?;
    session.write(name, bytes.clone())?;
    let mut appended = session.append(name)?;
    appended.write_all(b"end")?;
    appended.finish()?;
    assert!(session.read(name)? == [&bytes[..], b"end"].concat());
    fx.symlink(&fx.workspace(name), "-d/link");
    let found = session.metadata("-d/link")?;
    assert_eq!((found.kind, found.size), (FileKind::File, 600_003));
    assert_eq!(session.symlink_metadata("-d/link")?.kind, FileKind::Symlink);
    session.rename("-d/e", "-d/f")?;
    let listed: Vec<_> = session.read_dir("-d")?.into_iter().map(|it| (it.name, it.kind)).collect();
    assert_eq!(listed, [("f".into(), FileKind::Directory), ("link".into(), FileKind::Symlink)]);

    let kind = |result: std::io::Result<()>| result.map_err(|error| error.kind());
    assert_eq!(kind(session.metadata("none").map(drop)), Err(ErrorKind::NotFound));
    assert_eq!(kind(session.read("-d").map(drop)), Err(ErrorKind::IsADirectory));
    assert_eq!(kind(session.create_dir("-d")), Err(ErrorKind::AlreadyExists));
    assert_eq!(kind(session.remove_dir("-d")), Err(ErrorKind::DirectoryNotEmpty));
    session.remove_dir_all("-d")?;
    assert!(!fx.exists("-d"));
    Ok(())
}

#[test]
fn a_custom_backend_has_a_terminal_and_a_stop() -> Result<(), Box<dyn std::error::Error>> {
    let fx = Fixture::auto();
    let session = custom(&fx, Preset::Unconfined)?;
    let mut command = session.shell("stty size >/dev/tty; read -r word");
    let mut child =
        command.terminal(10, 20).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    assert_eq!(lines.next().transpose()?.as_deref(), Some("10 20"));
    session.stop()?;
    let ended = Some(sandbox_kit::ErrorKind::SessionEnded);
    assert_eq!(child.wait().error.map(|error| error.kind()), ended);
    assert_eq!(session.command("true").output().err().map(|error| error.kind()), ended);
    Ok(())
}
