#[path = "../../../../../crates/sandbox-backends/src/resolve/git/allow_list.rs"]
pub(crate) mod allow_list;
#[path = "../../../../../crates/sandbox-backends/src/resolve/git/control.rs"]
pub(crate) mod control;
#[path = "../../../../../crates/sandbox-backends/src/resolve/git/parser.rs"]
pub(crate) mod parser;
#[path = "../../../../../crates/sandbox-backends/src/resolve/git/settings.rs"]
pub(crate) mod settings;
#[path = "../../../../../crates/sandbox-backends/src/resolve/git/writer.rs"]
pub(crate) mod writer;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The real one would bring the whole resolver with it.
mod lookup {
    pub(crate) struct Entry {
        pub path: std::path::PathBuf,
    }

    impl Entry {
        pub fn name(&self) -> &std::ffi::OsStr {
            unreachable!("no target looks a path up")
        }
    }
}
