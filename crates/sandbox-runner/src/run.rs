//! The `run` command.

use sandbox_kit::{Command, Error, Report};

use crate::cli::RunArgs;
use crate::report_file::ReportFile;
use crate::{console, exec, snapshot, summary};

pub fn run(args: &RunArgs) -> Result<i32, Error> {
    let file = args.report.as_deref().map(ReportFile::open).transpose()?;
    let command = match (args.exec.as_deref().map(exec::parse), &args.snapshot) {
        (Some(Err(error)), _) => return Ok(exec::refuse(error, file)),
        (Some(Ok(envelope)), _) => {
            Command::from_envelope(&envelope).and_then(|command| args.policy.apply(command, None))
        }
        (None, Some(snapshot)) => (args.policy.command(args.shell.as_slice()))
            .and_then(|shell| snapshot::replay(&shell, snapshot, &args.command)),
        (None, None) => args.policy.command(&args.command),
    };
    let report = command.and_then(run_in_foreground);
    Ok(finish(&report.unwrap_or_else(Report::from), file))
}

pub fn run_in_foreground(mut command: Command) -> Result<Report, Error> {
    // The summary reads the policy again, and a policy file may be a pipe.
    command.read_files_once();
    let report = command.foreground(true).on_notice(|notice| console::message(notice)).status()?;
    summary::print_for_run(&command, &report);
    Ok(report)
}

/// Prints the error if the command did not start, writes the report, and returns the exit status.
pub fn finish(report: &Report, file: Option<ReportFile>) -> i32 {
    report.error.iter().for_each(console::message);
    if let Some(file) = file {
        file.write(report);
    }
    report.exit_status()
}
