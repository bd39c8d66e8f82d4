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
/// Its policy is a preset, then each [`policy`](Self::policy) and [`policy_file`](Self::policy_file)
/// in order, then what the other methods grant, and last the operator's `SANDBOX_POLICY`. Relative
/// paths start at the workspace. Files are read, and mistakes reported, when the command is started.
#[derive(Clone)]
pub struct Command {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) stack: LayerStack,
    pub(crate) streams: [Option<Stdio>; 3],
    /// What to change in the request, beyond its policy and its streams.
    pub(crate) settings: Vec<Setting>,
    /// Those of the [`Sandbox`](crate::Sandbox) that it came from.
    pub(crate) tracker: Option<Arc<RunTracker>>,
    #[cfg(feature = "tokio")]
    pub(crate) cancellation: Option<crate::CancellationToken>,
}

impl Command {
    /// Runs `program`, a path or a name on the command's `PATH`, with no shell.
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

    /// Adds a layer. It reaches every key, also those that have no method here.
    pub fn policy(&mut self, policy: Policy) -> &mut Self {
        self.named_policy("the policy", policy)
    }

    /// Adds a layer under the name that errors and explanations are to call it by.
    pub fn named_policy(&mut self, name: impl Into<String>, policy: Policy) -> &mut Self {
        self.stack.sources.push(Source::Built(name.into(), Box::new(policy)));
        self
    }

    /// Adds a TOML or JSON file as a layer, after those that it extends.
    pub fn policy_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.stack.sources.push(Source::File(path.into()));
        self
    }

    /// Grants this folder as the workspace, in place of the current directory.
    pub fn workspace(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.workspace = Some(folder.as_ref().into());
        self
    }

    /// Starts the command there. This grants nothing; see [`workspace`](Self::workspace).
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.cwd = Some(folder.as_ref().into());
        self
    }

    /// Grants reading.
    pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.stack.grants.filesystem.read.push(path.as_ref().into());
        self
    }

    /// Grants reading and writing.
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

    /// Opens the network, switches it off, or restricts it to the allow list.
    pub fn network(&mut self, mode: NetworkMode) -> &mut Self {
        self.stack.grants.network.mode = Some(mode);
        self
    }

    /// Sets a variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.stack.grants.env.set.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Passes on a variable of the caller's, or those that a pattern such as `CARGO_*` matches.
    pub fn env_pass(&mut self, name_or_pattern: impl AsRef<OsStr>) -> &mut Self {
        self.stack.grants.env.pass.push(name_or_pattern.as_ref().into());
        self
    }

    /// Withholds a variable, or those that a pattern matches, also if [`env`](Self::env) has set it.
    pub fn env_remove(&mut self, name_or_pattern: impl AsRef<OsStr>) -> &mut Self {
        let env = &mut self.stack.grants.env;
        // Within one layer `set` beats `remove`.
        env.set.retain(|name, _| !Env::name_matches(&name_or_pattern, name));
        env.remove.push(name_or_pattern.as_ref().into());
        self
    }

    /// Has the policy filter these variables, and find the home by them, in place of this process's.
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

    /// Limits the resident memory of the whole tree. Zero means no limit.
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

    /// Uses a backend of the caller's own. It is held to the policy like any other.
    pub fn custom_backend(&mut self, backend: Arc<dyn Backend>) -> &mut Self {
        self.setting(move |request| request.backend = Some(backend.clone()))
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

    /// Runs it as this program's foreground job, as `sandbox-runner` does: signals are passed on to
    /// it, and it gets a private terminal if this program has one. Signal handlers are replaced for
    /// as long as it runs, and only one command at a time can be in the foreground.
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

    /// Calls this the first time that each thing is denied, on a thread of the library's.
    pub fn on_denial(&mut self, callback: impl Fn(&Denial) + Send + Sync + 'static) -> &mut Self {
        let callback = Arc::new(callback);
        self.setting(move |request| request.on_denial = Some(callback.clone()))
    }

    /// Calls this with each line that a user should see at once. The library itself prints nothing.
    pub fn on_notice(&mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        let callback = Arc::new(callback);
        self.setting(move |request| request.on_notice = Some(callback.clone()))
    }

    /// Has each policy file read only once from now on, by this command and its clones together.
    /// One may be a pipe, or change between two looks at it.
    pub fn read_files_once(&mut self) -> &mut Self {
        self.stack.file_cache.get_or_insert_default();
        self
    }

    /// The policy that it would be held to, with all layers added up.
    ///
    /// # Errors
    /// A layer cannot be read, or is wrong.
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

// Arguments, variables and input may be secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}
