//! The runner under a real terminal, started from an interactive shell.

#![cfg(target_os = "linux")]

mod pty_shell;

use pty_shell::{PROMPT, PtyShell};
use rustix::process::{Pid, Signal, kill_process};
use sandbox_tests::with_sessions::each_column_where;
use sandbox_tests::{Column, Fixture, named_columns, tool};

/// Whatever `test` does, the terminal must end up as it was.
fn at_a_terminal(mut test: impl FnMut(&Fixture, &mut PtyShell)) {
    if ["bash", "setsid", "python3"].into_iter().any(|name| tool(name).is_none()) {
        return;
    }
    let wanted = ["namespaces", "landlock", "bubblewrap", "namespaces-session", "landlock-session"];
    let mut check = |fx: &Fixture| {
        let mut screen = PtyShell::open(fx);
        let modes = screen.modes();
        test(fx, &mut screen);
        assert_eq!(screen.modes(), modes);
    };
    each_column_where(|column| wanted.contains(&column.name), &mut check);
    if named_columns().is_none() {
        Column::HOST.current_user_only().each_user(check);
    }
}

#[test]
fn an_interactive_shell_has_job_control() {
    at_a_terminal(|_, screen| {
        let greeting =
            screen.enter("$RUN --env PS1=inner: -- bash --norc --noediting -i").expect("inner:");
        assert_eq!(greeting, "");
        screen.until_raw().enter("sh -c 'echo $((6*7)); exec sleep 600'").expect("42");
        screen.keys("\x1a").expect("Stopped");
        screen.expect("inner:");
        screen.enter("kill -9 %1; disown -a; test -t 0 && echo $((7*7)) > /dev/tty").expect("49");
        screen.enter("exit 3").expect(PROMPT);
        assert_eq!(screen.run("echo $?"), "3\r\n");
    });
}

#[test]
fn a_sessions_interactive_shell_shares_its_state_with_scripts() {
    at_a_terminal(|fx, screen| {
        for shell in ["bash", "sh"].into_iter().filter(|_| fx.column.is_session) {
            let session = fx.session(&["--shell", shell, "--env", "PS1=inner:"]);
            session.shell("mkdir -p sub; cd sub; A=6; f() { echo $((A*$1)); }").exits(0);
            screen.enter(&format!("$RUNNER session shell {}", session.name)).until_raw();
            screen.keys("f 7; test -c \"$(tty)\" && f 8\n").expect("42\r\n48\r\n");
            screen.keys("sh -c 'echo $((6*9)); exec sleep 600'\n").expect("54\r\n");
            screen.keys("\x03").expect("inner:");
            screen.keys("A=7; exit 3\n").expect(PROMPT);
            assert_eq!(screen.run("echo $?"), "3\r\n");
            assert_eq!(session.shell("f 7; pwd").stdout, format!("49\n{}\n", fx.workspace("sub")));
        }
    });
}

#[test]
fn ctrl_c_arrives_once() {
    const COUNT: &str = "import os, signal\ncaught = []
signal.signal(signal.SIGINT, lambda *_: caught.append(os.write(2, b'caught')))
os.write(2, b'ready')\nos.read(0, 1)\nprint('count', len(caught))";
    at_a_terminal(|fx, screen| {
        fx.write("count.py", COUNT);
        screen.enter("$RUN -- python3 count.py").expect("ready");
        screen.until_raw().keys("\x03").expect("caught");
        screen.keys("\n").expect("count 1\r\n");
        screen.expect(PROMPT);

        // With no stream on the terminal, the key reaches the runner as a signal.
        screen.enter("$RUN -- sh -c 'touch begun; exec sleep 600' </dev/null >/dev/null 2>&1");
        sandbox_tests::eventually("the command has begun", || fx.exists("begun"));
        screen.keys("\x03").expect(PROMPT);
        assert_eq!(screen.run("echo $?"), "130\r\n");
    });
}

#[test]
fn ctrl_z_gives_the_terminal_back_and_fg_resumes() {
    at_a_terminal(|_, screen| {
        let modes = screen.modes();
        screen.enter("$RUN -- sh -c 'echo $((6*7)); read word; echo got-$word'").expect("42");
        screen.until_raw().keys("\x1a").expect("Stopped");
        screen.expect(PROMPT);
        assert_eq!(screen.modes(), modes);
        screen.enter("fg").until_raw().keys("more\n").expect("got-more");
        screen.expect(PROMPT);
    });
}

#[test]
fn a_full_screen_program_gets_keys_and_sizes() {
    const PROGRAM: &str = "import curses, os
def main(window):
    window.timeout(50)  # A resize just before the read would not end it.
    while window.getch() != curses.KEY_UP:
        os.write(1, b'size-%dx%d' % window.getmaxyx())
curses.wrapper(main)\nprint('up')";
    at_a_terminal(|fx, screen| {
        fx.write("full.py", PROGRAM);
        screen.enter("$RUN -- python3 full.py").expect("size-24x80");
        screen.until_raw().resize(40, 100);
        screen.expect("size-40x100");
        screen.keys("\x1bOA").expect("up\r\n");
        screen.expect(PROMPT);
    });
}

#[test]
fn redirected_streams_stay_separate_and_exact() {
    at_a_terminal(|fx, screen| {
        let script = r#"sh -c 'printf "a\n\003\r\n"; echo error >&2'"#;
        assert_eq!(screen.run(&format!("$RUN -- {script} > out")), "error\r\n");
        assert_eq!(fx.read("out").unwrap(), "a\n\x03\r\n");
        assert_eq!(screen.run(r"printf 'x\004\n' | $RUN -- cat | od -An -tx1"), " 78 04 0a\r\n");
    });
}

#[test]
fn in_a_pipeline_input_goes_to_the_process_that_reads_it() {
    at_a_terminal(|fx, screen| {
        let waiting = "sh -c 'echo $((6*7)); until [ -e over ]; do sleep 0.02; done'";
        let pager = "(read first; echo $first; read word < /dev/tty; echo pager-$word; touch over)";
        screen.enter(&format!("$RUN -- {waiting} | {pager}")).expect("42");
        screen.keys("keys\n").expect("pager-keys");
        screen.expect(PROMPT);
        assert!(fx.exists("over"));

        screen.enter("$RUN -- sh -c 'read word; echo command-$word' | cat");
        screen.until_raw().keys("keys\n").expect("command-keys");
        screen.expect(PROMPT);
    });
}

#[test]
fn a_background_job_does_not_read_the_terminal() {
    at_a_terminal(|_, screen| {
        screen.enter("$RUN -- sh -c 'echo $((6*7)); read word; echo got-$word' &").expect("42");
        screen.enter("echo $((7*7))").expect("49");
        screen.expect(PROMPT);
        screen.enter("fg").until_raw().keys("more\n").expect("got-more");
        screen.expect(PROMPT);
    });
}

#[test]
fn the_command_has_its_own_pty_and_cannot_inject_input_into_the_callers() {
    const TYPE: &str = "import fcntl, os, sys, termios
for opened in (lambda: 0, lambda: os.open('/dev/tty', os.O_RDWR), lambda: os.open(sys.argv[1], os.O_RDWR)):
    try:
        for byte in b'touch typed\\n':
            fcntl.ioctl(opened(), termios.TIOCSTI, bytes([byte]))
    except OSError:
        pass
print('tried')";
    at_a_terminal(|fx, screen| {
        let device = "stat -Lc %d:%i /proc/self/fd/0";
        assert_ne!(screen.run(device), screen.run(&format!("$RUN -- {device}")));
        assert!(screen.run("$RUN -- tty").starts_with("/dev/"));
        if fx.column.backend == "host" {
            return;
        }
        fx.write("type.py", TYPE);
        assert_eq!(screen.run("$RUN -- python3 type.py $(tty)"), "tried\r\n");
        assert_eq!(screen.run("echo after"), "after\r\n");
        assert!(!fx.exists("typed"));

        // As a control, the same program succeeds without a sandbox where the kernel allows
        // TIOCSTI.
        let switch = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti");
        if fx.user.is_root() || !switch.is_ok_and(|value| value.trim() == "0") {
            screen.enter("python3 type.py $(tty)");
            sandbox_tests::eventually("the line was typed", || fx.exists("typed"));
        } else if fx.user == sandbox_tests::User::Current {
            sandbox_tests::skip("root", "this kernel lets only root run the control, TIOCSTI");
        }
    });
}

#[test]
fn the_terminal_is_restored_however_the_run_ends() {
    at_a_terminal(|_, screen| {
        let modes = screen.modes();
        for (flags, ending) in [
            ("--timeout 0.3", "exec sleep 600"),
            ("", "kill -9 $$"),
            ("--max-output 1K --on-max-output kill", "exec yes"),
        ] {
            // Another command follows on the line, so that the shell does not restore the modes
            // itself.
            let shown =
                screen.run(&format!("($RUN {flags} -- sh -c 'stty raw -echo; {ending}'; stty -a)"));
            assert!(shown.contains(" icanon") && shown.contains(" echo "), "{shown}");
            assert_eq!(screen.modes(), modes);
        }
    });
}

#[test]
fn the_terminal_is_restored_when_the_runner_is_told_to_end_or_starts_nothing() {
    at_a_terminal(|fx, screen| {
        let is_restored = |shown: &str| shown.contains(" icanon") && shown.contains(" echo ");
        for signal in [Signal::TERM, Signal::HUP] {
            let runner = "sh -c 'echo $$ > pid; exec \"$@\"' sh $RUN";
            screen.enter(&format!("({runner} -- sh -c 'echo $((6*7)); exec sleep 600'; stty -a)"));
            screen.expect("42");
            screen.until_raw();
            let pid = Pid::from_raw(fx.read("pid").unwrap().trim().parse().unwrap());
            kill_process(pid.unwrap(), signal).unwrap();
            let shown = screen.expect(PROMPT);
            assert!(is_restored(&shown), "{shown}");
        }
        let shown = screen.run("($RUN -- absent; stty -a)");
        assert!(is_restored(&shown), "{shown}");
    });
}
