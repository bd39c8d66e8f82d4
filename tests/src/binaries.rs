//! The runner and the probe, in a directory that every user can reach.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::fixture::{set_mode, temporary_directory, text};

#[derive(Debug)]
pub(crate) struct Binaries {
    pub runner: String,
    pub probe: String,
    _directory: TempDir,
}

impl Binaries {
    /// The directory lasts as long as some fixture does.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Binaries>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let binaries = shared.upgrade().unwrap_or_else(|| Arc::new(Self::stage()));
        *shared = Arc::downgrade(&binaries);
        binaries
    }

    fn stage() -> Self {
        let directory = temporary_directory();
        set_mode(&directory, 0o755);
        let probe = built("sandbox-probe");
        let runner = std::env::var_os("SANDBOX_TEST_RUNNER")
            .map_or_else(|| built("sandbox-runner"), PathBuf::from);
        let place = |from: &Path, name| {
            let from = from.canonicalize().expect("the binary exists");
            let to = directory.path().join(name);
            // A child process copies it, because exec fails with ETXTBSY while any process has it
            // open for writing.
            if fs::hard_link(&from, &to).is_err() {
                let copy = Command::new(&probe).arg("copy").arg(from).arg(&to).output();
                assert!(copy.is_ok_and(|copy| copy.status.success()), "cannot copy {name}");
            }
            text(&to)
        };
        let (runner, probe) = (place(&runner, "sandbox-runner"), place(&probe, "sandbox-probe"));
        Self { runner, probe, _directory: directory }
    }
}

/// A binary beside the suite, or above cargo's `deps` directory.
fn built(name: &str) -> PathBuf {
    let suite = std::env::current_exe().expect("the suite's path");
    let found = suite.ancestors().skip(1).take(2).map(|it| it.join(name)).find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --bin {name}`"))
}
