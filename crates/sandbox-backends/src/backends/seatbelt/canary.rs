//! Runs a test command before each launch, to prove that `sandbox-exec` accepts and enforces this
//! exact profile.
//!
//! It also distinguishes a profile that does not compile from a command that fails.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandbox_fs::Dir;
use sandbox_policy::{Access, printable};

use crate::resolve::Region;
use crate::workspace::TemporaryDirectory;
use crate::{Error, ErrorKind};

/// A parameter that was truncated or parsed as syntax would not match this name.
const DIRECTORY: &str = r#"canary =("x") ; \"#;

const SCRIPT: &str = r#"for name in shown hidden; do read -r line < "$1/$name" && echo "$line"; done
echo changed > "$1/shown"; echo ended"#;

pub(super) struct Canary(PathBuf);

impl Canary {
    pub fn new(parent: &TemporaryDirectory) -> std::io::Result<Self> {
        parent.add_directory(DIRECTORY, &[("shown", "shown\n"), ("hidden", "hidden\n")]).map(Self)
    }

    /// Returns the regions to add to the policy's: a readable directory, and a hidden file in it.
    pub fn regions(&self) -> [Region; 2] {
        [
            Region { path: self.0.clone(), access: Access::Read, is_dir: true },
            Region { path: self.0.join("hidden"), access: Access::None, is_dir: false },
        ]
    }

    pub fn check(&self, program: &Path, arguments: &[OsString]) -> Result<(), Error> {
        let unavailable = |what: String| {
            let remedy = "a container backend can confine the command instead";
            Error::new(ErrorKind::Unavailable, format!("{} {what}; {remedy}", printable(program)))
        };
        let mut command = Command::new(program);
        command.args(arguments).args(["/bin/sh", "-c", SCRIPT, "sh"]).arg(&self.0);
        let output = command.env_clear().current_dir("/").stdin(Stdio::null()).output();
        let output = output.map_err(|error| unavailable(format!("cannot be run: {error}")))?;
        let is_intact = Dir::open(&self.0)
            .and_then(|it| it.read("shown", 64))
            .is_ok_and(|text| text == b"shown\n");
        if output.stdout == b"shown\nended\n" && is_intact {
            return Ok(());
        }
        Err(unavailable(if output.stdout.ends_with(b"ended\n") {
            "ran a test command and did not hold it to the profile".into()
        } else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let stderr = printable(stderr.lines().next().unwrap_or("it gave no reason"));
            format!("did not run a test command, as happens inside another sandbox ({stderr})")
        }))
    }
}
