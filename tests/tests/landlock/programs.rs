//! Programs that the kernel cannot execute by the path given, so that the call is restarted.

use std::fs;

use crate::{case, each_abi, with_tools};

const DENY: &[&str] = &["--deny", "**/.env"];

#[test]
fn a_new_program_runs_beside_a_denied_file() {
    each_abi(|fx| {
        fx.write(".env", "secret");
        fx.mkdir("old");
        assert_eq!(case(fx, DENY, &["new_programs"]).stdout, "done\n");
        let mut names: Vec<_> =
            fs::read_dir(fx.workspace("")).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, [".env", "changing", "new", "old", "script", "shell"]);
    });
}

#[test]
fn a_denied_program_is_neither_executed_nor_copied_in_this_run_or_the_next() {
    with_tools(&["python3"], |fx| {
        fs::copy("/bin/true", fx.workspace(".env")).unwrap();
        let denied = fx.chown_to_user(".env");
        let answers = |flags| case(fx, flags, &["denied_program", &denied]).stdout;
        for _ in 0..2 {
            assert_eq!(answers(DENY), "False\nFalse\nFalse\nFalse\nFalse False\n");
        }
        assert_eq!(answers(&[]), "True\nTrue\nTrue\nTrue\nTrue True\n");
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_restarted_call_keeps_its_registers_also_when_signals_arrive() {
    with_tools(&["gcc"], |fx| {
        fx.write("registers.c", include_str!("registers.c"));
        let script = "gcc -O registers.c -o registers && mkdir /tmp/own && echo > /tmp/own/text
            printf '#!/tmp/own/text\n' > /tmp/own/script && chmod +x /tmp/own/* && ./registers";
        fx.sandbox(&[]).run(&["sh", "-ec", script]).exits(0);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_traced_thread_executes_a_private_or_new_program() {
    with_tools(&["strace", "gdb"], |fx| {
        fx.write(".env", "secret");
        let script = r#"cp /bin/echo /tmp/e; cp /bin/echo new; mkdir /tmp/own
            printf '#!/bin/sh\necho "$0 $1"' > script; chmod +x script
            strace -o /tmp/log /tmp/e one
            strace -fo /tmp/log sh -c './new two; ./script three; cd /tmp/own; /tmp/e four > f'
            cat /tmp/own/f
            gdb -nx -batch -ex 'run five' -ex 'file new' -ex 'run six' /tmp/e | grep -x 'five\|six'
            # The debugger cannot act while it waits in vfork, so this fails and must not hang.
            ! gdb -nx -batch -ex 'set startup-with-shell off' -ex run /tmp/e >&2"#;
        let outcome = fx.sandbox(DENY).run(&["sh", "-ec", script]);
        assert_eq!(outcome.exits(0).stdout, "one\ntwo\n./script three\nfour\nfive\nsix\n");
    });
}
