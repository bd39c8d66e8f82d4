//! The init of a Linux sandbox: a static program of about 30 KiB, with no C library.
//!
//! Its only argument names its socket to the library. It runs the scripts that arrive there, one of
//! which forks and executes the command. When the command exits or the socket closes, or a limit is
//! exceeded, it kills every remaining process. It starts with an empty environment and shares none
//! of the caller's memory. In a session the command is a [`fork_server`].

#![no_std]
#![no_main]
#![warn(clippy::undocumented_unsafe_blocks)]

mod channel;
mod file;
mod fork_server;
mod limits;
mod list;
mod process_tree;
mod reaper;
mod script;
mod sys;
mod tracees;
#[allow(dead_code, reason = "the library uses the rest")]
mod wire;

use sys::POLLIN;

/// # Safety
/// `stack` must be the initial stack pointer, where the kernel put `argc` and `argv`.
unsafe extern "C" fn main(stack: *const usize) -> ! {
    sys::set_signal_mask(u64::MAX);
    sys::reset_signal_actions();
    // SAFETY: `_start` passes the initial stack pointer.
    let channel = channel::open(unsafe { first_argument(stack) });
    let signal_fd = process_tree::adopt_orphans();

    let mut interpreter = script::Interpreter::new();
    let mut status = None;
    loop {
        let limits = &interpreter.limits;
        let fds = [signal_fd, channel, interpreter.caller_pidfd(), limits.wake_fd()];
        let Some([has_signal, has_script, false, is_woken]) =
            sys::poll(fds.map(|fd| (fd, POLLIN)), limits.until_next_check())
        else {
            break;
        };
        if has_signal {
            status = interpreter.reap(signal_fd).or(status);
            if status.is_some() && !(interpreter.limits.terminating && process_tree::has_children())
            {
                break;
            }
        }
        if has_script && interpreter.run_next_script().is_none()
            || interpreter.limits.check(is_woken).is_break()
        {
            break;
        }
    }

    let (status, survivors) = process_tree::kill_all(interpreter.command(), status);
    let (cpu_time, largest_process) = sys::usage_of_children();
    let [reason, wall_time, peak, peak_threads] = interpreter.limits.finish();
    let peak = peak.max(largest_process);
    let values = [status.into(), cpu_time, peak, survivors, reason, wall_time, peak_threads];
    channel::send(wire::event::EXITED, &values);
    channel::wait_for_release();
    sys::exit(0)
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
