//! A test's own workspace, home and outside directory. Paths are strings, to mix with flags.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{FlockOperation, flock};
use tempfile::TempDir;

use crate::binaries::Binaries;
use crate::{Column, Invocation, Outcome};

/// Who starts the runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    /// Whoever runs the tests.
    Current,
    /// A user without privileges, which only root can become.
    Ordinary,
}

impl User {
    /// The current user, and for root an ordinary one too.
    pub fn all() -> impl Iterator<Item = Self> {
        let both = Self::Current.is_root() && std::env::var_os("SANDBOX_TEST_ONE_USER").is_none();
        [Self::Current].into_iter().chain(both.then_some(Self::Ordinary))
    }

    /// The least privileged of [`User::all`], for whom the modes of files count.
    pub fn least_privileged() -> Self {
        Self::all().last().unwrap_or(Self::Current)
    }

    /// The user id.
    pub fn uid(self) -> u32 {
        match self {
            Self::Current => rustix::process::geteuid().as_raw(),
            // Not `nobody`, which is also what an unmapped id looks like.
            Self::Ordinary => 54321,
        }
    }

    /// Whether this is root.
    pub fn is_root(self) -> bool {
        self.uid() == 0
    }
}

/// Temporary directories for one test, and methods that start the runner in them.
#[derive(Debug)]
pub struct Fixture {
    /// The column under test.
    pub column: Column,
    /// Who owns the directories and starts the runner.
    pub user: User,
    /// Flags for every sandbox, at first the column's.
    pub flags: Vec<String>,
    /// The whole environment of every process that the fixture starts.
    pub env: Vec<(String, String)>,
    /// Adds flags to each command line, once the test has added its own.
    pub(crate) last_flags: Option<fn(&mut Command)>,
    root: TempDir,
    binaries: Arc<Binaries>,
    runs: AtomicUsize,
}

impl Fixture {
    /// Creates empty directories. [`Column::each_user`] also prepares the column and checks its
    /// backend.
    pub fn new(column: Column, user: User) -> Self {
        reset_ignored_signals();
        let root = temporary_directory();
        let home = text(&root.path().join("home"));
        let env = [("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"), ("HOME", &home)];
        let env = env.iter().chain(column.env).map(|&(name, value)| (name.into(), value.into()));
        let flags = ["--backend", column.backend].into_iter().chain(column.flags.iter().copied());
        let fixture = Self {
            column,
            user,
            flags: flags.map(Into::into).collect(),
            env: env.collect(),
            last_flags: None,
            root,
            binaries: Binaries::shared(),
            runs: AtomicUsize::new(0),
        };
        for name in ["workspace", "home", "outside", "reports"] {
            fixture.mkdir(fixture.path(name));
        }
        fixture
    }

    /// A fixture for the current user, on the backend that `auto` picks.
    pub fn auto() -> Self {
        Self::new(Column::AUTO, User::Current)
    }

    /// Has each sandbox made by a second runner, reached through `SANDBOX_TEST_VIA` or else a pipe. That
    /// must lead to this machine, since the tests look at the workspace by its path.
    pub fn go_via_this_machine(&mut self) -> Result<(), String> {
        let transport = std::env::var("SANDBOX_TEST_VIA").unwrap_or_default();
        let runner = Path::new(self.runner_path()).with_file_name("");
        let via = format!(
            "{transport} env HOME={} PATH={}:{}",
            self.home(""),
            text(&runner),
            self.env[0].1
        );
        self.flags.extend(["--via".into(), via, "--remote-workspace".into(), self.workspace("")]);
        Ok(())
    }

    /// A path beside the three directories, or with `""` the directory that holds them.
    pub fn path(&self, name: &str) -> String {
        text(&self.root.path().join(name)).trim_end_matches('/').to_owned()
    }

    /// A path in the workspace, which is the runner's current directory; `""` is the directory.
    pub fn workspace(&self, name: &str) -> String {
        self.path(&format!("workspace/{name}"))
    }

    /// A path in the runner's `HOME`.
    pub fn home(&self, name: &str) -> String {
        self.path(&format!("home/{name}"))
    }

    /// A path that no preset grants.
    pub fn outside(&self, name: &str) -> String {
        self.path(&format!("outside/{name}"))
    }

    /// The runner's path.
    pub fn runner_path(&self) -> &str {
        &self.binaries.runner
    }

    /// The probe's path.
    pub fn probe_path(&self) -> &str {
        &self.binaries.probe
    }

    /// Makes a directory and those above it, owned by the user. Here and in the methods that
    /// follow, a relative path starts at the workspace, and the absolute one is returned.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> String {
        let path = self.absolute(path);
        fs::create_dir_all(&path).expect("a new directory");
        self.chown_to_user(path)
    }

    /// Writes a file and the directories above it, owned by the user.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> String {
        let path = self.with_parent(path);
        fs::write(&path, contents).expect("a new file");
        self.chown_to_user(path)
    }

    /// Writes an executable file and the directories above it, owned by the user.
    pub fn write_program(&self, path: impl AsRef<Path>, script: &str) -> String {
        let path = self.absolute(path);
        self.mkdir(Path::new(&path).parent().expect("a parent"));
        // A child process writes it. If this one did, a fork on another thread could hold the file
        // open, and an exec of it would fail with ETXTBSY.
        self.unconfined_probe(&["write", &path, script]).allowed();
        set_mode(&path, 0o755);
        path
    }

    /// Makes a symlink at `path` that points to `target`.
    pub fn symlink(&self, target: &str, path: impl AsRef<Path>) -> String {
        let path = self.with_parent(path);
        std::os::unix::fs::symlink(target, &path).expect("a new symlink");
        self.chown_to_user(path)
    }

    /// What a file holds on the host, if it exists.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read(self.absolute(path)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
    }

    /// Whether a name exists on the host.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        fs::symlink_metadata(self.absolute(path)).is_ok()
    }

    /// Whether any process holds a `flock` on this file, which must exist.
    #[track_caller]
    pub fn is_locked(&self, path: impl AsRef<Path>) -> bool {
        let file = fs::File::open(self.absolute(path)).expect("the lock file exists");
        let is_locked = flock(&file, FlockOperation::NonBlockingLockExclusive).is_err();
        // Closing is not enough: a child that another test is starting has a copy of the descriptor.
        flock(&file, FlockOperation::Unlock).expect("unlock");
        is_locked
    }

    /// Makes the user the owner of a path that the test created itself, and of the directories
    /// above it.
    pub fn chown_to_user(&self, path: impl AsRef<Path>) -> String {
        let path = self.absolute(path);
        if self.user == User::Ordinary {
            let id = Some(self.user.uid());
            for path in Path::new(&path).ancestors().take_while(|it| it.starts_with(&self.root)) {
                std::os::unix::fs::lchown(path, id, id).expect("chown");
            }
        }
        path
    }

    /// An unconfined program, as the user, in the workspace, with the fixture's environment
    /// variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.workspace("")).env_clear().envs(self.env.iter().cloned());
        if self.user == User::Ordinary {
            command.uid(self.user.uid()).gid(self.user.uid());
        }
        command
    }

    /// Like [`Fixture::command`], but run with a deadline and judged by its [`Outcome`].
    pub fn unconfined(&self, program: impl AsRef<OsStr>) -> Invocation {
        Invocation::new(self.command(program), self.probe_path())
    }

    /// The runner with exactly these arguments.
    pub fn runner(&self, args: &[&str]) -> Invocation {
        self.unconfined(self.runner_path()).last_flags(self.last_flags).args(args)
    }

    /// One of the runner's commands, with the column's flags and these.
    pub fn subcommand(&self, name: &str, flags: &[&str]) -> Invocation {
        self.runner(&[name]).args(&self.flags).args(flags)
    }

    /// A run with the column's flags, these, and a report.
    pub fn sandbox(&self, flags: &[&str]) -> Invocation {
        let run = if self.column.is_session { self.in_session() } else { self.runner(&["run"]) };
        run.args(&self.flags).args(flags).report(self.new_report())
    }

    /// Takes the words of `run`, and runs the command in a session of its own.
    pub fn in_session(&self) -> Invocation {
        self.unconfined(self.probe_path())
            .last_flags(self.last_flags)
            .args(["in-session", self.runner_path()])
    }

    pub(crate) fn new_report(&self) -> String {
        self.path(&format!("reports/{}.json", self.runs.fetch_add(1, Ordering::Relaxed)))
    }

    /// The probe with no sandbox: the control for what no policy allows.
    pub fn unconfined_probe(&self, words: &[&str]) -> Outcome {
        self.unconfined(self.probe_path()).args(words).output()
    }

    fn absolute(&self, path: impl AsRef<Path>) -> String {
        text(&self.root.path().join("workspace").join(path))
    }

    fn with_parent(&self, path: impl AsRef<Path>) -> String {
        let path = self.absolute(path);
        fs::create_dir_all(Path::new(&path).parent().expect("a parent")).expect("a new directory");
        path
    }
}

/// Sets the permission bits of an absolute path.
#[track_caller]
pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("chmod");
}

/// A shell starts a background job with these signals ignored, and the runner would not forward
/// them.
#[allow(unsafe_code)]
fn reset_ignored_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action runs no code of this process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Its path contains no symlink, and is short enough for a Unix socket.
pub(crate) fn temporary_directory() -> TempDir {
    let base = std::env::temp_dir().canonicalize().expect("the temporary directory exists");
    tempfile::Builder::new().prefix("sbx").tempdir_in(base).expect("a temporary directory")
}

pub(crate) fn text(path: &Path) -> String {
    path.to_str().expect("a UTF-8 path").to_owned()
}
