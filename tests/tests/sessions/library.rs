//! `sandbox_kit::Session`.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use sandbox_kit::session::{FileKind, LogStream};
use sandbox_kit::{CancellationToken, ErrorKind, Session, Stdio, Termination};
use sandbox_tests::{DEADLINE, Fixture, User, each_column_where, eventually};

use crate::{HAS_FORK_SERVER, hold_lock};

fn each_session(mut test: impl FnMut(&Fixture, Session)) {
    each_column_where(
        |column| ["namespaces", "landlock", "seatbelt"].contains(&column.name),
        |fx| {
            if fx.user == User::Current {
                let session = Session::with(|it| {
                    it.backend(fx.column.backend)
                        .workspace(fx.workspace(""))
                        .parent_env(fx.env.clone())
                        .read(fx.probe_path())
                });
                test(fx, session.expect("a session"));
            }
        },
    );
}

#[test]
fn many_threads_get_their_own_output() {
    each_session(|_, session| {
        std::thread::scope(|scope| {
            for thread in 0..16 {
                let session = &session;
                scope.spawn(move || {
                    for round in 0..20 {
                        let text = format!("{thread}-{round}");
                        session.write(&text, &*text).unwrap();
                        let output = session
                            .shell("cat $1; cat >&2; exit 3")
                            .arg(&text)
                            .stdin(Stdio::bytes(&*text))
                            .output()
                            .unwrap();
                        assert_eq!(
                            (&*output.stdout, &*output.stderr),
                            (text.as_bytes(), text.as_bytes())
                        );
                        assert_eq!(output.report.exit_code, Some(3));
                    }
                });
            }
        });
    });
}

#[test]
fn file_calls_work_as_the_standard_librarys_do() {
    each_session(|fx, session| {
        // APFS takes only UTF-8.
        let odd =
            OsStr::from_bytes(if cfg!(target_os = "macos") { b"a/b/?\n" } else { b"a/b/\xff\n" });
        session.create_dir_all("a/b").unwrap();
        session.create_dir_all("a/b").unwrap();
        session.write(odd, "text").unwrap();
        fx.symlink(&fx.mkdir("kept"), "a/link");
        fx.write("kept/file", "");
        let listed: Vec<_> =
            session.read_dir("a").unwrap().into_iter().map(|it| (it.name, it.kind)).collect();
        assert_eq!(listed, [("b".into(), FileKind::Directory), ("link".into(), FileKind::Symlink)]);
        let (found, real) =
            (session.metadata(odd).unwrap(), std::path::Path::new(&fx.workspace("")).join(odd));
        assert_eq!((found.kind, found.size), (FileKind::File, 4));
        let behind =
            real.metadata().unwrap().modified().unwrap().duration_since(found.modified).unwrap();
        assert!(
            if HAS_FORK_SERVER { behind.is_zero() } else { behind.as_secs() == 0 },
            "{behind:?}"
        );
        assert_eq!(session.metadata("a/link").unwrap().kind, FileKind::Directory);
        assert_eq!(session.symlink_metadata("a/link").unwrap().kind, FileKind::Symlink);

        session.rename(odd, "a/moved").unwrap();
        let mut appended = session.append("a/moved").unwrap();
        appended.write_all(b" more").and_then(|()| appended.finish()).unwrap();
        assert_eq!(session.read("a/moved").unwrap(), b"text more");
        let errors = [
            (session.read(odd).map(drop), libc::ENOENT),
            (session.create("none/file").map(drop), libc::ENOENT),
            (session.create_dir("a"), libc::EEXIST),
            (session.create_dir_all("a/moved"), libc::EEXIST),
            (session.remove_dir("a"), libc::ENOTEMPTY),
            (session.read_dir("a/moved").map(drop), libc::ENOTDIR),
        ];
        errors.into_iter().for_each(|(result, errno)| {
            assert_eq!(result.unwrap_err().raw_os_error(), Some(errno))
        });
        assert_eq!(session.read("a\0b").unwrap_err().kind(), io::ErrorKind::InvalidInput);

        (0..600).for_each(|it| drop(fx.write(format!("a/b/{it}"), "")));
        assert_eq!(session.read_dir("a/b").unwrap().len(), 600);
        session.remove_file("a/moved").and_then(|()| session.remove_dir_all("a")).unwrap();
        assert!(!fx.exists("a") && fx.exists("kept/file"));
    });
}

#[test]
fn a_large_file_streams_and_a_cut_stream_looks_cut() {
    each_session(|_, session| {
        let mut file = session.create("large").unwrap();
        io::copy(&mut io::repeat(7).take(20 << 20), &mut file).and_then(|_| file.finish()).unwrap();
        assert_eq!(
            io::copy(&mut session.open("large").unwrap(), &mut io::sink()).unwrap(),
            20 << 20
        );

        let (mut reader, writer) =
            (session.open("large").unwrap(), session.create("other").unwrap());
        session.stop().unwrap();
        for error in
            [io::copy(&mut reader, &mut io::sink()).unwrap_err(), writer.finish().unwrap_err()]
        {
            assert_eq!(
                error.downcast::<sandbox_kit::Error>().unwrap().kind(),
                ErrorKind::SessionEnded
            );
        }
    });
}

#[test]
fn a_terminal_has_a_size_a_name_and_input() {
    each_session(|_, session| {
        let mut command = session
            .shell("stty size; read -r word; stty size; test -c $(tty) && echo $word >/dev/tty");
        let mut child =
            command.terminal(10, 20).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "10 20");
        child.handle().resize(30, 40).unwrap();
        child.stdin.as_ref().unwrap().write_all(b"typed\n").unwrap();
        assert_eq!(lines.collect::<Vec<_>>(), ["typed", "30 40", "typed"]);
        assert!(child.wait().success());
        assert!(session.command("cat").terminal(10, 20).output().unwrap().report.success());
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn dropping_a_child_kills_a_running_command_but_not_what_a_finished_one_left() {
    each_session(|fx, session| {
        let left = session
            .shell(format!("{} >/dev/null & echo late >&2", hold_lock(fx, "left")))
            .output()
            .unwrap();
        let running =
            session.shell(hold_lock(fx, "running")).stdout(Stdio::null()).spawn().unwrap();
        eventually("both run", || fx.is_locked("left") && fx.is_locked("running"));
        drop(running);
        assert!(fx.is_locked("left") && !fx.is_locked("running"));
        let log = session.log(left.report.command_id.unwrap(), 0, Duration::ZERO).unwrap();
        assert!(log.is_running && log.chunks.is_empty());

        let id = session.shell("echo out").detach().unwrap();
        let chunk = &session.log(id, 0, DEADLINE).unwrap().chunks[0];
        assert_eq!((chunk.stream, &*chunk.bytes), (LogStream::Stdout, &b"out\n"[..]));

        let mut orphan = session.command("sleep").arg("180").spawn().unwrap();
        drop(session);
        assert!(!fx.is_locked("left"));
        assert_eq!(orphan.wait().error.map(|it| it.kind()), Some(ErrorKind::SessionEnded));
    });
}

#[test]
fn the_async_calls_do_the_same_and_can_be_cancelled() {
    each_session(|_, session| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (large, mut copy) = (vec![9; 3 << 20], Vec::new());
            session.write_from_async("large", &large[..]).await.unwrap();
            session.read_into_async("large", &mut copy).await.unwrap();
            assert!(copy == large);
            assert_eq!(session.read_dir_async(".").await.unwrap()[0].name, "large");

            let token = CancellationToken::new();
            let mut waiting = session
                .command("sleep")
                .arg("180")
                .cancel_on(token.clone())
                .spawn_async()
                .await
                .unwrap();
            assert_eq!(
                session.shell("echo $(wc -c <large)").output_async().await.unwrap().stdout,
                b"3145728\n"
            );
            token.cancel();
            assert_eq!(waiting.wait().await.termination, Termination::Cancelled);
            session.stop_async().await.unwrap();
            assert_eq!(
                session.shell(":").status_async().await.unwrap_err().kind(),
                ErrorKind::SessionEnded
            );
        });
    });
}
