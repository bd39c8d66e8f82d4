//! The lines that follow a command: what it was denied, which limit it reached, and what it changed.

use std::io::{self, IsTerminal};
use std::time::Duration;

use sandbox_kit::internal::{CommandLimits, limits_of_run};
use sandbox_kit::policy::OnMaxOutput;
use sandbox_kit::policy::internal::{format_duration, format_size};
use sandbox_kit::{Command, DenialKind, Report, Termination};

use crate::{console, stderr_queue};

/// How long the runner waits for its last messages to be read, once its run's time is up.
const LAST_MESSAGES_WAIT: Duration = Duration::from_secs(2);

/// Prints the summary of a command that had a sandbox of its own.
pub fn print_for_run(command: &Command, report: &Report) {
    print(report, || limits_of_run(command), "--audit");
}

/// Prints the [`lines`], and on a terminal also hints at the next step. `limits` is slow, so it is called only
/// if they are needed. `how_to_audit` names the way to have file denials observed.
pub fn print(report: &Report, limits: impl Fn() -> Option<CommandLimits>, how_to_audit: &str) {
    lines(report, &limits).into_iter().for_each(console::message);
    let audit = audit_could_explain(report)
        .then(|| format!("if the sandbox was in the way, {how_to_audit} shows what it denied"));
    let hints = audit.into_iter().chain(describe_changes(report));
    hints.filter(|_| io::stderr().is_terminal()).for_each(console::message);
    if stderr_queue::is_writing()
        && let Some(left) = time_left(report, limits)
    {
        stderr_queue::set_flush_timeout(left.saturating_add(LAST_MESSAGES_WAIT));
    }
}

/// Returns the lines that say what was denied, and which limit was reached.
pub fn lines(report: &Report, limits: impl Fn() -> Option<CommandLimits>) -> Vec<String> {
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
