//! A set-up as plain data: named steps, each some system calls for the init to make.
//!
//! Nothing here touches the host, so a plan can be printed and tested without being run.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::wire::{self, Op, arg, op};
use crate::{Error, ErrorKind};

/// Adds a system call to a script: `call!(script, SYS_close, slot)`.
macro_rules! call {
    ($script:expr, $name:ident $(, $arg:expr)* $(,)?) => {{
        let args = [$($crate::linux::init::Arg::from($arg)),*];
        $script.call(libc::$name, &args)
    }};
}
pub(crate) use call;

/// Where the init keeps a result. Slots last from one script to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(u8);

impl Slot {
    pub const COMMAND: Self = Self(wire::SLOT_COMMAND);
    pub const GROUP: Self = Self(wire::SLOT_GROUP);
    pub const LIFELINE: Self = Self(wire::SLOT_LIFELINE);
    /// The init's own descriptor for the command's terminal.
    pub const TERMINAL: Self = Self(wire::SLOT_RECEIVED + wire::MAX_RECEIVED as u8);
    /// The file system in which the mounts are put together.
    pub const STAGE: Self = Self(Self::TERMINAL.0 + 1);
    const FIRST_FREE: u8 = Self::STAGE.0 + 1;

    /// The descriptor at this place among those sent with the script.
    pub const fn received(index: u8) -> Self {
        Self(wire::SLOT_RECEIVED + index)
    }

    /// Past the real slots, until the script is encoded.
    const fn attached(index: usize) -> Self {
        Self((wire::SLOTS + index) as u8)
    }
}

/// Says what a descriptor is that the init sends out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    /// The seccomp listener.
    Listener,
    /// The file system that holds the private folders.
    PrivateFolders,
    /// The root of the sandbox's mounts.
    Root,
    /// The managed network's listeners.
    Proxy,
    DnsDatagrams,
    DnsStreams,
    Transparent,
    /// Unused TCP sockets in the sandbox's network namespace.
    Ipv4Socket,
    Ipv6Socket,
    /// A file of a container's.
    Opened,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arg {
    Integer(u64),
    Slot(Slot),
    /// The address of this offset into the script's data.
    Data(usize),
}

impl From<Slot> for Arg {
    fn from(slot: Slot) -> Self {
        Self::Slot(slot)
    }
}

macro_rules! integer_args {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Arg {
            fn from(value: $integer) -> Self {
                Self::Integer(value as u64)
            }
        }
    )*};
}
integer_args!(i32, u32, i64, u64, usize);

#[derive(Debug)]
pub(crate) struct Script {
    ops: Vec<Op>,
    data: Vec<u8>,
    steps: Vec<Step>,
    next_slot: u8,
    attached: Vec<Arc<File>>,
}

#[derive(Debug)]
struct Step {
    first_op: usize,
    /// What it does, in words that complete "cannot ...".
    action: String,
    tests_host: bool,
}

/// The op that was just added.
pub(crate) struct Added<'a>(&'a mut Op);

impl Added<'_> {
    pub fn save(self, slot: Slot) -> Self {
        self.0.result = slot.0;
        self
    }

    /// The script goes on after these errors.
    pub fn tolerate(self, errnos: &[i32]) -> Self {
        self.0.tolerated = errnos.iter().fold(0, |bits, errno| bits | 1 << errno.min(&63));
        self
    }

    pub fn tolerate_all(self) -> Self {
        self.0.tolerated = u64::MAX;
        self
    }
}

impl Script {
    pub fn new() -> Self {
        Self {
            ops: Vec::new(),
            data: Vec::new(),
            steps: Vec::new(),
            next_slot: Slot::FIRST_FREE,
            attached: Vec::new(),
        }
    }

    /// With room for a usual launch, so that it is never copied as it grows.
    pub fn for_launch() -> Self {
        Self { ops: Vec::with_capacity(320), data: Vec::with_capacity(8 << 10), ..Self::new() }
    }

    /// One that later scripts depend on, and are sent behind: if it fails, the init ends.
    pub fn for_prologue() -> Self {
        let mut script = Self::for_launch();
        script.push(op::INSIST, &[]);
        script
    }

    /// Names what the ops from here on do.
    pub fn step(&mut self, action: impl Into<String>) {
        self.steps.push(Step {
            first_op: self.ops.len(),
            action: action.into(),
            tests_host: false,
        });
    }

    /// If the kernel forbids or lacks the current step, the backend cannot work on this host.
    pub fn forbidding_means_unavailable(&mut self) {
        self.steps.last_mut().into_iter().for_each(|step| step.tests_host = true);
    }

    /// A slot that this script does not use yet. Take them outside loops: there are about a hundred.
    pub fn slot(&mut self) -> Slot {
        self.next_slot += 1;
        debug_assert!(usize::from(self.next_slot) <= wire::SLOTS);
        Slot(self.next_slot - 1)
    }

    /// In the command: a descriptor that travels with the script, after those of its sender. The
    /// init closes its own copy after the fork.
    pub fn attach(&mut self, file: &Arc<File>) -> Slot {
        self.attached.push(file.clone());
        Slot::attached(self.attached.len() - 1)
    }

    pub(super) fn attached(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.attached.iter().map(AsFd::as_fd)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Arg {
        self.data.resize(self.data.len().next_multiple_of(8), 0);
        self.data.extend_from_slice(bytes);
        Arg::Data(self.data.len() - bytes.len())
    }

    /// A C string. Resolving a job refuses any text that holds a NUL.
    pub fn text(&mut self, text: impl AsRef<OsStr>) -> Arg {
        let start = self.bytes(text.as_ref().as_bytes());
        self.data.push(0);
        start
    }

    /// A structure of 64-bit fields. The init fills in those that are slots or addresses.
    pub fn words(&mut self, words: &[Arg]) -> Arg {
        let start = self.bytes(&[]);
        for word in words {
            let field = Arg::Data(self.data.len());
            let known = if let Arg::Integer(value) = word { Some(*value) } else { None };
            self.data.extend_from_slice(&known.unwrap_or(0).to_ne_bytes());
            if known.is_none() {
                self.push(op::STORE, &[field, *word]);
            }
        }
        start
    }

    /// An array of C strings that ends in a null pointer.
    pub fn texts(&mut self, texts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Arg {
        let mut pointers: Vec<_> = texts.into_iter().map(|text| self.text(text)).collect();
        pointers.push(0.into());
        self.words(&pointers)
    }

    pub fn call(&mut self, syscall: libc::c_long, args: &[Arg]) -> Added<'_> {
        let added = self.push(op::CALL, args);
        added.0.syscall = syscall as u32;
        added
    }

    /// Adds ops that are passed over if the last one fails in a way that it tolerates.
    pub fn if_it_worked(&mut self, then: impl FnOnce(&mut Self)) {
        let first = self.ops.len();
        then(self);
        self.ops[first - 1].skip = (self.ops.len() - first) as u32;
    }

    /// Forks the command, which runs the ops of `command` while the init runs those that follow.
    pub fn fork(&mut self, command: impl FnOnce(&mut Self)) {
        self.step("fork the command");
        self.push(op::FORK, &[]).save(Slot::COMMAND);
        self.if_it_worked(command);
        for index in 0..self.attached.len() {
            call!(self, SYS_close, Slot::attached(index));
        }
    }

    /// In the command: joins a cgroup v2. Where `clone3` is allowed the command is born in it, since
    /// a move makes the kernel wait for every CPU.
    pub fn join_cgroup(&mut self, folder: &Arc<File>, procs: &Arc<File>) {
        let (folder, procs) = (self.attach(folder), self.attach(procs));
        if let Some(fork) = self.ops.iter_mut().rfind(|it| it.kind == op::FORK) {
            (fork.arg_kinds[0], fork.args[0]) = (arg::SLOT, folder.0.into());
        }
        self.push(op::JOIN_CGROUP, &[procs.into()]);
    }

    /// In the command: waits until the init has run the rest of the script.
    pub fn await_init(&mut self) {
        self.push(op::AWAIT_INIT, &[]);
    }

    /// Sends a descriptor to the library.
    pub fn send(&mut self, fd: Slot, tag: Tag) {
        self.push(op::SEND, &[fd.into(), (tag as u64).into()]);
        if tag == Tag::Listener {
            // With a copy kept here, a reported exec would wait for ever once the caller has died.
            call!(self, SYS_close, fd);
            // If the library cannot serve it, the launch fails, and then nothing may have run.
            self.push(op::AWAIT_CALLER, &[]);
        }
    }

    pub fn exec(&mut self, paths: Arg, arguments: Arg, environment: Arg) {
        self.push(op::EXEC, &[paths, arguments, environment]);
    }

    pub(super) fn signal_tree(&mut self, signal: i32) {
        self.push(op::SIGNAL_TREE, &[signal.into()]);
    }

    pub(super) fn acknowledge(&mut self) {
        self.push(op::ACKNOWLEDGE, &[]);
    }

    pub fn write_file(&mut self, folder: impl Into<Arg>, path: impl AsRef<OsStr>, bytes: &[u8]) {
        let (path, contents) = (self.text(path), self.bytes(bytes));
        let (flags, file) = (libc::O_WRONLY | libc::O_CLOEXEC, Slot(wire::SLOTS as u8 - 1));
        call!(self, SYS_openat, folder.into(), path, flags).save(file);
        call!(self, SYS_write, file, contents, bytes.len());
        call!(self, SYS_close, file);
    }

    pub fn into_steps(self) -> Vec<String> {
        self.steps.into_iter().map(|step| step.action).collect()
    }

    pub(super) fn is_exec(&self, index: usize) -> bool {
        self.ops.get(index).is_some_and(|it| it.kind == op::EXEC)
    }

    /// Says which step the op at this index failed in.
    pub(super) fn error(&self, index: usize, cause: io::Error) -> Error {
        use libc::{EACCES, EBUSY, EINVAL, ENOSPC, ENOSYS, EPERM, EROFS};
        let step = self.steps.iter().rev().find(|step| step.first_op <= index);
        let action = step.map_or("set up the sandbox", |step| &step.action);
        let tests_host = step.is_some_and(|step| step.tests_host);
        match cause.raw_os_error() {
            Some(EPERM | EACCES | ENOSYS | ENOSPC | EROFS | EINVAL | EBUSY) if tests_host => {
                Error::new(ErrorKind::Unavailable, format!("cannot {action}: {cause}"))
            }
            Some(ENOSPC) if action.starts_with("mask") || action.starts_with("pin") => {
                Error::policy(
                    "the policy needs more mounts than `fs.mount-max` allows; deny whole folders in \
                 place of their files",
                )
            }
            _ => Error::setup(action, cause),
        }
    }

    /// `given` descriptors are sent ahead of the attached ones.
    pub(super) fn encode(&self, given: usize) -> Vec<u8> {
        let first_attached = u64::from(wire::SLOT_RECEIVED) + given as u64;
        let mut bytes = Vec::with_capacity(16 + size_of_val(&*self.ops) + self.data.len());
        bytes.extend((self.ops.len() as u64).to_ne_bytes());
        bytes.extend((self.data.len() as u64).to_ne_bytes());
        for op in &self.ops {
            bytes.extend([op.kind, op.result]);
            bytes.extend(op.arg_kinds);
            bytes.extend(op.syscall.to_ne_bytes());
            bytes.extend(op.skip.to_ne_bytes());
            bytes.extend(op.tolerated.to_ne_bytes());
            for (kind, value) in op.arg_kinds.into_iter().zip(op.args) {
                let attached = value.checked_sub(wire::SLOTS as u64).filter(|_| kind == arg::SLOT);
                bytes.extend(attached.map_or(value, |index| first_attached + index).to_ne_bytes());
            }
        }
        bytes.extend_from_slice(&self.data);
        bytes
    }

    fn push(&mut self, kind: u8, args: &[Arg]) -> Added<'_> {
        let mut op = Op { kind, result: wire::SLOT_DISCARD, ..Op::default() };
        for (index, given) in args.iter().enumerate() {
            (op.arg_kinds[index], op.args[index]) = match *given {
                Arg::Integer(value) => (arg::INTEGER, value),
                Arg::Slot(slot) => (arg::SLOT, slot.0.into()),
                Arg::Data(offset) => (arg::DATA, offset as u64),
            };
        }
        let index = self.ops.len();
        self.ops.push(op);
        Added(&mut self.ops[index])
    }
}

// `words` puts 32-bit fields in the low half of a word.
const _: () = assert!(cfg!(target_endian = "little"));
