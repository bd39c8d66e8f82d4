//! Input, output and their flow control.

use sandbox_kit::Termination;
use sandbox_protocol::messages::{ProcessWrite, Sandbox, Signal, Stream, TerminalSize};
use sandbox_protocol::{ErrorKind, MAX_DATA_BYTES};
use sandbox_tests::each_user;

use crate::support::{Served, in_box, process, report, sh, wait_for};

#[test]
fn bytes_pass_unchanged_through_a_small_window() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        let bytes: Vec<_> = (0..1_500_000).map(|it| (it % 251) as u8).collect();
        let cat = || process(sh("cat; echo end >&2")).open_stdin(true).window(10_000_u64);
        for request in [cat().session("box"), cat().sandbox(Sandbox::new())] {
            let running = served.start(&request).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| running.write(&bytes).and_then(|()| running.close_stdin()).unwrap());
                let output = running.wait_with_output().unwrap();
                assert!(output.stdout == bytes && output.stderr == b"end\n");
            });
        }
        let both = in_box("echo 1; echo 2 >&2; cat").merge_stderr(true).input(&b"3"[..]);
        assert_eq!(served.finish(&both).stdout, b"1\n2\n3");
    });
}

#[test]
fn a_slow_reader_holds_up_only_its_own_command() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        // The client drops the connection if a byte is sent past the window.
        let flood = process(sh("head -c 50000000 /dev/zero; touch done")).window(1000_u64);
        let flood = served.start(&flood.session("box")).unwrap();
        wait_for(&flood, "\0");
        (0..20).for_each(|_| assert_eq!(served.shell("echo alive"), "alive\n"));
        assert!(!fx.exists("done"));

        flood.signal(Signal::Kill).unwrap();
        assert_eq!(report(&flood.wait_with_output().unwrap()).termination, Termination::Cancelled);

        let running = served.start(&process(sh("yes")).session("box")).unwrap();
        running.close_output(Stream::Stdout);
        assert_eq!(running.wait_with_output().unwrap().exit.status, 128 + libc::SIGPIPE);
    });
}

#[test]
fn input_that_is_not_read_is_bounded_and_holds_up_no_signal() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        let request = process(sh("exec sleep 100")).session("box").open_stdin(true);
        let running = served.start(&request).unwrap();
        let write = |offset: u64, size| {
            served.send(&ProcessWrite::new(&request.process, offset, vec![0; size])).unwrap()
        };
        assert!(write(1, 1).wait().unwrap_err().to_string().contains("offset"));

        let size = MAX_DATA_BYTES as u64 / 8;
        let blocked = write(0, size as usize);
        let mut queued: Vec<_> = (0..300).map(|index| write(size + index, 1)).collect();
        assert_eq!(queued.pop().unwrap().wait().unwrap_err().kind(), ErrorKind::Limit);
        running.signal(Signal::Terminate).unwrap();
        assert_eq!(blocked.wait().unwrap_err().errno(), Some(libc::EPIPE));
        assert_eq!(running.wait_with_output().unwrap().exit.status, 128 + libc::SIGTERM);
    });
}

#[test]
fn a_terminal_is_typed_into_and_resized() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        let shell = process(sandbox_protocol::messages::Command::new().interactive(true));
        let shell =
            shell.session("box").open_stdin(true).terminal(TerminalSize::new(24_u16, 80_u16));
        let running = served.start(&shell).unwrap();
        running.write(b"stty size\n").unwrap();
        wait_for(&running, "24 80");
        running.resize(30, 100).unwrap();
        running.write(b"stty size; exit 7\n").unwrap();
        wait_for(&running, "30 100");
        assert_eq!(running.wait_with_output().unwrap().exit.status, 7);
    });
}
