//! The functions that build a command and start it.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use sandbox_kit::session::SessionCommand;
use sandbox_kit::{Command, Policy, Stdio};

use crate::boundary::{self, null};
use crate::bytes::sandbox_bytes;
use crate::child::sandbox_child;
use crate::descriptor::{self, sandbox_fd};
use crate::error::{Result, sandbox_error};
use crate::policy::sandbox_policy;
use crate::result::sandbox_result;

/// A program, its arguments, its input and its policies. It can be run any number of times.
pub struct sandbox_command {
    inner: Builder,
}

#[derive(Clone)]
pub(crate) enum Builder {
    Standalone(Box<Command>),
    InSession(Box<SessionCommand>),
}

/// Evaluates an expression for either builder. They have many methods in common, and no trait.
macro_rules! either {
    ($builder:expr, $command:ident => $($body:tt)*) => {
        match $builder {
            Builder::Standalone($command) => { $($body)* }
            Builder::InSession($command) => { $($body)* }
        }
    };
}

impl sandbox_command {
    fn new(mut inner: Builder) -> Self {
        either!(&mut inner, it => it.stdin(Stdio::null()).stdout(Stdio::capture()).stderr(Stdio::capture()););
        Self { inner }
    }

    pub(crate) fn in_session(command: SessionCommand) -> Self {
        Self::new(Builder::InSession(Box::new(command)))
    }

    pub(crate) fn standalone(&self) -> Result<&Command> {
        if let Builder::Standalone(command) = &self.inner {
            Ok(command)
        } else {
            Err(needs_standalone())
        }
    }

    pub(crate) fn of_session(&self) -> Result<&SessionCommand> {
        if let Builder::InSession(command) = &self.inner {
            Ok(command)
        } else {
            Err(needs_session())
        }
    }
}

fn needs_standalone() -> sandbox_error {
    sandbox_error::argument(
        "this command has its session's policy; use one from sandbox_command_new",
    )
}

pub(crate) fn needs_session() -> sandbox_error {
    sandbox_error::argument("this needs a session's command; use sandbox_session_command")
}

/// # Safety
/// `command` is NULL, or a live handle that no other call is using.
pub(crate) unsafe fn edit_any(
    command: *mut sandbox_command,
    edit: impl FnOnce(&mut Builder) -> Result<()>,
) -> *mut sandbox_error {
    // SAFETY: the caller guarantees that `command` is NULL, or live and not aliased.
    let command = unsafe { command.as_mut() };
    boundary::guarded_call(|| edit(&mut command.ok_or_else(|| null("command"))?.inner))
}

/// Like [`edit_any`], for what a session's command cannot have.
///
/// # Safety
/// `command` is NULL, or a live handle that no other call is using.
unsafe fn edit_standalone(
    command: *mut sandbox_command,
    edit: impl FnOnce(&mut Command) -> Result<&mut Command>,
) -> *mut sandbox_error {
    // SAFETY: the contract is the same.
    unsafe {
        edit_any(command, |builder| match builder {
            Builder::Standalone(command) => edit(command).map(drop),
            Builder::InSession(_) => Err(needs_standalone()),
        })
    }
}

/// # Safety
/// `command` is NULL or a live handle, and `out` is NULL or valid for writes.
unsafe fn create_from_command<T>(
    command: *const sandbox_command,
    out: *mut *mut T,
    work: impl FnOnce(&sandbox_command) -> Result<T>,
) -> *mut sandbox_error {
    // SAFETY: this function's contract is what `as_ref` and `create_handle` require.
    unsafe {
        boundary::create_handle(out, || work(command.as_ref().ok_or_else(|| null("command"))?))
    }
}

/// Creates a command from the NULL-terminated `argv`. Its first entry is a path, or a name on the
/// command's PATH; no shell is involved. The command has the default policy and no input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_new(
    argv: *const *const c_char,
    command: *mut *mut sandbox_command,
) -> *mut sandbox_error {
    let build = || {
        // SAFETY: the caller passes NULL or a NULL-terminated array of C strings.
        let (program, args) = unsafe { boundary::argv(argv) }?;
        let mut inner = Command::new(program);
        inner.args(args);
        Ok(sandbox_command::new(Builder::Standalone(Box::new(inner))))
    };
    // SAFETY: the caller passes NULL or a writable out-pointer.
    unsafe { boundary::create_handle(command, build) }
}

/// Adds a policy as one more layer: lists append, and a later scalar wins. The operator's
/// `SANDBOX_POLICY` always applies too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_add_policy(
    command: *mut sandbox_command,
    policy: *const sandbox_policy,
) -> *mut sandbox_error {
    // SAFETY: each is NULL or a live handle, and no other call is using the command.
    unsafe {
        edit_standalone(command, |command| {
            Ok(command.policy(policy.as_ref().ok_or_else(|| null("policy"))?.layer.clone()))
        })
    }
}

/// Adds a policy file as a layer, after those that it extends. It is read at each start, and is
/// read-only inside the sandbox.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_add_policy_file(
    command: *mut sandbox_command,
    path: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe { edit_standalone(command, |command| Ok(command.policy_file(boundary::path(path)?))) }
}

/// Grants this directory as the workspace, in place of the current directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_workspace(
    command: *mut sandbox_command,
    path: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe { edit_standalone(command, |command| Ok(command.workspace(boundary::path(path)?))) }
}

/// Runs the command, or a session that starts from it, on the machine that `via` reaches, such as
/// "ssh build-7". The workspace is copied there, and its changes are applied here at the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_via(
    command: *mut sandbox_command,
    via: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe { edit_standalone(command, |command| Ok(command.via(boundary::text(via, "via")?))) }
}

/// Uses this directory of the other machine as the workspace, and copies nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_remote_workspace(
    command: *mut sandbox_command,
    path: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe {
        edit_standalone(command, |command| Ok(command.remote_workspace(boundary::path(path)?)))
    }
}

/// Uses `envp`, a NULL-terminated array of `NAME=VALUE`, in place of this process's environment.
/// The policy still filters it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_parent_env(
    command: *mut sandbox_command,
    envp: *const *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a NULL-terminated
    // array of C strings.
    unsafe {
        edit_standalone(command, |command| {
            Ok(command.parent_env(boundary::variables(&boundary::strings(envp, "envp")?)?))
        })
    }
}

/// Gives the command these bytes on its standard input. `data` may be NULL if `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_input(
    command: *mut sandbox_command,
    data: *const c_void,
    size: usize,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or `size` readable bytes.
    unsafe {
        edit_any(command, |builder| {
            either!(builder, it => it.stdin(Stdio::bytes(boundary::slice(data, size)?)););
            Ok(())
        })
    }
}

/// Sets the command's working directory. This grants nothing. A session's shell takes it as a `cd`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_cwd(
    command: *mut sandbox_command,
    path: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe {
        edit_any(command, |builder| {
            either!(builder, it => it.current_dir(boundary::path(path)?););
            Ok(())
        })
    }
}

/// Sets one environment variable. A session's shell takes it as an `export`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_env(
    command: *mut sandbox_command,
    name: *const c_char,
    value: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string for each.
    unsafe {
        edit_any(command, |builder| {
            let (name, value) = (boundary::text(name, "name")?, boundary::text(value, "value")?);
            either!(builder, it => it.env(name, value););
            Ok(())
        })
    }
}

/// Ends the command after this long, in place of its policy's timeout. 0 means no limit but the operator's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_timeout(
    command: *mut sandbox_command,
    timeout_ms: u64,
) -> *mut sandbox_error {
    let set = |builder: &mut Builder| {
        either!(builder, it => it.timeout(Duration::from_millis(timeout_ms)););
        Ok(())
    };
    // SAFETY: the caller passes NULL or a live handle that no other call is using.
    unsafe { edit_any(command, set) }
}

/// Caps standard output and error together, in place of its policy's cap. 0 means no limit but the
/// operator's. `action` is "truncate", "keep-tail" or "kill", or NULL for the policy's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_max_output(
    command: *mut sandbox_command,
    bytes: u64,
    action: *const c_char,
) -> *mut sandbox_error {
    let set = |builder: &mut Builder| {
        // SAFETY: the caller passes NULL or a C string.
        if let Some(action) = unsafe { boundary::optional_utf8(action, "action") }? {
            let (action, mut layer) =
                (action.parse().map_err(sandbox_error::argument)?, Policy::default());
            layer.limits.on_max_output = Some(action);
            match builder {
                Builder::Standalone(command) => _ = command.policy(layer),
                Builder::InSession(command) => _ = command.on_max_output(action),
            }
        }
        either!(builder, it => it.max_output(bytes););
        Ok(())
    };
    // SAFETY: the caller passes NULL or a live handle that no other call is using.
    unsafe { edit_any(command, set) }
}

/// Describes what would be allowed and how it would be enforced, as `sandbox-runner explain --json`
/// does. Nothing is run. It fails if the policy cannot be enforced on this host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_explain(
    command: *const sandbox_command,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe {
        create_from_command(command, json, |command| {
            sandbox_bytes::json(&command.standalone()?.plan()?)
        })
    }
}

/// Runs the command, waits for it to end, and captures its output. An error means that it never
/// started. Any later failure is described by the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_run(
    command: *const sandbox_command,
    result: *mut *mut sandbox_result,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe {
        create_from_command(command, result, |command| {
            sandbox_result::new(either!(&command.inner, it => it.output())?)
        })
    }
}

/// Starts the command with duplicates of three file descriptors, any of which may be
/// `SANDBOX_FD_DEFAULT`. The caller may close its own, and free the command, as soon as this
/// returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_spawn(
    command: *const sandbox_command,
    stdin_fd: sandbox_fd,
    stdout_fd: sandbox_fd,
    stderr_fd: sandbox_fd,
    child: *mut *mut sandbox_child,
) -> *mut sandbox_error {
    let spawn = |command: &sandbox_command| {
        // SAFETY: the caller keeps its file descriptors open until the call returns.
        let [stdin, stdout, stderr] =
            unsafe { descriptor::duplicate_all([stdin_fd, stdout_fd, stderr_fd]) }?;
        let child = either!(&mut command.inner.clone(), it =>
            stdin.map(|file| it.stdin(file));
            stdout.map(|file| it.stdout(file));
            stderr.map(|file| it.stderr(file));
            it.spawn()
        );
        Ok(sandbox_child::new(child?))
    };
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { create_from_command(command, child, spawn) }
}

/// Frees a command. The children that were spawned from it keep running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_free(command: *mut sandbox_command) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(command) }
}
