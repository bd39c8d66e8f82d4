//! System V IPC. The command has a private key space, and can use only the IDs of its own objects.

use std::collections::HashMap;

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, c_long};
use rustix::io::Errno;

use super::Outcome;
use crate::linux::seccomp::{Action, Call, Filter, Reply};
use crate::sys::sysv_ipc::Ipc;

const MAX_OBJECTS: usize = 4096;

#[derive(Clone, Copy)]
enum Operation {
    /// The value is the index of the flags argument.
    Get(usize),
    Use,
    /// The value is the index of the command argument.
    Control(usize),
}

const CALLS: &[(c_long, Ipc, Operation)] = &[
    (libc::SYS_shmget, Ipc::Memory, Operation::Get(2)),
    (libc::SYS_shmat, Ipc::Memory, Operation::Use),
    (libc::SYS_shmctl, Ipc::Memory, Operation::Control(1)),
    (libc::SYS_semget, Ipc::Semaphores, Operation::Get(2)),
    (libc::SYS_semop, Ipc::Semaphores, Operation::Use),
    (libc::SYS_semtimedop, Ipc::Semaphores, Operation::Use),
    (libc::SYS_semctl, Ipc::Semaphores, Operation::Control(2)),
    (libc::SYS_msgget, Ipc::Queue, Operation::Get(1)),
    (libc::SYS_msgsnd, Ipc::Queue, Operation::Use),
    (libc::SYS_msgrcv, Ipc::Queue, Operation::Use),
    (libc::SYS_msgctl, Ipc::Queue, Operation::Control(1)),
];

pub(super) fn add_filter_rules(filter: &mut Filter) {
    for (number, ..) in CALLS {
        filter.rule(*number).otherwise = Action::Notify;
    }
    // POSIX message queues share the host's names, on a filesystem that Landlock does not cover.
    for number in [libc::SYS_mq_open, libc::SYS_mq_unlink] {
        filter.rule(number).otherwise = Action::Errno(libc::ENOSYS);
    }
}

/// The run's IPC objects, by ID. They are removed when this is dropped.
#[derive(Default)]
pub(super) struct IpcObjects(HashMap<(Ipc, i32), Object>);

struct Object {
    key: i32,
    /// A removed shared memory segment can still be attached while any process has it attached.
    removed: bool,
}

impl IpcObjects {
    pub fn handle(&mut self, call: &Call) -> Option<Outcome> {
        let (_, kind, operation) = *CALLS.iter().find(|it| it.0 == call.number)?;
        let id = call.args[0] as i32;
        Some(match operation {
            Operation::Get(flags) => self.get(kind, id, call.args[1], call.args[flags] as i32),
            _ if !self.0.contains_key(&(kind, id)) => Err(Errno::INVAL),
            Operation::Use => Ok(Reply::Continue),
            // Bit 8 is `IPC_64`, which selects the newer structure layout.
            Operation::Control(command) => {
                self.control(kind, id, call.args[command] as i32 & !0x100)
            }
        })
    }

    fn get(&mut self, kind: Ipc, key: i32, size: u64, flags: i32) -> Outcome {
        let has_key = |it: &Object| key != IPC_PRIVATE && it.key == key && !it.removed;
        let existing = self.0.iter().find(|((its_kind, _), it)| *its_kind == kind && has_key(it));
        match existing {
            Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => return Err(Errno::EXIST),
            Some(((_, id), _)) => return Ok(Reply::Value((*id).into())),
            None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => return Err(Errno::NOENT),
            None => {}
        }
        if self.0.len() >= MAX_OBJECTS {
            self.0.retain(|_, object| !object.removed);
        }
        if self.0.len() >= MAX_OBJECTS {
            return Err(Errno::NOSPC);
        }
        // The group and other users of the host get no permissions on the object.
        let id = kind.create(size, flags & !0o077)?;
        self.0.insert((kind, id), Object { key, removed: false });
        Ok(Reply::Value(id.into()))
    }

    fn control(&mut self, kind: Ipc, id: i32, command: i32) -> Outcome {
        // The `*_STAT` and `*_STAT_ANY` commands take an index into the host's table, not an ID.
        let by_index: &[i32] = match kind {
            Ipc::Memory => &[13, 15],
            Ipc::Semaphores => &[18, 20],
            Ipc::Queue => &[11, 13],
        };
        if by_index.contains(&command) {
            return Err(Errno::INVAL);
        }
        if command != IPC_RMID {
            return Ok(Reply::Continue);
        }
        kind.remove(id)?;
        if kind == Ipc::Memory {
            self.0.entry((kind, id)).and_modify(|object| object.removed = true);
        } else {
            self.0.remove(&(kind, id));
        }
        Ok(Reply::Value(0))
    }
}

impl Drop for IpcObjects {
    fn drop(&mut self) {
        for ((kind, id), _) in self.0.iter().filter(|(_, object)| !object.removed) {
            let _ = kind.remove(*id);
        }
    }
}
