//! Has a thread make its `chdir` or `execve` again, with another path.
//!
//! No other process can make those for it, and the path of a private directory is longer than the one
//! that it gave. So the new path goes below its stack, and the init, as its tracer for a moment,
//! points the argument there. The init does it because a tracer is sent `SIGCHLD`. The new call is
//! judged like any other.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::open::How;
use super::{Entry, Files, Found};
use crate::linux::init::{Fd, Init, Pid, Script};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::shebang::Shebang;

/// What a function may use below the stack pointer without moving it.
const RED_ZONE: u64 = 128;
/// Some runtimes have stacks of a few kilobytes.
const ROOM: u64 = 1024;

impl Files {
    /// `None` if there is no need, the host forbids tracing, or the thread has a tracer.
    pub(super) fn reissue(&self, call: &Call, entry: &Entry) -> Option<Reply> {
        let interpreter = self.moved_interpreter(call, entry);
        let mut stack = (entry.moved || interpreter.is_some()).then(|| BelowStack::of(call))??;
        let arguments = match interpreter {
            None => [stack.text(entry.path.as_os_str())?, call.args[1]],
            // The kernel would look for it among the host's files, so it is named in the script's place.
            Some((interpreter, line)) => {
                let mut words = vec![stack.text(line.interpreter.as_os_str())?];
                if let Some(argument) = &line.argument {
                    words.push(stack.text(argument)?);
                }
                words.push(call.args[0]);
                words.extend(pointers(call, call.args[1])?.into_iter().skip(1).chain([0]));
                let words: Vec<_> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
                [stack.text(interpreter.path.as_os_str())?, stack.put(&words)?]
            }
        };
        call_again(call, arguments, &self.init)
    }

    /// For the `execve` of a script whose interpreter lies in a private directory.
    fn moved_interpreter(&self, call: &Call, script: &Entry) -> Option<(Entry, Shebang)> {
        let found = rustix::fs::fstat(script.handle().ok()?).ok()?;
        let is_program =
            found.st_mode & libc::S_IFMT == libc::S_IFREG && found.st_mode & 0o100 != 0;
        (call.number == libc::SYS_execve && is_program && script.rights.kernel_reads)
            .then_some(())?;
        let file = How::new(libc::O_NOFOLLOW).open(&script.directory, script.name(), 0.into());
        let line = Shebang::read(std::fs::File::from(file.ok()?))?;
        match self.resolve(call, libc::AT_FDCWD, line.interpreter.as_os_str(), true) {
            Ok(Found::Entry(interpreter)) if interpreter.moved => Some((interpreter, line)),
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

    fn put(&mut self, bytes: &[u8]) -> Option<u64> {
        self.used += (bytes.len() as u64).next_multiple_of(8);
        let address = self.top.checked_sub(self.used).filter(|_| self.used <= ROOM)?;
        self.call.write(address, bytes).ok().and(Some(address))
    }

    fn text(&mut self, text: &OsStr) -> Option<u64> {
        self.put(&[text.as_bytes(), &[0]].concat())
    }
}

/// An array that ends in null, if a copy of it could fit.
fn pointers(call: &Call, address: u64) -> Option<Vec<u64>> {
    let mut bytes = [0; ROOM as usize];
    let read = call.read(address, &mut bytes).ok()?;
    let mut words: Vec<_> =
        bytes[..read].as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
    words.truncate(words.iter().position(|word| *word == 0)?);
    Some(words)
}

/// With these for its first two arguments.
fn call_again(call: &Call, arguments: [u64; 2], init: &Init) -> Option<Reply> {
    let (mut script, thread, listener) =
        (Script::new(), Pid::from_raw(call.thread), Fd::received(0));
    script.step("have a call made again with another path");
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
