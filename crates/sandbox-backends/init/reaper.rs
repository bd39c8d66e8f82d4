//! The parent of one command of a session at a time. It is a subreaper, so it can end that command's
//! whole process tree and no other.
//!
//! It runs scripts as the init does. But what a command leaves in the background lives on, until it
//! exits or the library closes the socket. After a command that leaves nothing, it takes the next.

use core::sync::atomic::Ordering;

use crate::channel;
use crate::limits::Limits;
use crate::process_tree::{self, LARGEST_CHILD};
use crate::script::Interpreter;
use crate::sys::{self, POLLIN, call};
use crate::wire::event;

pub fn run(socket: usize) -> ! {
    let socket = channel::adopt(socket);
    let signal_fd = process_tree::adopt_orphans();
    // SAFETY: the call is passed no pointer.
    unsafe { call(sys::SETSID, []) };
    channel::send(event::DONE, &[]);

    let mut interpreter = Interpreter::for_reaper();
    let (mut status, mut earlier_cpu_time, mut has_leftovers) = (None, 0, false);
    let mut report = |interpreter: &mut Interpreter, status: u32, has_leftovers: bool| {
        let cpu_time = sys::usage_of_children().0;
        let used = cpu_time - core::mem::replace(&mut earlier_cpu_time, cpu_time);
        let [reason, wall_time, ..] = interpreter.limits.finish();
        let peak = LARGEST_CHILD.load(Ordering::Relaxed);
        LARGEST_CHILD.store(0, Ordering::Relaxed);
        let values = [status.into(), used, peak, has_leftovers.into(), reason, wall_time];
        channel::send(event::EXITED, &values);
        interpreter.limits = Limits::new();
    };
    while let Some([has_signal, has_script]) =
        sys::poll([signal_fd, socket].map(|fd| (fd, POLLIN)), interpreter.limits.until_next_check())
    {
        if has_signal {
            status = interpreter.reap(signal_fd).or(status);
            let has_children = process_tree::has_children();
            if let Some(ended) =
                status.take_if(|_| !(interpreter.limits.terminating && has_children))
            {
                has_leftovers = has_children;
                report(&mut interpreter, ended, has_leftovers);
                // The grace period of a later `TERMINATE` needs the clock.
                if has_leftovers {
                    interpreter.limits.start();
                }
            } else if has_leftovers && !has_children {
                break;
            }
        }
        if has_script && interpreter.run_next_script().is_none()
            || interpreter.limits.check(false).is_break()
        {
            break;
        }
    }
    let (status, _) = process_tree::kill_all(interpreter.command(), status);
    report(&mut interpreter, status, false);
    sys::exit(0)
}
