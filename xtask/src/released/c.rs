//! Builds the release's C example with the release's header, and runs it with today's library.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::dev_build;
use crate::shell::{self, command};
use crate::verify::User;

pub fn check(source: &Path) -> Result<()> {
    let (libraries, user) = (dev_build::directory()?, User::new()?);
    let (ffi, program) = (source.join("crates/sandbox-ffi"), user.path("confined"));
    let mut compile = command("cc -Wall -Werror -I");
    compile.arg(ffi.join("include")).arg(ffi.join("examples/confined.c"));
    shell::run(compile.arg("-L").arg(&libraries).args(["-lsandbox_ffi", "-o"]).arg(&program))?;

    let example = |policy: &str| {
        let mut example = user.command(&program);
        example.env("LD_LIBRARY_PATH", &libraries).arg(policy);
        example
    };
    user.check_confines(|granted| {
        example(&serde_json::json!({ "filesystem": { "read": [granted] } }).to_string())
    })?;
    let output = example("{}").args(["sh", "-c", "exit 7"]).output()?;
    let report: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap_or_default();
    let is_reported = output.status.code() == Some(7) && report["termination"] == "exited";
    ensure!(is_reported, "the example did not get the command's status and report: {output:?}");
    Ok(())
}
