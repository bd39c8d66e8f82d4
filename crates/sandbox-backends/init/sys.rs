//! The entry point and raw system calls, in place of a C library.

use core::arch::{asm, global_asm};

// These are negated, as a system call returns them.
pub const ENOENT: isize = -2;
pub const EINTR: isize = -4;
pub const ENOMEM: isize = -12;

pub const SIGKILL: usize = 9;
pub const SIGTERM: usize = 15;
pub const SIGCHLD: usize = 17;
pub const SIGCONT: usize = 18;
pub const SIGSTOP: usize = 19;
pub const O_DIRECTORY: usize = if cfg!(target_arch = "x86_64") { 0o200_000 } else { 0o40_000 };
pub const O_NOFOLLOW: usize = O_DIRECTORY << 1;
/// `AT_FDCWD`.
pub const CWD: usize = -100_isize as usize;
/// -1, which `poll` ignores and every other call rejects.
pub const NO_FD: usize = usize::MAX;
pub const POLLIN: i16 = 1;
pub const CLOEXEC: usize = 0o2_000_000;

macro_rules! syscall_numbers {
    ($($name:ident = $x86_64:literal, $generic:literal;)*) => {
        $(pub const $name: usize = if cfg!(target_arch = "x86_64") { $x86_64 } else { $generic };)*
    };
}

syscall_numbers! {
    READ = 0, 63;
    WRITE = 1, 64;
    CLOSE = 3, 57;
    MMAP = 9, 222;
    MUNMAP = 11, 215;
    RT_SIGACTION = 13, 134;
    RT_SIGPROCMASK = 14, 135;
    IOCTL = 16, 29;
    PREAD64 = 17, 67;
    MREMAP = 25, 216;
    SHMCTL = 31, 195;
    GETPID = 39, 172;
    SOCKET = 41, 198;
    CONNECT = 42, 203;
    SENDTO = 44, 206;
    SENDMSG = 46, 211;
    RECVMSG = 47, 212;
    SOCKETPAIR = 53, 199;
    CLONE = 56, 220;
    EXECVE = 59, 221;
    WAIT4 = 61, 260;
    KILL = 62, 129;
    FCNTL = 72, 25;
    GETRUSAGE = 98, 165;
    PTRACE = 101, 117;
    SETSID = 112, 157;
    FSTATFS = 138, 44;
    PRCTL = 157, 167;
    GETDENTS64 = 217, 61;
    CLOCK_GETTIME = 228, 113;
    EXIT_GROUP = 231, 94;
    WAITID = 247, 95;
    OPENAT = 257, 56;
    READLINKAT = 267, 78;
    PPOLL = 271, 73;
    SIGNALFD4 = 289, 74;
    DUP3 = 292, 24;
    SCHED_SETATTR = 314, 274;
    SCHED_GETATTR = 315, 275;
    STATX = 332, 291;
    CLONE3 = 435, 435;
    CLOSE_RANGE = 436, 436;
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the Linux backends exist for x86_64 and aarch64 only");

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym crate::main);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym crate::main);

/// Makes a system call and returns its result, which is a negated errno on failure.
///
/// # Safety
/// Every pointer argument must be valid for the reads and writes that the system call makes.
pub unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let at = |index: usize| given.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the registers follow the kernel's calling convention, and the caller guarantees that
    // the arguments are valid.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") at(0), in("rsi") at(1),
            in("rdx") at(2), in("r10") at(3), in("r8") at(4), in("r9") at(5),
            out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") at(0) => result, in("x1") at(1),
            in("x2") at(2), in("x3") at(3), in("x4") at(4), in("x5") at(5), options(nostack));
    }
    result
}

pub fn address<T: ?Sized>(value: &mut T) -> usize {
    core::ptr::from_mut(value).cast::<u8>() as usize
}

pub fn read(fd: usize, buffer: &mut [u8]) -> isize {
    // SAFETY: the buffer is writable for its length.
    unsafe { call(READ, [fd, address(buffer), buffer.len()]) }
}

pub fn write<T>(fd: usize, mut value: T) {
    // SAFETY: the value is readable for its size.
    unsafe { call(WRITE, [fd, address(&mut value), size_of::<T>()]) };
}

pub fn close(fd: usize) {
    // SAFETY: the call is passed no pointer.
    unsafe { call(CLOSE, [fd]) };
}

/// Returns whether the signal was sent.
pub fn kill(target: isize, signal: usize) -> bool {
    // SAFETY: the call is passed no pointer.
    unsafe { call(KILL, [target as usize, signal]) == 0 }
}

/// Returns whether this is the init of a PID namespace.
pub fn is_pid_one() -> bool {
    // SAFETY: the call is passed no pointer.
    unsafe { call(GETPID, []) == 1 }
}

/// Maps new private memory for reading and writing. Returns its address or a negated errno.
pub fn map_anonymous(length: usize, flags: usize) -> isize {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: this creates a new mapping, and changes no existing memory.
    unsafe { call(MMAP, [0, length, READ_WRITE, PRIVATE_ANONYMOUS | flags, NO_FD]) }
}

/// Waits for events on file descriptors, for at most `micros`. Returns whether each has one, or
/// `None` if the call failed.
pub fn poll<const N: usize>(fds: [(usize, i16); N], micros: Option<u64>) -> Option<[bool; N]> {
    #[repr(C)]
    struct PollFd(i32, i16, i16);
    let mut polls = fds.map(|(fd, events)| PollFd(fd as i32, events, 0));
    let mut timeout = micros.map(|micros| [micros / 1_000_000, micros % 1_000_000 * 1000]);
    let args = [address(&mut polls), N, timeout.as_mut().map_or(0, address)];
    // SAFETY: `polls` is an array of `N` `pollfd` structures, and `timeout` is a `timespec`.
    matches!(unsafe { call(PPOLL, args) }, EINTR | 0..).then(|| polls.map(|it| it.2 != 0))
}

/// Asks for a short time slice. From Linux 6.12 the scheduler then runs this process as soon as it
/// wakes, ahead of busy ones, although it gets no larger share.
pub fn shorten_time_slice() {
    const SLICE_NANOS: u64 = 500_000;
    let mut attributes = [0_u64; 6];
    // SAFETY: `attributes` has the size of a `sched_attr`, which the first call fills in.
    unsafe {
        if call(SCHED_GETATTR, [0, address(&mut attributes), size_of_val(&attributes)]) == 0 {
            attributes[3] = SLICE_NANOS;
            call(SCHED_SETATTR, [0, address(&mut attributes)]);
        }
    }
}

/// Reads and resets a non-blocking eventfd.
pub fn take_count(eventfd: usize) -> u64 {
    let mut count = [0; 8];
    read(eventfd, &mut count);
    u64::from_ne_bytes(count)
}

/// Returns the monotonic clock in microseconds.
pub fn now() -> u64 {
    clock(1)
}

/// Returns this process's CPU time in microseconds.
pub fn cpu_time() -> u64 {
    clock(2)
}

fn clock(id: usize) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: `time` has the size of a `timespec`.
    unsafe { call(CLOCK_GETTIME, [id, address(&mut time)]) };
    time[0] * 1_000_000 + time[1] / 1000
}

/// Returns the CPU time of all reaped descendants in microseconds, and the largest RSS of one in
/// bytes.
pub fn usage_of_children() -> (u64, u64) {
    const RUSAGE_CHILDREN: usize = usize::MAX;
    let mut usage = [0_u64; 18];
    // SAFETY: `usage` has the size of a `rusage`.
    unsafe { call(GETRUSAGE, [RUSAGE_CHILDREN, address(&mut usage)]) };
    ((usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3], usage[4] << 10)
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: the call is passed no pointer.
        unsafe { call(EXIT_GROUP, [status]) };
    }
}

pub fn set_signal_mask(mut mask: u64) {
    const SIG_SETMASK: usize = 2;
    // SAFETY: `mask` is readable for the 8 bytes passed as its size.
    unsafe { call(RT_SIGPROCMASK, [SIG_SETMASK, address(&mut mask), 0, 8]) };
}

/// Resets every signal to its default action. An ignored signal stays ignored across `exec`, so the
/// command would otherwise inherit the caller's dispositions.
pub fn reset_signal_actions() {
    for signal in 1..=64 {
        // SAFETY: four zero words are the kernel's `sigaction` for the default action.
        unsafe { call(RT_SIGACTION, [signal, address(&mut [0_usize; 4]), 0, 8]) };
    }
}

// The compiler emits calls to these two functions. Volatile writes keep it from compiling their
// loops into recursive calls.

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: the compiler passes `length` writable bytes.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: the compiler passes two valid, non-overlapping ranges of `length` bytes.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(*from.add(index)) });
    to
}
