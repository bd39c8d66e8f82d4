//! Takes a snapshot in two runs: one prints the shell's state, and one sources the result.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sandbox_env::snapshot::{MAX_SNAPSHOT_BYTES, Shell, Snapshot};
use sandbox_policy::{OnMaxOutput, printable};
use tempfile::NamedTempFile;

use super::SnapshotError;
use crate::internal::OutputFile;
use crate::settled::Settled;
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
        let capture = Capture::new(self, file.as_ref())?;
        let candidate = capture.read(capture.printing().output()?)?;
        let check = capture.sourcing(&candidate)?.output()?;
        capture.store(candidate, check)
    }

    /// As [`snapshot`](Self::snapshot). Dropping the future ends the shell's whole tree.
    ///
    /// # Errors
    /// No snapshot was taken, and an earlier file is untouched.
    #[cfg(feature = "tokio")]
    pub async fn snapshot_async(&self, file: impl AsRef<Path>) -> Result<Report, SnapshotError> {
        let capture = Capture::new(self, file.as_ref())?;
        let candidate = capture.read(capture.printing().output_async().await?)?;
        let check = capture.sourcing(&candidate)?.output_async().await?;
        capture.store(candidate, check)
    }
}

struct Capture {
    command: Command,
    settled: Settled,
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
        let settled = command.settle()?;
        let limit = settled.policy.timeout().map_or(TIME_LIMIT, |it| it.min(TIME_LIMIT));
        command.stdin(Stdio::null()).stdout(Stdio::capture()).stderr(Stdio::null());
        // In the foreground, the start-up files could write to the caller's terminal.
        command.sensitive(true).foreground(false).max_output(MAX_SNAPSHOT_BYTES as u64);
        command.stack.grants.limits.on_max_output = Some(OnMaxOutput::Kill);
        let (file, name) = (OutputFile::prepare(file)?, printable(file));
        Ok(Self { command, settled, shell, deadline: Instant::now() + limit, file, name })
    }

    fn in_time(&self) -> Command {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let mut command = self.command.clone();
        // Zero would lift the limit.
        command.timeout(left.max(Duration::from_millis(1)));
        command
    }

    fn printing(&self) -> Command {
        let mut command = self.in_time();
        command.args = self.shell.capture_command(&command.program);
        command.program = command.args.remove(0);
        if let Some(name) = self.shell.startup_variable() {
            command.env_pass(name);
        }
        command.read_for("the shell's start-up files", startup_files(self.shell, &self.settled));
        command
    }

    fn read(&self, output: Output) -> Result<Candidate, SnapshotError> {
        let Output { report, stdout, .. } = output;
        if report.exit_code == Some(127) && stdout.is_empty() {
            let program = printable(&self.command.program);
            let message = format!("{program}: command not found in the sandbox");
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        let snapshot = Snapshot::from_capture(self.shell, &stdout, self.settled.policy.env());
        let Some(snapshot) = snapshot.ok().filter(|_| report.success()) else {
            return Err(SnapshotError::of_run("the shell", report));
        };
        let bytes = snapshot.to_bytes();
        let copy = NamedTempFile::new().and_then(|mut copy| copy.write_all(&bytes).map(|()| copy));
        let copy = copy.map_err(|cause| cannot_write("a temporary file", &cause))?;
        Ok(Candidate { bytes, copy, report })
    }

    fn sourcing(&self, candidate: &Candidate) -> Result<Command, Error> {
        self.in_time().replay(candidate.copy.path(), "")
    }

    fn store(self, candidate: Candidate, check: Output) -> Result<Report, SnapshotError> {
        if !check.report.success() {
            return Err(SnapshotError::of_check(check.report));
        }
        self.file.write(&candidate.bytes, 0o600).map_err(|it| cannot_write(&self.name, &it))?;
        Ok(candidate.report)
    }
}

/// The user's start-up files that exist.
pub(super) fn startup_files(shell: Shell, settled: &Settled) -> Vec<PathBuf> {
    let place = |name: &str| {
        let set = settled.policy.env().set.get(std::ffi::OsStr::new(name));
        let value = set.map(AsRef::as_ref).or(settled.variable(name));
        value.map(Path::new).filter(|path| path.is_absolute())
    };
    // ENV must name a file: a folder there would be granted whole.
    let moved = shell.startup_variable().and_then(place);
    let moved = moved.filter(|path| shell == Shell::Zsh || path.is_file());
    let files = place("HOME").map(|home| shell.startup_files(home, moved));
    files.into_iter().flatten().filter(|file| file.exists()).collect()
}

pub(super) fn cannot_write(name: &str, cause: &std::io::Error) -> Error {
    Error::new(ErrorKind::Setup, format!("cannot write {name}: {cause}"))
}
