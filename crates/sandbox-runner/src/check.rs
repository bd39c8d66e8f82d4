//! The `check` command.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use sandbox_kit::{Error, Level};
use serde_json::json;

use crate::console;
use crate::options::PolicyOptions;

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// The policy file; the same as --policy
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Accepted so that `run` can be swapped for `check`; nothing is run
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn check(args: &CheckArgs) -> Result<i32, Error> {
    let command = args.policy.command_with(args.file.as_ref(), &args.command);
    let plan = command.and_then(|command| command.plan());
    if args.json {
        let (found, error) = (plan.as_ref().ok(), plan.as_ref().err());
        console::json(&json!({
            "schema": "sandbox-check-v1",
            "ok": plan.is_ok(),
            "backend": found.map(|plan| plan.backend()),
            "warnings": found.map_or(&[][..], |plan| plan.warnings()),
            "error": error,
        }))?;
        return plan.map(|_| 0);
    }
    let plan = plan?;
    plan.warnings().iter().for_each(console::message);
    let mut text =
        format!("ok: the policy is valid, and the {} backend would run it", plan.backend());
    for (guarantee, level) in plan.guarantees().iter().filter(|it| it.1 != Level::Enforced) {
        let note = plan.guarantees().note(guarantee).unwrap_or("waived");
        text += &format!("\n  {guarantee} is {level}: {note}");
    }
    console::print(text)
}
