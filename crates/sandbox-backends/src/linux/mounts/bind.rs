//! The calls of one bind mount.
//!
//! Another sandbox may be writing in the same directories. So a path that is partly the host's is
//! opened without following any symlink, and used by file descriptor.

use std::path::Path;

use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use crate::linux::init::{At, Script};

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub(super) const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// Wholly in the staging tmpfs, which nobody else can reach.
    Own(At<'a>),
    /// Partly on the host, where a symlink may have been swapped in.
    Shared(At<'a>),
}

impl Place<'_> {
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
    pub source: Place<'a>,
    pub target: Place<'a>,
    pub flags: MountAttrFlags,
}

impl Bind<'_> {
    pub fn add_to(&self, script: &mut Script) {
        let tree = self.source.with(script, |script, source| script.clone_tree(source));
        // Without private propagation, what the host mounts later would appear, with its own flags.
        let flags = self.flags | MountAttrFlags::MOUNT_ATTR_NOSUID;
        script.mount_setattr(At::itself(tree), flags, MountPropagationFlags::PRIVATE);
        self.target.with(script, |script, target| script.move_mount(tree, target));
        script.close(tree);
    }
}

/// In the finished sandbox: mounts `source` over `target`, read-only and `nodev`.
pub(crate) fn cover(script: &mut Script, source: &Path, target: &Path) {
    let (source, target) = (Place::Shared(At::path(source)), Place::Shared(At::path(target)));
    Bind { source, target, flags: READ_ONLY | NO_DEVICES }.add_to(script);
}
