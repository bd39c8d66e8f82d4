//! The library must not disturb the program that embeds it.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::fs;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::thread;

use sandbox_kit::{Command, Report, Termination};
use sandbox_tests::{Column, Fixture, User, each_column_where, eventually};

/// These tests inspect the whole process, so they run one at a time.
static TURN: Mutex<()> = Mutex::new(());

static OWN_PID: AtomicI32 = AtomicI32::new(0);
static FOREIGN_USES: AtomicUsize = AtomicUsize::new(0);

/// An allocator that counts calls from other processes. A child shares our memory until it execs,
/// so its calls are counted here.
struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn note_use() {
    let pid = rustix::process::getpid().as_raw_nonzero().get();
    if OWN_PID.compare_exchange(0, pid, SeqCst, SeqCst).is_err_and(|own| own != pid) {
        FOREIGN_USES.fetch_add(1, SeqCst);
    }
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_use();
        // SAFETY: our caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note_use();
        // SAFETY: as above, and `alloc` got the pointer from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The backends that start the init, as this user and on this kernel.
fn each_backend(mut test: impl FnMut(&Fixture)) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let plain = |it: &Column| matches!(it.name, "namespaces" | "landlock" | "bubblewrap");
    each_column_where(plain, |fx| {
        if fx.user == User::Current {
            test(fx);
        }
    });
}

fn probe(fx: &Fixture, words: &[&str]) -> Command {
    let mut command = Command::new(fx.probe_path());
    command.args(words).backend(fx.column.backend).parent_env(fx.env.iter().cloned());
    command.workspace(fx.workspace("")).read(fx.probe_path());
    command
}

#[test]
fn nothing_allocates_between_the_clone_and_the_exec() {
    extern "C" fn allocate(_: *mut c_void) -> c_int {
        drop(std::hint::black_box(Box::new(0)));
        0
    }
    each_backend(|fx| {
        FOREIGN_USES.store(0, SeqCst);
        assert_eq!(probe(fx, &["echo", "ran"]).output().unwrap().stdout, b"ok ran\n");
        assert_eq!(FOREIGN_USES.load(SeqCst), 0);

        let mut stack = vec![0_u128; 8192];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread is suspended while the child uses the stack and its allocator state.
        unsafe {
            let top = stack.as_mut_ptr_range().end.cast();
            let child = libc::clone(allocate, top, flags, std::ptr::null_mut());
            assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
        }
        assert_eq!(FOREIGN_USES.load(SeqCst), 2, "the control went unnoticed");
    });
}

/// The process state that the library could change by accident, as the calling thread sees it.
fn host_state() -> Vec<String> {
    let status = fs::read_to_string("/proc/thread-self/status").expect("procfs");
    let fields = ["Umask", "Uid", "Gid", "SigBlk", "SigIgn", "SigCgt", "Cap", "NoNew", "Seccomp"];
    let fields = status.lines().filter(|line| fields.iter().any(|it| line.starts_with(it)));
    let mut state: Vec<_> = fields.map(String::from).collect();
    for directory in ["/proc/thread-self/ns", "/proc/thread-self/fd"] {
        let entries = fs::read_dir(directory).expect("procfs").flatten();
        state.extend(entries.map(|it| format!("{:?}", it.path().read_link().ok())));
    }
    let files = ["cgroup", "limits"].map(|it| fs::read_to_string(format!("/proc/self/{it}")));
    state.extend(files.into_iter().flatten());
    let (subreaper, dumpable) =
        (rustix::process::child_subreaper(), rustix::process::dumpable_behavior());
    state.push(format!("{:?} {subreaper:?} {dumpable:?}", std::env::current_dir()));
    state
}

fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
    waitid(WaitId::All, Options::EXITED | Options::NOHANG | Options::NOWAIT).is_ok()
}

#[test]
fn many_threads_run_commands_and_the_host_stays_as_it_was() {
    each_backend(|fx| {
        let secret = fx.write(fx.outside("secret"), "hidden");
        let (before, variables) = (host_state(), std::env::vars_os().collect::<Vec<_>>());
        let work = |number: usize| {
            for _ in 0..4 {
                let mut command =
                    probe(fx, &["env", "NUMBER", "+", "descriptors", "+", "read", &secret]);
                command.env("NUMBER", number.to_string());
                // Neither a grant nor a file descriptor may cross to another thread's command.
                let granted = number.is_multiple_of(2);
                if granted {
                    command.read(&secret);
                }
                let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
                assert!(text.starts_with(&format!("ok {number}\nok 0 1 2\n")), "{text}");
                assert_eq!(text.contains("hidden"), granted, "{text}");
            }
        };
        thread::scope(|scope| {
            for number in 1..8 {
                scope.spawn(move || work(number));
            }
            work(0);
        });
        eventually("every child is reaped", || !has_children());
        eventually("every descriptor is closed", || host_state().len() <= before.len());
        assert_eq!(host_state(), before);
        assert!(std::env::vars_os().eq(variables), "the variables changed");
    });
}

#[test]
fn a_stored_report_still_reads_and_writes_back_the_same() {
    let stored = include_str!("fixtures/report-v1.json");
    let report: Report = serde_json::from_str(stored).unwrap();
    assert_eq!((report.termination, report.exit_status()), (Termination::Exited, 3));
    let written = serde_json::to_value(&report).unwrap();
    let stored: serde_json::Value = serde_json::from_str(stored).unwrap();
    for (field, value) in stored.as_object().unwrap() {
        assert_eq!(&written[field], value, "{field}");
    }
}
