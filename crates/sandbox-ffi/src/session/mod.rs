//! The functions that start, widen and end a session.

mod commands;
mod files;
mod log;
mod streams;

use std::ffi::c_char;

use sandbox_kit::Session;
use sandbox_kit::policy::SecretValue;
use sandbox_kit::session::Grant;

use crate::boundary::{self, null};
use crate::bytes::sandbox_bytes;
use crate::command::sandbox_command;
use crate::error::{Result, sandbox_error};
use crate::policy::sandbox_policy;

/// One sandbox that runs many commands. They share its /tmp, its loopback and its processes.
pub struct sandbox_session {
    inner: Session,
}

/// # Safety
/// `session` is NULL or a live handle.
unsafe fn with_session(
    session: *const sandbox_session,
    work: impl FnOnce(&Session) -> Result<()>,
) -> *mut sandbox_error {
    // SAFETY: this function's contract is what `as_ref` requires.
    let session = unsafe { session.as_ref() };
    boundary::guarded_call(|| work(&session.ok_or_else(|| null("session"))?.inner))
}

/// # Safety
/// `session` is NULL or a live handle, and `out` is NULL or valid for writes.
pub(crate) unsafe fn create_from_session<T>(
    session: *const sandbox_session,
    out: *mut *mut T,
    work: impl FnOnce(&Session) -> Result<T>,
) -> *mut sandbox_error {
    // SAFETY: this function's contract is what `as_ref` and `create_handle` require.
    unsafe {
        boundary::create_handle(out, || {
            work(&session.as_ref().ok_or_else(|| null("session"))?.inner)
        })
    }
}

/// Starts a session under a policy. The preset is "agent" unless the policy extends another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_start(
    policy: *const sandbox_policy,
    session: *mut *mut sandbox_session,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe {
        boundary::create_handle(session, || {
            let layer = policy.as_ref().ok_or_else(|| null("policy"))?.layer.clone();
            Ok(sandbox_session { inner: Session::start(layer)? })
        })
    }
}

/// Starts a session with the policies, the workspace and the environment of a command, whose program and
/// input are not used. `shell` is "bash", "zsh" or "sh", or the path of one. NULL means bash, or else sh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_start_from(
    command: *const sandbox_command,
    shell: *const c_char,
    session: *mut *mut sandbox_session,
) -> *mut sandbox_error {
    let start = || {
        // SAFETY: the caller passes NULL or a live handle, and NULL or a C string.
        let (command, shell) =
            unsafe { (command.as_ref(), boundary::optional_text(shell, "shell")?) };
        let mut command = command.ok_or_else(|| null("command"))?.standalone()?.clone();
        if let Some(shell) = shell {
            command.session_shell(shell);
        }
        Ok(sandbox_session { inner: sandbox_kit::internal::start_session(command)? })
    };
    // SAFETY: the caller passes NULL or a writable out-pointer.
    unsafe { boundary::create_handle(session, start) }
}

/// Connects to a session that `sandbox-runner session start` has started. Freeing the handle does not end
/// it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_connect(
    name: *const c_char,
    session: *mut *mut sandbox_session,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a C string, and NULL or a writable out-pointer.
    unsafe {
        boundary::create_handle(session, || {
            Ok(sandbox_session { inner: Session::connect(boundary::utf8_text(name, "name")?)? })
        })
    }
}

/// Describes this user's named sessions, as a JSON array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_list(json: *mut *mut sandbox_bytes) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a writable out-pointer.
    unsafe { boundary::create_handle(json, || sandbox_bytes::json(&Session::list()?)) }
}

/// Describes a session as JSON: its backend, its workspace, its grants and its live commands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_info(
    session: *const sandbox_session,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { create_from_session(session, json, |session| sandbox_bytes::json(&session.info()?)) }
}

/// Lets a session's commands reach the hosts of a rule, such as "example.com", also if the network began
/// off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_allow_host(
    session: *const sandbox_session,
    rule: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a C string.
    unsafe {
        with_session(session, |session| {
            let rule =
                boundary::utf8_text(rule, "rule")?.parse().map_err(sandbox_error::argument)?;
            Ok(session.allow(Grant::new().allow_host(rule))?)
        })
    }
}

/// Lets a session's commands read a path and, if `writable` is not 0, change it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_allow_path(
    session: *const sandbox_session,
    path: *const c_char,
    writable: i32,
) -> *mut sandbox_error {
    let grant = if writable == 0 { Grant::read } else { Grant::write };
    // SAFETY: the caller passes NULL or a live handle, and NULL or a C string.
    unsafe {
        with_session(session, |it| Ok(it.allow(grant(&mut Grant::new(), boundary::path(path)?))?))
    }
}

/// Exposes a server in a session on the same port of the host's loopback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_publish(
    session: *const sandbox_session,
    port: u16,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { with_session(session, |session| Ok(session.allow(Grant::new().publish(port))?)) }
}

/// Renews a secret that a session was started with. If `value` is NULL, the secret's file is read again,
/// or its variable is read in this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_renew_secret(
    session: *const sandbox_session,
    name: *const c_char,
    value: *const c_char,
) -> *mut sandbox_error {
    let refuse = |why| sandbox_error::argument(format!("value {why}"));
    // SAFETY: the caller passes NULL or a live handle, and NULL or C strings.
    unsafe {
        with_session(session, |session| {
            let (name, mut grant) = (boundary::utf8_text(name, "name")?, Grant::new());
            let value = boundary::optional_text(value, "value")?;
            match value.map(|it| SecretValue::new(it.as_encoded_bytes())) {
                Some(value) => grant.secret_value(name, value.map_err(refuse)?),
                None => grant.secret(name),
            };
            Ok(session.allow(&grant)?)
        })
    }
}

/// Ends a session with all its processes, and waits for the clean-up. `notices` gets what the last checks
/// have found, as lines for the user. Later calls fail with `SANDBOX_ERROR_SESSION_ENDED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_stop(
    session: *const sandbox_session,
    notices: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    let stop = |session: &Session| {
        Ok(sandbox_bytes::new(session.stop()?.into_iter().map(|it| it + "\n").collect::<String>()))
    };
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { create_from_session(session, notices, stop) }
}

/// Frees a session. One that this program has started ends once it and its commands have been freed. Its
/// children and its open files do not keep it alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_free(session: *mut sandbox_session) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(session) }
}
