//! The functions that show, take back and apply a workspace's changes.

#![cfg_attr(not(unix), allow(unused, reason = "each function only returns an error"))]

use std::ffi::c_char;

#[cfg(unix)]
use sandbox_kit::changes::{Changes, Diff, Restore};

use crate::boundary::{self, null, optional_utf8};
use crate::bytes::sandbox_bytes;
use crate::error::{Result, sandbox_error};
use crate::session::{create_from_session, sandbox_session};

/// The checkpoints and stages of one workspace. A run makes them if its policy has a `changes` table.
pub struct sandbox_changes {
    #[cfg(unix)]
    inner: Changes,
}

/// The library exports the same functions on every system.
macro_rules! on_unix {
    ($call:expr) => {{
        #[cfg(unix)]
        let error = $call;
        #[cfg(not(unix))]
        let error = boundary::guarded_call(|| {
            let message = "checkpoints and stages need Unix";
            Err(sandbox_error::new(crate::error::SANDBOX_ERROR_UNAVAILABLE, message))
        });
        error
    }};
}

/// # Safety
/// `changes` is NULL or a live handle that outlives `'a`.
#[cfg(unix)]
unsafe fn borrow<'a>(changes: *const sandbox_changes) -> Result<&'a Changes> {
    // SAFETY: this function's contract is what `as_ref` requires.
    Ok(&unsafe { changes.as_ref() }.ok_or_else(|| null("changes"))?.inner)
}

/// # Safety
/// `changes` is NULL or a live handle, and the others are NULL or C strings.
#[cfg(unix)]
unsafe fn diff(
    changes: *const sandbox_changes,
    since: *const c_char,
    stage: *const c_char,
) -> Result<Diff> {
    // SAFETY: the contract is the same.
    match unsafe {
        (borrow(changes)?, optional_utf8(since, "since")?, optional_utf8(stage, "stage")?)
    } {
        (changes, since, None) => Ok(changes.diff(since)?),
        (changes, None, Some(stage)) => Ok(changes.diff_stage(stage)?),
        _ => Err(sandbox_error::argument("give since or stage, not both")),
    }
}

/// # Safety
/// `paths` is NULL, or a NULL-terminated array of C strings.
#[cfg(unix)]
unsafe fn restore(paths: *const *const c_char, force: i32) -> Result<Restore> {
    let mut restore = Restore::default();
    restore.force = force != 0;
    if !paths.is_null() {
        // SAFETY: the contract is the same, and the strings are copied at once.
        for path in unsafe { boundary::strings(paths, "paths") }? {
            restore.paths.push(boundary::os_string(path.to_bytes(), "a path")?.into());
        }
        if restore.paths.is_empty() {
            return Err(sandbox_error::argument("paths is empty; pass NULL to change every path"));
        }
    }
    Ok(restore)
}

/// Opens the checkpoints and stages of a workspace. It need not have any yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_open(
    workspace: *const c_char,
    changes: *mut *mut sandbox_changes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a C string, and NULL or a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(changes, || {
            Ok(sandbox_changes { inner: Changes::open(boundary::text(workspace, "workspace")?)? })
        })
    })
}

/// Opens the checkpoints and stages of a session's workspace, which can be used while it goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_changes(
    session: *const sandbox_session,
    changes: *mut *mut sandbox_changes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    on_unix!(unsafe {
        create_from_session(session, changes, |it| Ok(sandbox_changes { inner: it.changes()? }))
    })
}

/// Records a session's workspace as it is now, and gives the checkpoint's id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_checkpoint(
    session: *const sandbox_session,
    id: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { create_from_session(session, id, |it| Ok(sandbox_bytes::new(it.checkpoint()?))) }
}

/// Describes the checkpoints as a JSON array, the oldest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_checkpoints(
    changes: *const sandbox_changes,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(json, || sandbox_bytes::json(&borrow(changes)?.checkpoints()?))
    })
}

/// Describes the stages as a JSON array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_stages(
    changes: *const sandbox_changes,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(json, || sandbox_bytes::json(&borrow(changes)?.stages()?))
    })
}

/// Describes changes as `sandbox-runner diff --json` does: those `since` a checkpoint, those of a `stage`
/// or, if both are NULL, those that `sandbox_changes_undo` would take back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_diff(
    changes: *const sandbox_changes,
    since: *const c_char,
    stage: *const c_char,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, C strings and a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(json, || sandbox_bytes::json(&diff(changes, since, stage)?))
    })
}

/// Gives the same changes as a patch for `git apply`. It is held in memory, and may contain any bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_patch(
    changes: *const sandbox_changes,
    since: *const c_char,
    stage: *const c_char,
    patch: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, C strings and a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(patch, || {
            let mut bytes = Vec::new();
            let written = diff(changes, since, stage)?.write_patch(&mut bytes);
            written.map_err(|error| sandbox_error::io("make the patch", error))?;
            Ok(sandbox_bytes::new(bytes))
        })
    })
}

/// Returns the workspace `to` a checkpoint or, if that is NULL, takes back the latest run or apply. `paths`
/// is NULL for all, or a NULL-terminated array of paths relative to the workspace. If `force` is 0, a path
/// that has changed since gives `SANDBOX_ERROR_CONFLICT`. After any error the workspace is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_undo(
    changes: *const sandbox_changes,
    to: *const c_char,
    paths: *const *const c_char,
    force: i32,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, a C string, an array and a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(json, || {
            let to = optional_utf8(to, "to")?;
            sandbox_bytes::json(&borrow(changes)?.undo(to, &restore(paths, force)?)?)
        })
    })
}

/// Makes a stage's changes in the workspace, and removes the stage unless some remain. `paths` and `force`
/// are as for `sandbox_changes_undo`, which takes this back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_apply(
    changes: *const sandbox_changes,
    stage: *const c_char,
    paths: *const *const c_char,
    force: i32,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, a C string, an array and a writable out-pointer.
    on_unix!(unsafe {
        boundary::create_handle(json, || {
            let stage = boundary::utf8_text(stage, "stage")?;
            sandbox_bytes::json(&borrow(changes)?.apply(stage, &restore(paths, force)?)?)
        })
    })
}

/// Removes a stage that no run or session is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_discard(
    changes: *const sandbox_changes,
    stage: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a C string.
    on_unix!(boundary::guarded_call(|| unsafe {
        Ok(borrow(changes)?.discard(boundary::utf8_text(stage, "stage")?)?)
    }))
}

/// Copies a stage, which may be in use, under a new name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_fork(
    changes: *const sandbox_changes,
    stage: *const c_char,
    name: *const c_char,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or C strings.
    on_unix!(boundary::guarded_call(|| unsafe {
        let (stage, name) =
            (boundary::utf8_text(stage, "stage")?, boundary::utf8_text(name, "name")?);
        Ok(borrow(changes)?.fork(stage, name)?)
    }))
}

/// Frees the handle. The checkpoints and stages stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_changes_free(changes: *mut sandbox_changes) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(changes) }
}
