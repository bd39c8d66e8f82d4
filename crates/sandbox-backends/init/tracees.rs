//! Traces a thread through one system call whose arguments are replaced, and then restores them.
//!
//! The call may block, and waits for the supervisor in any case. So the init never waits for it, and
//! handles each stop from its main loop.

use crate::list::List;
use crate::sys::{self, address, call};

const X86: bool = cfg!(target_arch = "x86_64");

/// `struct user_regs_struct`, and the indices of the registers in it.
type Registers = [usize; if X86 { 27 } else { 34 }];
const ARGUMENTS: [usize; 4] = if X86 { [14, 13, 12, 7] } else { [0, 1, 2, 3] };
const RESULT: usize = if X86 { 10 } else { 0 };
const PROGRAM_COUNTER: usize = if X86 { 16 } else { 32 };
/// Only x86-64 passes the call's number in the register that then gets the result.
const ORIG_RAX: usize = 15;
const SYSCALL_INSTRUCTION_BYTES: usize = if X86 { 2 } else { 4 };

const PTRACE_DETACH: usize = 17;
const PTRACE_SYSCALL: usize = 24;
const PTRACE_GETEVENTMSG: usize = 0x4201;
const PTRACE_GETREGSET: usize = 0x4204;
const PTRACE_SETREGSET: usize = 0x4205;
const EVENT_EXEC: u32 = 4;
const SYSCALL_STOP: u32 = 0x85;
const SYSCALL_ENTRY: usize = 1;
/// The results with which the kernel restarts a call once it has handled a signal.
const RESTARTS: core::ops::RangeInclusive<isize> = -516..=-512;

#[derive(Clone, Copy)]
struct Tracee {
    /// 0 marks an unused entry.
    thread: usize,
    arguments: [usize; 4],
    repeats: bool,
}

pub struct Tracees(List<Tracee>);

impl Tracees {
    pub const fn new() -> Self {
        Self(List::new())
    }

    /// Resumes a thread that has stopped with a call to restart. It is only detached if its
    /// arguments are not `old`, since it has then moved on from that call.
    pub fn replace_arguments(
        &mut self,
        thread: usize,
        old: [usize; 4],
        new: [usize; 4],
        repeats: bool,
    ) {
        let mut registers = registers_of(thread);
        let is_same = ARGUMENTS.iter().zip(old).all(|(index, value)| registers[*index] == value);
        if is_same && self.add(Tracee { thread, arguments: old, repeats }).is_some() {
            set_arguments(&mut registers, new);
            transfer(PTRACE_SETREGSET, thread, &mut registers);
            resume(PTRACE_SYSCALL, thread, 0);
        } else {
            resume(PTRACE_DETACH, thread, 0);
        }
    }

    /// Takes a wait status, and returns whether it was the stop of one of these tracees.
    pub fn handle(&mut self, thread: usize, status: u32) -> bool {
        let (is_stop, signal, event) = (status & 0xff == 0x7f, status >> 8 & 0xff, status >> 16);
        if is_stop && event == EVENT_EXEC {
            // The thread has taken its process's id, and its registers are the new program's.
            self.take(event_message(thread));
            self.take(thread);
            resume(PTRACE_DETACH, thread, 0);
            return true;
        }
        let Some(tracee) = self.take(thread).filter(|_| is_stop) else { return false };
        let mut registers = registers_of(thread);
        let (is_in_call, result) = (signal == SYSCALL_STOP, registers[RESULT]);
        let goes_on =
            || event_message(thread) == SYSCALL_ENTRY || RESTARTS.contains(&(result as isize));
        if is_in_call && goes_on() {
            self.add(tracee);
            resume(PTRACE_SYSCALL, thread, 0);
            return true;
        }
        // Either the call has ended, or a signal came first and the thread will restart its own.
        set_arguments(&mut registers, tracee.arguments);
        if is_in_call && tracee.repeats {
            registers[PROGRAM_COUNTER] -= SYSCALL_INSTRUCTION_BYTES;
            if X86 {
                registers[RESULT] = registers[ORIG_RAX];
            }
        } else if is_in_call {
            registers[RESULT] = result;
        }
        transfer(PTRACE_SETREGSET, thread, &mut registers);
        resume(PTRACE_DETACH, thread, if is_in_call || event != 0 { 0 } else { signal });
        true
    }

    fn add(&mut self, tracee: Tracee) -> Option<()> {
        let Some(unused) = self.0.iter_mut().find(|it| it.thread == 0) else {
            return self.0.push(tracee);
        };
        *unused = tracee;
        Some(())
    }

    fn take(&mut self, thread: usize) -> Option<Tracee> {
        let entry = self.0.iter_mut().find(|it| it.thread == thread)?;
        Some(core::mem::replace(entry, Tracee { thread: 0, ..*entry }))
    }
}

fn set_arguments(registers: &mut Registers, values: [usize; 4]) {
    ARGUMENTS.iter().zip(values).for_each(|(index, value)| registers[*index] = value);
}

/// Returns zeros if the thread has been killed, in which case every later request fails too.
fn registers_of(thread: usize) -> Registers {
    let mut registers = [0; _];
    transfer(PTRACE_GETREGSET, thread, &mut registers);
    registers
}

fn transfer(request: usize, thread: usize, registers: &mut Registers) {
    const NT_PRSTATUS: usize = 1;
    let mut vector = [address(registers), size_of::<Registers>()];
    // SAFETY: `vector` is an `iovec` that describes `registers`, which is readable and writable.
    unsafe { call(sys::PTRACE, [request, thread, NT_PRSTATUS, address(&mut vector)]) };
}

fn event_message(thread: usize) -> usize {
    let mut message = 0_usize;
    // SAFETY: the request writes one word.
    unsafe { call(sys::PTRACE, [PTRACE_GETEVENTMSG, thread, 0, address(&mut message)]) };
    message
}

fn resume(request: usize, thread: usize, signal: u32) {
    // SAFETY: the call is passed no pointer.
    unsafe { call(sys::PTRACE, [request, thread, 0, signal as usize]) };
}
