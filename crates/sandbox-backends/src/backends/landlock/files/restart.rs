//! Restarts a thread's `chdir` or `execve` with a different path.
//!
//! No other process can make these calls for the thread, and the path in a private directory is
//! longer than the original. The new path is therefore written below the thread's stack pointer,
//! and the init attaches briefly with ptrace to point the argument at it. The init does this
//! because a tracer receives `SIGCHLD`. The restarted call is checked like any other.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::open::OpenFlags;
use super::{Entry, Files, Resolved};
use crate::linux::init::{Fd, Init, Pid, Script};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::shebang::Shebang;

/// The number of bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u64 = 128;
/// The most that is written below the stack pointer. Some runtimes have stacks of a few kilobytes.
const MAX_STACK_BYTES: u64 = 1024;

impl Files {
    /// Returns `None` if no restart is needed, the host forbids ptrace, or the thread is already
    /// traced.
    pub(super) fn restart(&self, call: &Call, entry: &Entry) -> Option<Reply> {
        let interpreter = self.redirected_interpreter(call, entry);
        let mut stack =
            (entry.redirected || interpreter.is_some()).then(|| BelowStack::of(call))??;
        let arguments = match interpreter {
            None => [stack.push_c_string(entry.path.as_os_str())?, call.args[1]],
            // The kernel would look for the interpreter among the host's files, so it is executed
            // directly instead of the script.
            Some((interpreter, line)) => {
                let mut argv = vec![stack.push_c_string(line.interpreter.as_os_str())?];
                if let Some(argument) = &line.argument {
                    argv.push(stack.push_c_string(argument)?);
                }
                argv.push(call.args[0]);
                argv.extend(read_pointers(call, call.args[1])?.into_iter().skip(1).chain([0]));
                let argv: Vec<_> = argv.into_iter().flat_map(u64::to_ne_bytes).collect();
                [stack.push_c_string(interpreter.path.as_os_str())?, stack.push(&argv)?]
            }
        };
        restart_with_arguments(call, arguments, &self.init)
    }

    /// Returns the interpreter and `#!` line if the call executes a script whose interpreter is in
    /// a private directory.
    fn redirected_interpreter(&self, call: &Call, script: &Entry) -> Option<(Entry, Shebang)> {
        let found = rustix::fs::fstat(script.open_path().ok()?).ok()?;
        let is_program =
            found.st_mode & libc::S_IFMT == libc::S_IFREG && found.st_mode & 0o100 != 0;
        (call.number == libc::SYS_execve && is_program && script.rights.kernel_reads)
            .then_some(())?;
        let file =
            OpenFlags::new(libc::O_NOFOLLOW).open(&script.directory, script.name(), 0.into());
        let line = Shebang::read(std::fs::File::from(file.ok()?))?;
        match self.resolve(call, libc::AT_FDCWD, line.interpreter.as_os_str(), true) {
            Ok(Resolved::Entry(interpreter)) if interpreter.redirected => Some((interpreter, line)),
            _ => None,
        }
    }
}

/// The unused memory below a thread's stack pointer.
struct BelowStack<'a> {
    call: &'a Call,
    top: u64,
    used: u64,
}

impl<'a> BelowStack<'a> {
    fn of(call: &'a Call) -> Option<Self> {
        let state = std::fs::read_to_string(format!("/proc/{}/syscall", call.thread)).ok()?;
        let pointer = state.split_whitespace().nth(7)?.strip_prefix("0x")?;
        let top = u64::from_str_radix(pointer, 16).ok()?.checked_sub(RED_ZONE)?;
        Some(Self { call, top, used: 0 })
    }

    fn push(&mut self, bytes: &[u8]) -> Option<u64> {
        self.used += (bytes.len() as u64).next_multiple_of(8);
        let address = self.top.checked_sub(self.used).filter(|_| self.used <= MAX_STACK_BYTES)?;
        self.call.write(address, bytes).ok().and(Some(address))
    }

    fn push_c_string(&mut self, string: &OsStr) -> Option<u64> {
        self.push(&[string.as_bytes(), &[0]].concat())
    }
}

/// Reads a null-terminated array of pointers, if a copy of it could fit below the stack pointer.
fn read_pointers(call: &Call, address: u64) -> Option<Vec<u64>> {
    let mut bytes = [0; MAX_STACK_BYTES as usize];
    let read = call.read(address, &mut bytes).ok()?;
    let mut argv: Vec<_> =
        bytes[..read].as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
    argv.truncate(argv.iter().position(|word| *word == 0)?);
    Some(argv)
}

/// Restarts the call with `arguments` as its first two arguments.
fn restart_with_arguments(call: &Call, arguments: [u64; 2], init: &Init) -> Option<Reply> {
    let (mut script, thread, listener) =
        (Script::new(), Pid::from_raw(call.thread), Fd::received(0));
    script.step("restart a system call with another path");
    script.ptrace_seize(thread);
    script.if_succeeded(|script| {
        script.ptrace_interrupt(thread);
        script.seccomp_restart_call(listener, call.id).tolerate_all();
        script.wait_for_stop(thread);
        script.ptrace_set_arguments(thread, arguments);
        script.ptrace_detach(thread);
    });
    script.close(listener).tolerate_all();
    init.run_with(script, &[call.listener()]).ok()?;
    (!call.is_pending()).then_some(Reply::Taken)
}
