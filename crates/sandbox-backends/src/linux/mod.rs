//! The Linux backends, and the parts that they share.

mod affinity;
pub(crate) mod audit;
pub(crate) mod command;
#[cfg(feature = "host")]
pub(crate) mod host;
pub(crate) mod identity;
pub(crate) mod init;
pub(crate) mod isolated;
pub(crate) mod landlock;
pub(crate) mod limits;
pub(crate) mod mounts;
pub(crate) mod network;
pub(crate) mod seccomp;
mod shebang;
#[cfg(feature = "landlock")]
pub(crate) mod supervised;
pub(crate) mod userns;
