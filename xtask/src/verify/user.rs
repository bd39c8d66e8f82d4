//! A new user: an empty home, a project directory, and none of the builder's environment variables.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{files, shell};

pub struct User(TempDir);

impl User {
    pub fn new() -> Result<Self> {
        let user = Self(tempfile::tempdir()?);
        for directory in ["home", "project", "prefix", "private"] {
            fs::create_dir(user.path(directory))?;
        }
        files::write(user.path("private/secret"), "seen\n")?;
        Ok(user)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that starts in the project directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.path("home"));
        command.current_dir(self.path("project"));
        command
    }

    /// `launcher` makes a command that confines the words added to it, and may read the directory
    /// that it is given. The project must be writable, and a file outside it hidden unless granted.
    pub fn check_confines(&self, launcher: impl Fn(&Path) -> Command) -> Result<()> {
        let script = r#"echo > made; cat "$0" 2>/dev/null || echo hidden"#;
        for (granted, expected) in [("project", "hidden\n"), ("private", "seen\n")] {
            let mut command = launcher(&self.path(granted));
            let output =
                command.args(["sh", "-c", script]).arg(self.path("private/secret")).output()?;
            let passed = output.status.success() && output.stdout == expected.as_bytes();
            ensure!(passed, "expected {expected:?} from {command:?}, and got {output:?}");
            fs::remove_file(self.path("project/made"))?;
        }
        Ok(())
    }

    pub fn check_runner(&self, runner: &Path) -> Result<()> {
        let version = shell::output(self.command(runner).arg("--version"))?;
        ensure!(version.trim().ends_with(crate::workspace::VERSION), "it is {version}");
        self.check_confines(|granted| {
            let mut command = self.command(runner);
            command.arg("--read").arg(granted).arg("--");
            command
        })
    }
}
