//! The `run` command. It runs the program in the foreground, and then prints what was denied and
//! which limit was reached.

use std::io::IsTerminal;
use std::time::Duration;

use sandbox_kit::internal::CommandLimits;
use sandbox_kit::policy::OnMaxOutput;
use sandbox_kit::policy::internal::{format_duration, format_size};
use sandbox_kit::{Command, DenialKind, Error, Report, Termination};

use crate::cli::RunArgs;
use crate::report_file::ReportFile;
use crate::{console, exec, snapshot, stderr_queue};

/// How long the runner waits for its last messages to be read, once its run's time is up.
const LAST_MESSAGES_WAIT: Duration = Duration::from_secs(2);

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
    // `print_summary` reads the policy again, and a policy file may be a pipe.
    command.read_files_once();
    let report = command.foreground(true).on_notice(|notice| console::message(notice)).status()?;
    print_summary(&command, &report);
    Ok(report)
}

/// Prints what was denied, and which limit ended the run or truncated its output.
pub fn print_summary(command: &Command, report: &Report) {
    summarize(report, || sandbox_kit::internal::limits_of_run(command), "--audit");
}

/// `limits` is called only where they matter. `audit` says how to have file denials observed.
pub fn summarize(report: &Report, limits: impl Fn() -> Option<CommandLimits>, audit: &str) {
    summary(report, &limits).into_iter().for_each(console::message);
    if audit_could_explain(report) && std::io::stderr().is_terminal() {
        console::message(format!("if the sandbox was in the way, {audit} shows what it denied"));
    }
    describe_changes(report)
        .filter(|_| std::io::stderr().is_terminal())
        .into_iter()
        .for_each(console::message);
    if stderr_queue::is_behind()
        && let Some(left) = time_left(report, limits)
    {
        stderr_queue::set_patience(left.saturating_add(LAST_MESSAGES_WAIT));
    }
}

/// Returns the lines that say what was denied, and which limit was reached.
pub fn summary(report: &Report, limits: impl Fn() -> Option<CommandLimits>) -> Vec<String> {
    let mut lines = report.denial_summary();
    let cut_short = !matches!(report.termination, Termination::Exited | Termination::Signaled);
    if cut_short || report.output_truncated {
        lines.extend(limits().and_then(|it| limit_reached(report, &it)));
    }
    lines
}

/// Sums up what a run with a checkpoint or a stage changed, and names the next command.
fn describe_changes(report: &Report) -> Option<String> {
    let it = report.changed?;
    let counts = [
        (it.added, "added"),
        (it.modified, "modified"),
        (it.deleted, "deleted"),
        (it.git, "in .git"),
    ];
    let counts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}"));
    let counts = counts.collect::<Vec<_>>().join(", ");
    Some(match &report.stage {
        Some(name) if counts.is_empty() => format!("the stage {name} has no change"),
        None if counts.is_empty() => "the workspace is unchanged".into(),
        Some(name) => format!(
            "staged {counts}; see it with `sandbox-runner diff --stage {name}`, keep it with `sandbox-runner stage apply {name}`"
        ),
        None => format!(
            "{counts}; see it with `sandbox-runner diff`, take it back with `sandbox-runner undo`"
        ),
    })
}

/// Returns how much longer the caller expects the run to take at most.
fn time_left(report: &Report, limits: impl Fn() -> Option<CommandLimits>) -> Option<Duration> {
    if report.termination != Termination::Exited {
        return Some(Duration::ZERO);
    }
    let used = Duration::try_from_secs_f64(report.wall_ms / 1000.0).ok()?;
    Some(limits()?.timeout?.saturating_sub(used))
}

/// Prints the error if the command did not start, writes the report, and returns the exit status.
pub fn finish(report: &Report, file: Option<ReportFile>) -> i32 {
    report.error.iter().for_each(console::message);
    if let Some(file) = file {
        file.write(report);
    }
    report.exit_status()
}

/// Whether to suggest `--audit`. A status above 128 is how a shell reports a signal, such as the
/// user's own Ctrl-C, so it does not count.
fn audit_could_explain(report: &Report) -> bool {
    report.termination == Termination::Exited
        && matches!(report.exit_code, Some(1..=128))
        && report.backend.as_deref().is_some_and(sandbox_kit::internal::supports_audit)
        && report.denials.is_empty()
        && !report.observed.contains(&DenialKind::Read)
}

fn limit_reached(report: &Report, limits: &CommandLimits) -> Option<String> {
    let (memory, output) = (limits.memory.map(format_size), limits.max_output.map(format_size));
    let (what, flag) = match report.termination {
        Termination::NetworkDenied => {
            return Some("ended for a refused connection; --on-denial refuse lets it go on".into());
        }
        Termination::TimedOut => {
            (format!("timed out after {}", format_duration(limits.timeout?)), "--timeout")
        }
        Termination::OutOfMemory => {
            (format!("ended for using over {} of memory", memory?), "--memory")
        }
        Termination::OutputLimit => {
            (format!("ended for writing over {} of output", output?), "--max-output")
        }
        _ if report.output_truncated && limits.on_max_output == OnMaxOutput::KeepTail => {
            (format!("the middle of the output was dropped, to leave {}", output?), "--max-output")
        }
        _ if report.output_truncated => {
            (format!("output past {} was dropped", output?), "--max-output")
        }
        _ => return None,
    };
    Some(format!("{what}; {flag} raises the limit"))
}
