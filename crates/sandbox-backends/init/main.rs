//! The init of a Linux sandbox: a static program of a few kilobytes, with no C library.
//!
//! Its only argument names its socket to the library. It runs the scripts that arrive there, one of
//! which forks and executes the command. When the command exits or the socket closes, it kills
//! every remaining process. It starts with an empty environment and shares none of the caller's
//! memory.

#![no_std]
#![no_main]
#![warn(clippy::undocumented_unsafe_blocks)]

mod channel;
mod process_tree;
mod script;
mod sys;
#[allow(dead_code, reason = "the library uses the rest")]
mod wire;

use sys::{address, call};

#[repr(C)]
struct PollFd {
    fd: i32,
    events: i16,
    revents: i16,
}

/// # Safety
/// `stack` must be the initial stack pointer, where the kernel put `argc` and `argv`.
unsafe extern "C" fn main(stack: *const usize) -> ! {
    const PR_SET_CHILD_SUBREAPER: usize = 36;
    const POLLIN: i16 = 1;
    sys::set_signal_mask(u64::MAX);
    sys::reset_signal_actions();
    // SAFETY: `_start` passes the initial stack pointer.
    let channel = channel::open(unsafe { first_argument(stack) });
    let mut mask = 1_u64 << (sys::SIGCHLD - 1);
    // SAFETY: the only pointer is to `mask`, which is readable for the 8 bytes passed as its size.
    let (reaper, signal_fd) = unsafe {
        (
            call(sys::PRCTL, [PR_SET_CHILD_SUBREAPER, 1]),
            call(sys::SIGNALFD4, [usize::MAX, address(&mut mask), 8, sys::CLOEXEC]),
        )
    };
    if reaper < 0 || signal_fd < 0 {
        sys::exit(125);
    }

    let mut interpreter = script::Interpreter::new();
    let mut status = None;
    loop {
        let fds = [signal_fd as usize, channel, interpreter.caller_pidfd()];
        let mut polls = fds.map(|fd| PollFd { fd: fd as i32, events: POLLIN, revents: 0 });
        // SAFETY: `polls` is an array of `fds.len()` `pollfd` structures.
        match unsafe { call(sys::PPOLL, [address(&mut polls), fds.len()]) } {
            sys::EINTR | 0.. if polls[2].revents == 0 => {}
            _ => process_tree::kill_all_and_exit(interpreter.command(), status),
        }
        if polls[0].revents != 0 {
            sys::read(signal_fd as usize, &mut [0; 128]);
            if let Some(ended) = process_tree::reap(interpreter.command()) {
                status = Some(ended);
                interpreter.forget_command();
            }
            if status.is_some() && !(interpreter.terminating && process_tree::has_children()) {
                process_tree::kill_all_and_exit(interpreter.command(), status);
            }
        }
        if polls[1].revents != 0 && interpreter.run_next_script().is_none() {
            process_tree::kill_all_and_exit(interpreter.command(), status);
        }
    }
}

/// # Safety
/// `stack` must be the initial stack pointer, as for [`main`].
unsafe fn first_argument(stack: *const usize) -> &'static [u8] {
    // SAFETY: the kernel puts `argc` pointers to C strings after `argc`, and never frees them.
    unsafe {
        if *stack < 2 {
            sys::exit(125);
        }
        let start = *stack.add(2) as *const u8;
        let length = (0..).take_while(|index| start.add(*index).read_volatile() != 0).count();
        core::slice::from_raw_parts(start, length)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::exit(125)
}
