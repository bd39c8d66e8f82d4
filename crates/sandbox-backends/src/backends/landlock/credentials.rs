//! The command's user and group, and dropping the supervisor thread's privileges to match them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::process::{
    Gid, Uid, dumpable_behavior, getegid, geteuid, getgid, getuid, set_dumpable_behavior,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};
use sandbox_policy::printable;

use crate::resolve::Owner;
use crate::workspace::TemporaryDirectory;
use crate::{Error, ErrorKind, Job};

#[derive(Clone, Copy, Debug)]
pub(super) struct Credentials {
    /// Root without capabilities could not write in another user's checkout, so it becomes that
    /// user.
    pub owner: Option<Owner>,
}

impl Credentials {
    pub fn of(job: &Job) -> Result<Self, Error> {
        let unavailable = |why: String| Err(Error::new(ErrorKind::Unavailable, why));
        if (getuid(), getgid()) != (geteuid(), getegid()) {
            return unavailable(
                "it cannot supervise from a set-user-id or set-group-id program".into(),
            );
        }
        let owner = job.non_root_owner().filter(|_| geteuid().is_root());
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::CHOWN;
        if owner.is_none() || capabilities(None).is_ok_and(|sets| sets.effective.contains(needed)) {
            return Ok(Self { owner });
        }
        match job.workspace().zip(owner) {
            Some((workspace, Owner { user, group }))
                if !workspace.metadata().is_ok_and(|it| it.mode() & 0o002 != 0) =>
            {
                unavailable(format!(
                    "the workspace {} belongs to user {user}, and root lacks the capabilities to \
                     become that user; run as its owner (`docker run --user {user}:{group}`), or \
                     keep CAP_SETUID, CAP_SETGID and CAP_CHOWN",
                    printable(workspace)
                ))
            }
            _ => Ok(Self { owner: None }),
        }
    }

    /// Gives a run's private directory, with a new subdirectory of this name, to the command's user.
    pub fn populate_private(
        self,
        private: &TemporaryDirectory,
        name: Option<&OsStr>,
    ) -> io::Result<()> {
        let Some(Owner { user, group }) = self.owner else {
            return name
                .iter()
                .try_for_each(|name| private.handle().create_dir(name, 0o700).map(drop));
        };
        let directory = private.handle().try_clone()?.creating_as(user, group);
        name.iter().try_for_each(|name| directory.create_dir(name, 0o700).map(drop))?;
        private.make_reachable()?;
        let (user, group) = (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)));
        Ok(rustix::fs::chownat(&directory, ".", user, group, rustix::fs::AtFlags::empty())?)
    }

    /// Permanently drops the calling thread, and any that it starts, to the command's credentials.
    pub fn apply_to_thread(self) -> io::Result<()> {
        if let Some(Owner { user, group }) = self.owner {
            let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
            // The kernel clears the whole process's dumpable flag when any thread changes its IDs.
            let dumpable = dumpable_behavior()?;
            set_thread_groups(&[])?;
            set_thread_res_gid(group, group, group)?;
            // While the saved UID is root's, the command's user cannot trace the thread.
            set_thread_res_uid(user, user, Uid::ROOT)?;
            let _ = set_dumpable_behavior(dumpable);
        }
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        Ok(set_capabilities(None, sets)?)
    }
}
