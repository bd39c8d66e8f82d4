//! Converts C pointers to Rust values, and Rust errors and panics to `sandbox_error`.

use std::ffi::{CStr, OsString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use crate::error::{Result, sandbox_error};

/// Runs the body of a function that can fail. Returns NULL, or its error or panic as a new error
/// handle.
pub(crate) fn guarded_call(work: impl FnOnce() -> Result<()>) -> *mut sandbox_error {
    #[cfg(target_os = "linux")]
    let _sigpipe = crate::sigpipe::SigpipeGuard::new();
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(sandbox_error::internal(text))
    });
    outcome.map_or_else(|error| Box::into_raw(Box::new(error)), |()| null_mut())
}

/// Like [`guarded_call`], and stores the new handle in `out`. If `out` is NULL, `work` is not run.
///
/// # Safety
/// `out` is NULL or valid for writes. It need not be initialized.
pub(crate) unsafe fn create_handle<T>(
    out: *mut *mut T,
    work: impl FnOnce() -> Result<T>,
) -> *mut sandbox_error {
    guarded_call(|| {
        if out.is_null() {
            return Err(null("the last argument, which takes the result,"));
        }
        // SAFETY: `out` is not NULL, so the caller guarantees that it is valid for writes.
        let store = |handle| unsafe { out.write(handle) };
        store(null_mut());
        store(Box::into_raw(Box::new(work()?)));
        Ok(())
    })
}

/// # Safety
/// `handle` is NULL, or came from this library and is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: every handle comes from `Box::into_raw`, and the caller gives up ownership.
        let owned = unsafe { Box::from_raw(handle) };
        // A `_free` has no way to report a panic.
        drop(catch_unwind(AssertUnwindSafe(|| drop(owned))));
    }
}

pub(crate) fn null(name: &str) -> sandbox_error {
    sandbox_error::argument(format!("{name} is NULL"))
}

/// # Safety
/// `text` is NULL or a C string that outlives `'a`.
pub(crate) unsafe fn string<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    if text.is_null() {
        return Err(null(name));
    }
    // SAFETY: `text` is not NULL, so the caller guarantees that it is a C string that outlives
    // `'a`.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `path` is NULL or a C string.
pub(crate) unsafe fn path(path: *const c_char) -> Result<OsString> {
    // SAFETY: the caller guarantees that `path` is NULL or a C string, and it is copied at once.
    os_string(unsafe { string(path, "path") }?.to_bytes(), "path")
}

/// # Safety
/// `list` is NULL, or a NULL-terminated array of C strings that outlive `'a`.
pub(crate) unsafe fn strings<'a>(list: *const *const c_char, name: &str) -> Result<Vec<&'a CStr>> {
    if list.is_null() {
        return Err(null(name));
    }
    // SAFETY: nothing is read past the terminating NULL, and the caller guarantees that each entry
    // before it is a C string.
    unsafe {
        let entries = (0..).map(|index| *list.add(index)).take_while(|entry| !entry.is_null());
        Ok(entries.map(|entry| CStr::from_ptr(entry)).collect())
    }
}

pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    std::str::from_utf8(bytes).map_err(|error| {
        sandbox_error::argument(format!("{name} is not UTF-8 at byte {}", error.valid_up_to()))
    })
}

#[cfg(unix)]
pub(crate) fn os_string(bytes: &[u8], _name: &str) -> Result<OsString> {
    Ok(std::os::unix::ffi::OsStringExt::from_vec(bytes.into()))
}

#[cfg(not(unix))]
pub(crate) fn os_string(bytes: &[u8], name: &str) -> Result<OsString> {
    utf8(bytes, name).map(Into::into)
}

/// Splits entries of the form `NAME=VALUE`. An error does not quote the entry, since it may be
/// secret.
pub(crate) fn variables(entries: &[&CStr]) -> Result<Vec<(OsString, OsString)>> {
    let split = |(index, entry): (usize, &&CStr)| {
        let (bytes, name) = (entry.to_bytes(), format!("envp[{index}]"));
        let equals = bytes.iter().position(|byte| *byte == b'=');
        let equals =
            equals.ok_or_else(|| sandbox_error::argument(format!("{name} is not NAME=VALUE")))?;
        Ok((os_string(&bytes[..equals], &name)?, os_string(&bytes[equals + 1..], &name)?))
    };
    entries.iter().enumerate().map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{SANDBOX_ERROR_INTERNAL, sandbox_error_code, sandbox_error_message};

    #[test]
    fn a_panic_becomes_an_error_and_leaves_no_handle() {
        let mut out = std::ptr::dangling_mut::<u8>();
        // SAFETY: the out-pointer is valid for writes, and the error is not used after it is freed.
        unsafe {
            let error = create_handle(&mut out, || panic!("broken\0{}", line!()));
            assert_eq!(sandbox_error_code(error), SANDBOX_ERROR_INTERNAL);
            let message = CStr::from_ptr(sandbox_error_message(error));
            assert!(message.to_str().unwrap().contains("broken"));
            free(error);
        }
        assert!(out.is_null());
    }
}
