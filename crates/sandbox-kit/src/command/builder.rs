//! The builder for a confined command.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_backends::{Backend, Request};
use sandbox_policy::{Env, Limit, NetworkMode};

use super::layers::{LayerStack, Source};
use super::run_tracker::RunTracker;
use crate::{Denial, Error, Policy, Preset, Stdio};

type Setting = Arc<dyn Fn(&mut Request) + Send + Sync>;

/// A command to run in a sandbox.
///
/// Its policy is built in layers: a preset, then each [`policy`](Self::policy) and
/// [`policy_file`](Self::policy_file) in order, then what the other methods grant, and last the
/// operator's `SANDBOX_POLICY`. Relative paths start at the workspace. Policy files are read, and
/// errors reported, when the command is started.
#[derive(Clone)]
pub struct Command {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) stack: LayerStack,
    pub(crate) streams: [Option<Stdio>; 3],
    /// The changes to make to the request, apart from its policy and its streams.
    pub(crate) settings: Vec<Setting>,
    /// The tracker of the [`Sandbox`](crate::Sandbox) that the command came from, if any.
    pub(crate) tracker: Option<Arc<RunTracker>>,
    #[cfg(feature = "tokio")]
    pub(crate) cancellation: Option<crate::CancellationToken>,
}

impl Command {
    /// Creates a command that runs `program` without a shell. `program` is a path, or a name on the
    /// command's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().into(),
            args: Vec::new(),
            stack: LayerStack::default(),
            streams: Default::default(),
            settings: Vec::new(),
            tracker: None,
            #[cfg(feature = "tokio")]
            cancellation: None,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Starts from this preset, whatever the layers extend.
    pub fn preset(&mut self, preset: Preset) -> &mut Self {
        self.stack.preset = Some(preset);
        self
    }

    /// Adds a policy layer. A layer can set any key, including those that have no method here.
    pub fn policy(&mut self, policy: Policy) -> &mut Self {
        self.named_policy("the policy", policy)
    }

    /// Adds a policy layer, which errors and explanations refer to by `name`.
    pub fn named_policy(&mut self, name: impl Into<String>, policy: Policy) -> &mut Self {
        self.stack.sources.push(Source::Built(name.into(), Box::new(policy)));
        self
    }

    /// Adds a TOML or JSON file as a layer, after those that it extends.
    pub fn policy_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.stack.sources.push(Source::File(path.into()));
        self
    }

    /// Grants this directory as the workspace, in place of the current directory.
    pub fn workspace(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.workspace = Some(directory.as_ref().into());
        self
    }

    /// Sets the command's working directory. This grants nothing; see
    /// [`workspace`](Self::workspace).
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.cwd = Some(directory.as_ref().into());
        self
    }

    /// Records the workspace before and after the command, so that what it changes can be shown and taken
    /// back. The report has the checkpoint's id.
    pub fn checkpoint(&mut self, checkpoint: bool) -> &mut Self {
        self.stack.grants.changes.checkpoint = Some(checkpoint);
        self
    }

    /// Sends the command's writes in the workspace to the stage of this name, which is made if there is none.
    pub fn stage(&mut self, name: impl Into<String>) -> &mut Self {
        self.stack.grants.changes.stage = Some(name.into());
        self
    }

    /// Grants read access to a path.
    pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.read.push(path.as_ref().into());
        self
    }

    /// Grants read and write access to a path.
    pub fn write(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.write.push(path.as_ref().into());
        self
    }

    /// Hides a path, or what a glob matches.
    pub fn deny(&mut self, path_or_glob: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.deny.push(path_or_glob.as_ref().into());
        self
    }

    /// Keeps a path, or what a glob matches, from being changed.
    pub fn deny_write(&mut self, path_or_glob: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.deny_write.push(path_or_glob.as_ref().into());
        self
    }

    /// Makes a path, or what a glob matches, read as empty. It is denied in all else.
    pub fn mask(&mut self, path_or_glob: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.mask.push(path_or_glob.as_ref().into());
        self
    }

    /// Opens the network, switches it off, or restricts it to the allow list.
    pub fn network(&mut self, mode: NetworkMode) -> &mut Self {
        self.stack.grants.network.mode = Some(mode);
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.stack.grants.env.set.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Passes on one of the caller's environment variables, or those that a pattern such as
    /// `CARGO_*` matches.
    pub fn env_pass(&mut self, name_or_pattern: impl AsRef<OsStr>) -> &mut Self {
        self.stack.grants.env.pass.push(name_or_pattern.as_ref().into());
        self
    }

    /// Removes an environment variable, or those that a pattern matches, even if [`env`](Self::env)
    /// has set it.
    pub fn env_remove(&mut self, name_or_pattern: impl AsRef<OsStr>) -> &mut Self {
        let env = &mut self.stack.grants.env;
        // Within one layer `set` beats `remove`.
        env.set.retain(|name, _| !Env::name_matches(&name_or_pattern, name));
        env.remove.push(name_or_pattern.as_ref().into());
        self
    }

    /// Uses these environment variables in place of this process's. The policy filters them, and
    /// the home directory is taken from them.
    pub fn parent_env(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> &mut Self {
        let variables: Vec<_> =
            variables.into_iter().map(|it| (it.0.into(), it.1.into())).collect();
        self.setting(move |request| request.environment = Some(variables.clone()))
    }

    /// Ends the run after this long. Zero means no limit.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.stack.grants.limits.timeout = Some(Limit::Max(timeout));
        self
    }

    /// Limits the resident memory of the whole process tree. Zero means no limit.
    pub fn memory(&mut self, bytes: u64) -> &mut Self {
        self.stack.grants.limits.memory = Some(Limit::Max(bytes));
        self
    }

    /// Caps standard output and error together. Zero means no limit.
    pub fn max_output(&mut self, bytes: u64) -> &mut Self {
        self.stack.grants.limits.max_output = Some(Limit::Max(bytes));
        self
    }

    /// Uses the backend of this name, in place of `auto`.
    pub fn backend(&mut self, name: impl Into<String>) -> &mut Self {
        self.stack.grants.backend = Some(name.into());
        self
    }

    /// Uses a backend that the caller implements. Its guarantees are checked against the policy
    /// like any other backend's.
    pub fn custom_backend(&mut self, backend: Arc<dyn Backend>) -> &mut Self {
        self.setting(move |request| request.backend = Some(backend.clone()))
    }

    /// Runs on the machine that `command` reaches, such as `ssh build-7`. It is split into words as a shell
    /// would, has `sandbox-runner serve` appended, and is run with no shell.
    ///
    /// The workspace is copied there, less what the policy denies or excludes. The changes are applied here
    /// when the run or the session ends, unless a [`stage`](Self::stage) takes them. If they cannot be, the
    /// report has an `error` that names the stage in which they are kept.
    pub fn via(&mut self, command: impl AsRef<OsStr>) -> &mut Self {
        let command = command.as_ref().to_owned();
        self.setting(move |request| request.via = Some(command.clone()))
    }

    /// Uses this directory of the other machine as the workspace, and copies nothing.
    pub fn remote_workspace(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        let directory = directory.as_ref().to_owned();
        self.setting(move |request| request.remote_workspace = Some(directory.clone()))
    }

    /// Sets the standard input.
    pub fn stdin(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = Some(stdio.into());
        self
    }

    /// Sets the standard output.
    pub fn stdout(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = Some(stdio.into());
        self
    }

    /// Sets the standard error.
    pub fn stderr(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = Some(stdio.into());
        self
    }

    /// Runs the command as this program's foreground job, as `sandbox-runner` does. Signals are
    /// forwarded to it, and it gets its own PTY if this program has a terminal. This program's
    /// signal handlers are replaced while it runs, and only one command at a time can be in the
    /// foreground.
    pub fn foreground(&mut self, foreground: bool) -> &mut Self {
        self.setting(move |request| request.foreground = foreground)
    }

    /// Keeps captured output out of every error, log and `Debug`.
    pub fn sensitive(&mut self, sensitive: bool) -> &mut Self {
        self.setting(move |request| request.sensitive = sensitive)
    }

    /// Observes file and socket denials too, for the report and for [`on_denial`](Self::on_denial).
    pub fn audit(&mut self, audit: bool) -> &mut Self {
        self.stack.grants.audit = Some(audit);
        self
    }

    /// Calls `callback` the first time that each path, socket or host is denied. It runs on one of
    /// the library's threads.
    pub fn on_denial(&mut self, callback: impl Fn(&Denial) + Send + Sync + 'static) -> &mut Self {
        let callback = Arc::new(callback);
        self.setting(move |request| request.on_denial = Some(callback.clone()))
    }

    /// Calls `callback` with each message that a user should see at once. The library itself prints
    /// nothing.
    pub fn on_notice(&mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        let callback = Arc::new(callback);
        self.setting(move |request| request.on_notice = Some(callback.clone()))
    }

    /// Makes this command and its later clones read each policy file only once, and reuse its
    /// contents. Use it if a file may be a pipe, or must not change between a [`plan`](Self::plan)
    /// and a run.
    pub fn read_files_once(&mut self) -> &mut Self {
        self.stack.file_cache.get_or_insert_default();
        self
    }

    /// Returns the policy that the command would run under, with all layers merged.
    ///
    /// # Errors
    /// A layer cannot be read, or is invalid.
    pub fn effective_policy(&self) -> Result<sandbox_policy::Effective, Error> {
        self.stack.merge()
    }

    pub(crate) fn setting(
        &mut self,
        set: impl Fn(&mut Request) + Send + Sync + 'static,
    ) -> &mut Self {
        self.settings.push(Arc::new(set));
        self
    }
}

// The arguments, environment and input are left out, since they may be secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}
