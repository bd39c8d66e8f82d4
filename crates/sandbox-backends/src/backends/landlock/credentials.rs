//! The command's user and group, and dropping the supervisor thread's privileges to match them.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::{
    Gid, Uid, dumpable_behavior, getegid, geteuid, getgid, getuid, set_dumpable_behavior,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};
use sandbox_policy::printable;

use crate::resolve::Owner;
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

    /// Chowns a new temporary directory to the command's user, and makes its parent searchable.
    pub fn chown_to_command(self, directory: &Path) -> io::Result<()> {
        let (Some(Owner { user, group }), Some(parent)) = (self.owner, directory.parent()) else {
            return Ok(());
        };
        std::fs::set_permissions(parent, PermissionsExt::from_mode(0o711))?;
        std::os::unix::fs::chown(directory, Some(user), Some(group))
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
