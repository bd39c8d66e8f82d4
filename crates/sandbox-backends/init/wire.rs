//! What the library and the init say to each other. Both compile this file.
//!
//! The library sends scripts: a [`Header`], then its [`Op`]s, then the data that they point into.
//! The init answers with [`Event`]s. Either may carry descriptors. Both ends run on one machine,
//! so integers are in its byte order.

/// How many values a script can keep.
pub const SLOTS: usize = 128;
/// Holds the command's process id once it is forked.
pub const SLOT_COMMAND: u8 = 0;
/// Holds that id negated, which names its process group to `kill`.
pub const SLOT_GROUP: u8 = 1;
/// Where a result goes that nobody wants.
pub const SLOT_DISCARD: u8 = 2;
/// If not 0, a descriptor that ends the run by becoming readable.
pub const SLOT_LIFELINE: u8 = 3;
/// The first of the slots that hold the descriptors which came with a script.
pub const SLOT_RECEIVED: u8 = 4;
/// How many descriptors can come with a script.
pub const MAX_RECEIVED: usize = 12;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub ops: u64,
    pub data_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Op {
    /// One of [`op`].
    pub kind: u8,
    /// The slot for the result.
    pub result: u8,
    /// One of [`arg`] for each of `args`.
    pub arg_kinds: [u8; 6],
    pub syscall: u32,
    /// How many ops to pass over after a tolerated failure.
    pub skip: u32,
    /// Bit N tolerates errno N; bit 63 stands for every larger one too.
    pub tolerated: u64,
    pub args: [u64; 6],
}

pub mod op {
    /// Makes a system call.
    pub const CALL: u8 = 0;
    /// Writes the word `args[1]` to the address `args[0]`.
    pub const STORE: u8 = 1;
    /// Sends descriptor `args[0]` under the tag `args[1]`.
    pub const SEND: u8 = 2;
    /// Forks the command, which runs the next `skip` ops while the init runs those after them.
    /// If not 0, `args[0]` is a cgroup that it should be born in.
    pub const FORK: u8 = 3;
    /// In the command: waits until the init has run the rest of the script.
    pub const AWAIT_INIT: u8 = 4;
    /// Executes the first of the paths `args[0]` that will run, with `args[1]` and `args[2]`.
    pub const EXEC: u8 = 5;
    /// Sends signal `args[0]` to the whole tree.
    pub const SIGNAL_TREE: u8 = 6;
    /// Answers with [`event::DONE`](super::event::DONE).
    pub const ACKNOWLEDGE: u8 = 7;
    /// In the command: waits for a byte from the library, and exits if none comes.
    pub const AWAIT_CALLER: u8 = 8;
    /// If an op after this one fails, the init ends, so that no script behind this one runs.
    pub const INSIST: u8 = 9;
    /// In the command: unless it was born in its cgroup, joins it by the file `args[0]`.
    pub const JOIN_CGROUP: u8 = 16;
}

pub mod arg {
    pub const INTEGER: u8 = 0;
    /// The value in a slot.
    pub const SLOT: u8 = 1;
    /// The address of an offset into the script's data.
    pub const DATA: u8 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    /// One of [`event`].
    pub kind: u64,
    pub values: [u64; 4],
}

pub mod event {
    /// The command was executed.
    pub const STARTED: u64 = 1;
    /// The index of the op that failed, and its errno. The rest of its script did not run.
    pub const FAILED: u64 = 2;
    /// The tag of the descriptor that comes with it.
    pub const DESCRIPTOR: u64 = 3;
    /// The signal that stopped the command.
    pub const STOPPED: u64 = 4;
    /// The tree is gone: the command's wait status, CPU microseconds, the largest resident size of
    /// one process in KiB, and how many processes outlived the command.
    pub const EXITED: u64 = 5;
    /// A script got as far as its `ACKNOWLEDGE`.
    pub const DONE: u64 = 6;
}
