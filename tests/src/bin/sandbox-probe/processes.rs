//! Verbs on this process and on others.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::{Args, Attempt, done, value};

pub fn attempt(verb: &str, args: Args<'_>) -> Attempt {
    match verb {
        "echo" => value(args.bytes(0)),
        "env" => value(std::env::var_os(args.at(0)).ok_or(io::ErrorKind::NotFound)?.into_vec()),
        "cwd" => value(std::env::current_dir()?.into_os_string().into_vec()),
        "pid" => value(std::process::id().to_string()),
        "parent" => value(std::os::unix::process::parent_id().to_string()),
        "uid" => value(rustix::process::getuid().as_raw().to_string()),
        "exit" => std::process::exit(args.parse(0)),
        // Waits for a line or the end of the input.
        "pause" => done(io::stdin().read_line(&mut String::new())),
        "stdin" => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes)?;
            value(bytes)
        }
        "signal" => kill(args.parse(0), args.parse(1)),
        "raise" => kill(std::process::id().cast_signed(), args.parse(0)),
        "await-signal" => await_signal(args.parse(0)),
        "descriptors" => {
            // SAFETY: F_GETFD only asks, and takes any number.
            let open = (0..1024).filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } >= 0);
            value(open.map(|fd| fd.to_string()).collect::<Vec<_>>().join(" "))
        }
        // Takes a program and its arguments, and returns its exit code.
        "run" => {
            let status = Command::new(args.at(0)).args(&args.0[1..]).status()?;
            value(status.code().unwrap_or(-1).to_string())
        }
        "daemon" => daemon(args),
        _ => Ok(None),
    }
}

/// This avoids `current_exe`, which needs `/proc`.
pub fn own_path() -> OsString {
    std::env::args_os().next().unwrap_or_default()
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn kill(pid: i32, signal: i32) -> Attempt {
    if pid <= 0 {
        crate::misused("a signal goes to one process only");
    }
    // SAFETY: the call takes no pointer.
    done(check(unsafe { libc::kill(pid, signal) }))
}

/// Prints `ready` once the signal can no longer be missed.
fn await_signal(signal: i32) -> Attempt {
    let mut got = 0;
    // SAFETY: `set` is plain data that `sigemptyset` fills in; each pointer is to a live local.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        check(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
        println!("ready");
        libc::sigwait(&set, &mut got);
    }
    value(got.to_string())
}

/// Leaves a process in a session of its own that keeps standard error and a lock on a file. It
/// outlasts any test's deadline, but not by much.
fn daemon(args: Args<'_>) -> Attempt {
    let mut command = Command::new(own_path());
    command.arg("lock").arg(args.at(0)).args(["+", "sleep", "150"]);
    // SAFETY: `setsid` is one system call.
    unsafe { command.pre_exec(|| check(libc::setsid())) };
    let stdout = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?.stdout;
    let mut line = String::new();
    BufReader::new(stdout.ok_or(io::ErrorKind::BrokenPipe)?).read_line(&mut line)?;
    if line.starts_with("ok") { value("") } else { Err(io::Error::other(line)) }
}
