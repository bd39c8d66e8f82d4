//! The file system that a command sees: planned as a tree, built by a script, and kept in place.

mod build;
mod tree;
mod watch;

pub(crate) use build::{Binder, begin, finish, let_go_of_the_host, open_exactly};
pub(crate) use tree::{Entry, Kind, Mount, MountTree};
pub(crate) use watch::{CarveOuts, target as mount_point};
