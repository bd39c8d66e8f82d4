//! The `snapshot` command, and the `--snapshot` option.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use sandbox_kit::{Command, Error, ErrorKind};

use crate::options::PolicyOptions;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub struct SnapshotArgs {
    /// bash, zsh or sh, or the path of one
    #[arg(long)]
    shell: OsString,
    /// Write the snapshot to this file
    #[arg(long, value_name = "FILE", group = "destination")]
    output: Option<PathBuf>,
    /// Cache the snapshot in this directory, take it only if its inputs have changed, and print its
    /// path
    #[arg(long, value_name = "DIR", group = "destination")]
    cache: Option<PathBuf>,
    /// Text of your choosing that keeps cached snapshots apart
    #[arg(long, value_name = "ID", conflicts_with = "output")]
    environment_id: Option<String>,
    /// Write what happened as JSON, however the run ends
    #[arg(long, value_name = "FILE", conflicts_with = "cache")]
    report: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[cfg(unix)]
pub fn take(args: &SnapshotArgs) -> Result<i32, Error> {
    use crate::console;
    use crate::report_file::ReportFile;

    let report = args.report.as_deref().map(ReportFile::open).transpose()?;
    let shell = args.policy.command(std::slice::from_ref(&args.shell)).map_err(Into::into);
    let failure = if let Some(directory) = &args.cache {
        let id = args.environment_id.as_deref().unwrap_or_default();
        match shell.and_then(|shell| shell.cached_snapshot(directory, id)) {
            Ok(file) => return console::print(file.display()),
            Err(failure) => Some(failure),
        }
    } else {
        let taken = shell.and_then(|it| it.snapshot(args.output.clone().unwrap_or_default()));
        if let Some(file) = report {
            file.write(taken.as_ref().unwrap_or_else(|failure| failure.report()));
        }
        taken.err()
    };
    Ok(failure
        .inspect(|failure| console::message(failure))
        .map_or(0, |failure| failure.exit_status()))
}

#[cfg(unix)]
pub fn replay(shell: &Command, file: &Path, argv: &[OsString]) -> Result<Command, Error> {
    let [script] = argv else {
        let message = "with --snapshot, give the script as one argument: -- 'ls -l'";
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    };
    shell.replay(file, script)
}

#[cfg(not(unix))]
pub fn take(_: &SnapshotArgs) -> Result<i32, Error> {
    Err(needs_unix())
}

#[cfg(not(unix))]
pub fn replay(_: &Command, _: &Path, _: &[OsString]) -> Result<Command, Error> {
    Err(needs_unix())
}

#[cfg(not(unix))]
fn needs_unix() -> Error {
    Error::new(ErrorKind::Unavailable, "shell snapshots need Linux or macOS")
}
