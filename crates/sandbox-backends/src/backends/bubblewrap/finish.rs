//! What bwrap leaves undone of a tree of mounts, and the check that it mounted what was meant.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use libc::{EACCES, EPERM};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags, openat2, statx,
};
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use sandbox_policy::printable;

use crate::linux::identity::Identity;
use crate::linux::init::{At, Init, Script, Tag};
use crate::linux::mounts;
use crate::resolve::mount_plan::{MountKind, MountPlan};
use crate::{Error, ErrorKind};

/// For the init, before anything else. It sends the root out for [`check_mounts`].
pub(super) fn script(plan: &MountPlan, identity: &Identity) -> Script {
    let mut script = Script::new();
    script.step("keep what the host mounts later out of the sandbox");
    // Where the init is given no capability, Landlock still governs such mounts.
    script
        .mount_setattr(At::path("/"), MountAttrFlags::empty(), MountPropagationFlags::PRIVATE)
        .tolerate(&[EPERM, EACCES]);

    // bwrap cannot make a mount read-only and leave its devices usable. Root owns their nodes.
    let is_root = !matches!(identity, Identity::Caller { user: 1.., .. });
    for (target, mount) in &plan.mounts {
        let seal = match &mount.kind {
            MountKind::Device { .. } => is_root,
            MountKind::Bind { source, writable } => !writable && source.starts_with("/dev"),
            _ => false,
        };
        if seal {
            script.step(format!("make {} read-only", printable(target)));
            script.unavailable_if_forbidden();
            let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
            script.mount_setattr(At::path(target), read_only, MountPropagationFlags::empty());
        }
        // bwrap would follow them. One that is mounted on itself still leads where it did.
        for (link, _) in mount.pins.iter().filter(|(_, is_dir)| !**is_dir) {
            script.step(format!("pin the link {}", printable(link)));
            script.unavailable_if_forbidden();
            mounts::cover(&mut script, link, link);
        }
    }

    script.step("check that each mount is where it was planned");
    let opened = script.open_without_symlinks(At::path("/"));
    script.send(opened, Tag::Root);
    script.close(opened);
    script
}

/// bwrap follows links, and another sandbox may have swapped one in since the job was resolved.
pub(super) fn check_mounts(init: &Init, plan: &MountPlan) -> Result<(), Error> {
    let root = init.take(Tag::Root);
    let root = root.ok_or_else(|| Error::new(ErrorKind::Setup, "the init sent no root"))?;
    let identity = |it: &Statx| (it.stx_dev_major, it.stx_dev_minor, it.stx_ino);
    for (target, mount) in &plan.mounts {
        let as_planned = || {
            let found = inspect(root.as_fd(), target, ResolveFlags::IN_ROOT)?;
            let is_source = match &mount.kind {
                MountKind::Bind { source, .. } => {
                    identity(&inspect(CWD, source, ResolveFlags::empty())?) == identity(&found)
                }
                _ => true,
            };
            Some(is_source && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        if as_planned() != Some(true) {
            let target = printable(target);
            let message = format!("{target} was replaced while bwrap mounted it; try again");
            return Err(Error::new(ErrorKind::Setup, message));
        }
    }
    Ok(())
}

fn inspect(directory: BorrowedFd<'_>, path: &Path, how: ResolveFlags) -> Option<Statx> {
    let (flags, how) = (OFlags::PATH | OFlags::CLOEXEC, how | ResolveFlags::NO_SYMLINKS);
    let opened = openat2(directory, path, flags, Mode::empty(), how).ok()?;
    statx(opened, "", AtFlags::EMPTY_PATH, StatxFlags::INO).ok()
}

/// Each is a file system of its own, whose contents count as memory.
pub(super) fn send_private_directories(script: &mut Script, plan: &MountPlan) {
    script.step("send the private directories out, to be counted as memory");
    for (target, _) in plan.mounts.iter().filter(|(_, mount)| mount.kind == MountKind::Private) {
        let opened = script.open_without_symlinks(At::path(target));
        script.send(opened, Tag::PrivateDirectories);
        script.close(opened);
    }
}
