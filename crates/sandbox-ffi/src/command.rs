//! The functions that build a command and start it.

use std::ffi::{c_char, c_void};

use sandbox_kit::{Command, Stdio};

use crate::boundary::{self, null};
use crate::bytes::sandbox_bytes;
use crate::child::sandbox_child;
use crate::descriptor::{self, sandbox_fd};
use crate::error::{Result, sandbox_error};
use crate::policy::sandbox_policy;
use crate::result::sandbox_result;

/// A program, its arguments, its input and its policies. It can be run any number of times.
pub struct sandbox_command {
    inner: Command,
}

/// # Safety
/// `command` is NULL, or a live handle that no other call is using.
unsafe fn edit_command(
    command: *mut sandbox_command,
    edit: impl FnOnce(&mut Command) -> Result<&mut Command>,
) -> *mut sandbox_error {
    // SAFETY: the caller guarantees that `command` is NULL, or live and not aliased.
    let command = unsafe { command.as_mut() };
    boundary::guarded_call(|| edit(&mut command.ok_or_else(|| null("command"))?.inner).map(drop))
}

/// # Safety
/// `command` is NULL or a live handle, and `out` is NULL or valid for writes.
unsafe fn create_from_command<T>(
    command: *const sandbox_command,
    out: *mut *mut T,
    work: impl FnOnce(&Command) -> Result<T>,
) -> *mut sandbox_error {
    // SAFETY: this function's contract is what `as_ref` and `create_handle` require.
    unsafe {
        boundary::create_handle(out, || {
            work(&command.as_ref().ok_or_else(|| null("command"))?.inner)
        })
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
        let entries = unsafe { boundary::strings(argv, "argv") }?;
        let entries =
            entries.iter().map(|entry| boundary::os_string(entry.to_bytes(), "an entry of argv"));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let (program, args) = entries.split_first().ok_or_else(|| null("argv[0]"))?;
        let mut inner = Command::new(program);
        inner.args(args).stdin(Stdio::null()).stdout(Stdio::capture()).stderr(Stdio::capture());
        Ok(sandbox_command { inner })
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
        edit_command(command, |command| {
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
    unsafe { edit_command(command, |command| Ok(command.policy_file(boundary::path(path)?))) }
}

/// Grants this directory as the workspace, in place of the current directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_set_workspace(
    command: *mut sandbox_command,
    path: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: no other call is using the command, and the caller passes NULL or a C string.
    unsafe { edit_command(command, |command| Ok(command.workspace(boundary::path(path)?))) }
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
        edit_command(command, |command| {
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
    let input = || match size {
        0 => Ok(&[][..]),
        _ if data.is_null() => Err(null("data")),
        _ if isize::try_from(size).is_err() => {
            Err(sandbox_error::argument(format!("size is {size}, which no buffer can be")))
        }
        // SAFETY: `data` is not NULL, so the caller guarantees that `size` bytes are readable.
        _ => Ok(unsafe { std::slice::from_raw_parts(data.cast::<u8>(), size) }),
    };
    // SAFETY: the caller passes NULL or a live handle that no other call is using.
    unsafe { edit_command(command, |command| Ok(command.stdin(Stdio::bytes(input()?)))) }
}

/// Describes what would be allowed and how it would be enforced, as `sandbox-runner explain --json`
/// does. Nothing is run. It fails if the policy cannot be enforced on this host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_command_explain(
    command: *const sandbox_command,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { create_from_command(command, json, |command| sandbox_bytes::json(&command.plan()?)) }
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
        create_from_command(command, result, |command| sandbox_result::new(command.output()?))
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
    let spawn = |command: &Command| {
        let mut command = command.clone();
        // SAFETY: the caller keeps its file descriptors open until the call returns.
        let copies = unsafe { descriptor::duplicate_all([stdin_fd, stdout_fd, stderr_fd]) }?;
        for (copy, set) in
            copies.into_iter().zip([Command::stdin, Command::stdout, Command::stderr])
        {
            if let Some(file) = copy {
                set(&mut command, file);
            }
        }
        Ok(sandbox_child::new(command.spawn()?))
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
