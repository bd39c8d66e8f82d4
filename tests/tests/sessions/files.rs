//! `session read` and `write`. The library's other file calls are in `library`.

use sandbox_tests::each_confining;

use crate::each_backend;

#[test]
fn any_bytes_go_in_and_come_out() {
    each_backend(|fx| {
        let session = fx.session(&["--max-output", "1K"]);
        let bytes: Vec<u8> = (0..2_000_000_u32).map(|it| (it % 257) as u8).collect();
        session.action("write", &["a b"]).stdin(&*bytes).output().exits(0);
        assert!(std::fs::read(fx.workspace("a b")).expect("it was written") == bytes);
        assert!(session.action("read", &["a b"]).output().exits(0).stdout_bytes == bytes);
        session.action("write", &["a b"]).output().exits(0);
        assert_eq!(fx.read("a b").as_deref(), Some(""));
        session.action("read", &["none"]).output().exits(1).says("cannot read none: No such file");
        session.action("read", &["."]).output().exits(1).says("Is a directory");
        session.sh("mkfifo fifo").exits(0);
        session.action("write", &["fifo"]).stdin("nobody reads").output().exits(1);
    });
}

#[test]
fn they_see_and_change_only_what_a_command_could() {
    each_confining(|fx| {
        let outside = fx.write(fx.outside("secret"), "secret");
        for name in ["denied", ".env", ".envrc"] {
            fx.write(name, "secret");
        }
        fx.symlink(&outside, "link");
        let session = fx.session(&["--deny", "denied"]);
        for path in [&*outside, "link", "denied", ".env"] {
            assert_eq!(session.action("read", &[path]).output().stdout, "", "{path}");
        }
        for path in ["link", "denied", ".env", ".envrc"] {
            session
                .action("write", &[path])
                .stdin("changed")
                .output()
                .exits(1)
                .says("the policy does not let");
            assert_eq!(fx.read(path).as_deref(), Some("secret"));
        }
        session
            .action("read", &[&outside])
            .output()
            .exits(1)
            .says(&format!("--read {outside} would allow it"));
        let private = session.sh("printf %s ${TMPDIR-/tmp}/private").stdout;
        session.action("write", &[&private]).stdin("inside").output().exits(0);
        assert_eq!(session.probe(&["read", &private]).allowed(), "inside");

        let control = fx.session(&["--write", &outside]);
        assert_eq!(control.action("read", &["link"]).output().exits(0).stdout, "secret");
        control.action("write", &["link"]).stdin("changed").output().exits(0);
        assert_eq!(fx.read(&outside).as_deref(), Some("changed"));
    });
}
