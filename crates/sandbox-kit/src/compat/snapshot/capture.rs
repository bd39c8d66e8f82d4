//! Takes a snapshot in two runs: one prints the shell's state, and one sources the result.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, Instant};

use sandbox_env::snapshot::{MAX_SNAPSHOT_BYTES, Shell, Snapshot};
use sandbox_policy::{OnMaxOutput, printable};
use tempfile::NamedTempFile;

use super::{SnapshotError, executor, startup_files};
use crate::command::inputs::Inputs;
use crate::internal::{OutputFile, conceal_secrets, prepare_output_file};
use crate::{Command, Error, ErrorKind, Output, Report, Stdio};

const TIME_LIMIT: Duration = Duration::from_secs(10);

impl Command {
    /// Runs this command's program (`bash`, `zsh` or `sh`) as a login shell under its policy, with
    /// the start-up files readable, and stores its functions, aliases, options and exports in
    /// `file`, with mode 0600. It takes 10 s at most, or the policy's timeout if that is less.
    ///
    /// # Errors
    /// No snapshot was taken, and an earlier file is untouched.
    pub fn snapshot(&self, file: impl AsRef<Path>) -> Result<Report, SnapshotError> {
        executor::complete(take(self, file.as_ref(), executor::run_blocking))
    }

    /// The async form of [`snapshot`](Self::snapshot). Dropping the future kills the shell's
    /// process tree.
    ///
    /// # Errors
    /// No snapshot was taken, and an earlier file is untouched.
    #[cfg(feature = "tokio")]
    pub async fn snapshot_async(&self, file: impl AsRef<Path>) -> Result<Report, SnapshotError> {
        take(self, file.as_ref(), executor::run_async).await
    }
}

/// Takes a snapshot. `run` is one of the two functions in `executor`.
pub(super) async fn take<F: Future<Output = Result<Output, Error>>>(
    command: &Command,
    file: &Path,
    run: fn(Command) -> F,
) -> Result<Report, SnapshotError> {
    let capture = Capture::new(command, file)?;
    let candidate = capture.read(run(capture.dump_command()).await?)?;
    let check = run(capture.check_command(&candidate)?).await?;
    capture.store(candidate, check)
}

struct Capture {
    command: Command,
    inputs: Inputs,
    shell: Shell,
    deadline: Instant,
    file: OutputFile,
    name: String,
}

/// A snapshot that has yet to be checked.
struct Candidate {
    bytes: Vec<u8>,
    copy: NamedTempFile,
    report: Report,
}

impl Capture {
    fn new(command: &Command, file: &Path) -> Result<Self, Error> {
        let (shell, mut command) = (command.shell()?, command.clone());
        let inputs = command.read_inputs()?;
        let limit = inputs.policy.timeout().map_or(TIME_LIMIT, |it| it.min(TIME_LIMIT));
        command.stdin(Stdio::null()).stdout(Stdio::capture()).stderr(Stdio::null());
        // In the foreground, the start-up files could write to the caller's terminal.
        command.sensitive(true).foreground(false).max_output(MAX_SNAPSHOT_BYTES as u64);
        command.stack.grants.limits.on_max_output = Some(OnMaxOutput::Kill);
        let (file, name) = (prepare_output_file(file)?, printable(file));
        Ok(Self { command, inputs, shell, deadline: Instant::now() + limit, file, name })
    }

    fn with_remaining_time(&self) -> Command {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let mut command = self.command.clone();
        // A timeout of zero would mean no limit.
        command.timeout(left.max(Duration::from_millis(1)));
        command
    }

    fn dump_command(&self) -> Command {
        let mut command = self.with_remaining_time();
        command.args = self.shell.capture_command(&command.program);
        command.program = command.args.remove(0);
        if let Some(name) = startup_files::variable(self.shell) {
            command.env_pass(name);
        }
        command.grant_read(
            "the shell's start-up files",
            startup_files::of_user(self.shell, &self.inputs),
        );
        command
    }

    fn read(&self, output: Output) -> Result<Candidate, SnapshotError> {
        let Output { report, stdout, .. } = output;
        if report.exit_code == Some(127) && stdout.is_empty() {
            let program = printable(&self.command.program);
            let message = format!("{program}: command not found in the sandbox");
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        let stdout = self.without_secrets(stdout)?;
        let snapshot = Snapshot::from_capture(self.shell, &stdout, self.inputs.policy.env());
        let Some(snapshot) = snapshot.ok().filter(|_| report.success()) else {
            return Err(SnapshotError::of_run("the shell", report));
        };
        let bytes = snapshot.to_bytes();
        let copy = NamedTempFile::new().and_then(|mut copy| copy.write_all(&bytes).map(|()| copy));
        let copy = copy.map_err(|cause| cannot_write("a temporary file", &cause))?;
        Ok(Candidate { bytes, copy, report })
    }

    /// A start-up file may put a secret's value in any variable, alias or function.
    fn without_secrets(&self, printed: Vec<u8>) -> Result<Vec<u8>, Error> {
        if self.inputs.policy.secrets().is_empty() {
            return Ok(printed);
        }
        Ok(conceal_secrets(&self.command.plan()?, OsString::from_vec(printed)).into_vec())
    }

    fn check_command(&self, candidate: &Candidate) -> Result<Command, Error> {
        self.with_remaining_time().replay(candidate.copy.path(), "")
    }

    fn store(self, candidate: Candidate, check: Output) -> Result<Report, SnapshotError> {
        if !check.report.success() {
            return Err(SnapshotError::of_check(check.report));
        }
        self.file.write(&candidate.bytes, 0o600).map_err(|it| cannot_write(&self.name, &it))?;
        Ok(candidate.report)
    }
}

pub(super) fn cannot_write(name: &str, cause: &std::io::Error) -> Error {
    Error::new(ErrorKind::Setup, format!("cannot write {name}: {cause}"))
}
