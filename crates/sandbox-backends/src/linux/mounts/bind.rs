//! The system calls that make one bind mount.
//!
//! Another sandbox may be writing in the same directories. A path that is partly on the host is
//! therefore opened without following any symlink, and used by file descriptor.

use std::path::Path;

use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use crate::linux::init::{At, Script};

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub(super) const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

#[derive(Clone, Copy)]
pub(super) enum MountPath<'a> {
    /// The path is entirely in the staging tmpfs, which no other process can reach.
    Own(At<'a>),
    /// The path is partly on the host, where a component may have been replaced with a symlink.
    Shared(At<'a>),
}

impl MountPath<'_> {
    fn with<T>(self, script: &mut Script, then: impl FnOnce(&mut Script, At<'_>) -> T) -> T {
        match self {
            Self::Own(at) => then(script, at),
            Self::Shared(at) => {
                let opened = script.open_without_symlinks(at);
                let result = then(script, At::itself(opened));
                script.close(opened);
                result
            }
        }
    }
}

pub(super) struct Bind<'a> {
    pub source: MountPath<'a>,
    pub target: MountPath<'a>,
    pub flags: MountAttrFlags,
}

impl Bind<'_> {
    pub fn add_to(&self, script: &mut Script) {
        let tree = self.source.with(script, |script, source| script.clone_tree(source));
        // Without private propagation, later mounts on the host would appear here, with their own
        // flags.
        let flags = self.flags | MountAttrFlags::MOUNT_ATTR_NOSUID;
        script.mount_setattr(At::itself(tree), flags, MountPropagationFlags::PRIVATE);
        self.target.with(script, |script, target| script.move_mount(tree, target));
        script.close(tree);
    }
}

/// A read-only, `nodev` bind mount that is added to a sandbox which is already running.
pub(crate) struct ReadOnlyBind<'a> {
    pub source: &'a Path,
    pub target: &'a Path,
}

impl ReadOnlyBind<'_> {
    pub fn add_to(&self, script: &mut Script) {
        let [source, target] = [self.source, self.target].map(|it| MountPath::Shared(At::path(it)));
        Bind { source, target, flags: READ_ONLY | NO_DEVICES }.add_to(script);
    }
}
