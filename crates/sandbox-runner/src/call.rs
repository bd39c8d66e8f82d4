//! The `call` command. Standard output gets the module's JSON answer, or nothing.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;

use clap::Args;
use sandbox_kit::call::{CallError, answer};
use sandbox_kit::policy::internal::{decode_text, format_size};
use sandbox_kit::{Command, Error, ErrorKind, Output};
use serde::de::IgnoredAny;

use crate::options::PolicyOptions;
use crate::report_file::ReportFile;
use crate::{console, run, stderr_queue, summary};

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(Debug, Args)]
pub struct CallArgs {
    /// Write what happened as JSON, however the run ends
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The module and its arguments; the preset is scratch unless one is named
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn call(args: &CallArgs) -> Result<i32, Error> {
    let file = args.report.as_deref().map(ReportFile::open).transpose()?;
    let (command, output) = match run_module(args) {
        Ok(finished) => finished,
        Err(error) => return Ok(run::finish(&error.into(), file)),
    };
    if !output.stderr.is_empty() {
        stderr_queue::write(output.stderr.clone());
    }
    summary::print_for_run(&command, &output.report);
    run::finish(&output.report, file);
    match answer::<IgnoredAny>(&output) {
        // The answer is printed as the module wrote it, so that no number is rounded.
        Ok(_) => console::print(String::from_utf8_lossy(output.stdout.trim_ascii())),
        Err(error) => {
            match &error {
                CallError::TimedOut { .. } | CallError::OutputLimit { .. } => {}
                // The module's stderr has already been printed, so only the message's first line
                // is.
                CallError::Failed { .. } => {
                    error.to_string().lines().take(1).for_each(console::message)
                }
                _ => console::message(&error),
            }
            Ok(error.exit_status())
        }
    }
}

fn run_module(args: &CallArgs) -> Result<(Command, Output), Error> {
    let mut command = args.policy.command(&args.command)?.for_call(input()?)?;
    let output = command.foreground(true).on_notice(|notice| console::message(notice)).output()?;
    Ok((command, output))
}

fn input() -> Result<String, Error> {
    let refuse = |cause: &dyn std::fmt::Display| {
        let message = format!("call takes one JSON value on standard input, such as {{}}: {cause}");
        Error::new(ErrorKind::InvalidArgument, message)
    };
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map_err(|it| refuse(&it))?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(refuse(&format_args!("this is over {}", format_size(MAX_INPUT_BYTES))));
    }
    let text = decode_text(&bytes).map_err(|cause| refuse(&cause))?;
    serde_json::from_str::<IgnoredAny>(&text).map_err(|cause| refuse(&cause))?;
    Ok(text)
}
