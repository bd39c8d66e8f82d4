//! Verbs for Linux's own interfaces.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Args, Attempt, value};

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// This runs before `main`, because Rust's runtime ignores SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is installed.
        let before = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        IGNORED_SIGPIPE.store(before == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

pub fn attempt(verb: &str, args: Args<'_>) -> Attempt {
    match verb {
        // Takes a system call number and up to six integer arguments.
        "syscall" => {
            let word = |index| if index < args.0.len() { args.parse(index) } else { 0 };
            let [number, a, b, c, d, e, f]: [libc::c_long; 7] = std::array::from_fn(word);
            // SAFETY: tests pass no address but null, so the kernel touches none of our memory.
            match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
                -1 => Err(io::Error::last_os_error()),
                result => value(result.to_string()),
            }
        }
        // Returns a field of `/proc/self/status`.
        "status" => {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let field = |line| str::strip_prefix(line, args.text(0))?.strip_prefix(':');
            value(status.lines().find_map(field).ok_or(io::ErrorKind::NotFound)?.trim())
        }
        "parent-variables" => {
            value(std::fs::read(format!("/proc/{}/environ", std::os::unix::process::parent_id()))?)
        }
        "ignored-sigpipe" => value(IGNORED_SIGPIPE.load(Ordering::Relaxed).to_string()),
        #[cfg(target_arch = "x86_64")]
        "getpid-i386" => {
            let mut result = 20_i32;
            // SAFETY: the call takes no argument, and changes only the registers that are named.
            unsafe {
                std::arch::asm!("int 0x80", inout("eax") result, clobber_abi("C"));
            }
            if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { value("") }
        }
        _ => Ok(None),
    }
}
