//! Calls that make and change mounts.

use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_RECURSIVE};
use nix::mount::MsFlags;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};

use super::{At, call, call_for_fd};
use crate::linux::init::script::{AddedOp, Fd, Script};

/// The arguments of `mount` for a filesystem that has no device.
pub(crate) struct NewMount<'a> {
    pub filesystem: &'a str,
    pub target: &'a Path,
    pub flags: MsFlags,
    pub options: &'a str,
}

impl Script {
    /// Mounts a filesystem, always with `nosuid`.
    pub fn mount(&mut self, mount: NewMount<'_>) {
        let (kind, flags) =
            (self.c_string(mount.filesystem), (mount.flags | MsFlags::MS_NOSUID).bits());
        call!(
            self,
            SYS_mount,
            kind,
            self.c_string(mount.target),
            kind,
            flags,
            self.c_string(mount.options)
        );
    }

    /// Makes a detached, recursive bind mount.
    pub fn clone_tree(&mut self, source: At<'_>) -> Fd {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        call_for_fd!(
            self,
            SYS_open_tree,
            source.directory,
            self.c_string(source.path),
            flags.bits()
        )
    }

    /// Makes a detached bind mount of a symlink itself.
    pub fn clone_symlink(&mut self, source: At<'_>) -> Fd {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        let path = self.c_string(source.path);
        call_for_fd!(self, SYS_open_tree, source.directory, path, flags.bits())
    }

    /// Sets attributes, and a propagation type unless that is empty, on a mount and all beneath it.
    pub fn mount_setattr(
        &mut self,
        at: At<'_>,
        set: MountAttrFlags,
        propagation: MountPropagationFlags,
    ) -> AddedOp<'_> {
        let attributes = [set.bits().into(), 0.into(), propagation.bits().into(), 0.into()];
        let (attributes, size) = (self.struct_of_words(&attributes), 8 * attributes.len());
        let (path, flags) = (self.c_string(at.path), AT_EMPTY_PATH | AT_RECURSIVE);
        call!(self, SYS_mount_setattr, at.directory, path, flags, attributes, size)
    }

    /// Attaches a mount from [`clone_tree`](Self::clone_tree).
    pub fn move_mount(&mut self, tree: Fd, target: At<'_>) {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        let (empty, path) = (self.c_string(""), self.c_string(target.path));
        call!(self, SYS_move_mount, tree, empty, target.directory, path, flags.bits());
    }

    /// `pivot_root(".", ".")`, after which the old root is mounted on top of the new one.
    pub fn pivot_root_to_cwd(&mut self) {
        let here = self.c_string(".");
        call!(self, SYS_pivot_root, here, here);
    }

    /// `umount2` with `MNT_DETACH`.
    pub fn detach_mount(&mut self, path: &Path) {
        call!(self, SYS_umount2, self.c_string(path), libc::MNT_DETACH);
    }
}
