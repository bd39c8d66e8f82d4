//! Where C's pointers become Rust's values, and Rust's errors and panics become C's errors.

use std::ffi::{CStr, OsString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use crate::error::{Result, sandbox_error};

/// Does the work of a function that can fail.
pub(crate) fn attempt(work: impl FnOnce() -> Result<()>) -> *mut sandbox_error {
    #[cfg(target_os = "linux")]
    let _held = crate::sigpipe::Held::new();
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(sandbox_error::internal(text))
    });
    outcome.map_or_else(|error| Box::into_raw(Box::new(error)), |()| null_mut())
}

/// As [`attempt`], and stores the new handle in `place`. Without a place the work is not begun.
///
/// # Safety
/// `place` is NULL or writable. What it holds need not be initialized.
pub(crate) unsafe fn make<T>(
    place: *mut *mut T,
    work: impl FnOnce() -> Result<T>,
) -> *mut sandbox_error {
    attempt(|| {
        if place.is_null() {
            return Err(null("the last argument, which takes the result,"));
        }
        // SAFETY: it is not NULL, so the caller vouches for it.
        let store = |handle| unsafe { place.write(handle) };
        store(null_mut());
        store(Box::into_raw(Box::new(work()?)));
        Ok(())
    })
}

/// # Safety
/// `handle` is NULL, or came from this library and is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: every handle is a `Box`, and the caller gives this one up.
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
    // SAFETY: it is not NULL, so the caller vouches for it.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `path` is NULL or a C string.
pub(crate) unsafe fn path(path: *const c_char) -> Result<OsString> {
    // SAFETY: the caller vouches for it, and it is copied at once.
    native(unsafe { string(path, "path") }?.to_bytes(), "path")
}

/// # Safety
/// `list` is NULL, or an array that ends in NULL of C strings that outlive `'a`.
pub(crate) unsafe fn strings<'a>(list: *const *const c_char, name: &str) -> Result<Vec<&'a CStr>> {
    if list.is_null() {
        return Err(null(name));
    }
    // SAFETY: nothing is read past the NULL, and what comes before it are C strings.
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
pub(crate) fn native(bytes: &[u8], _name: &str) -> Result<OsString> {
    Ok(std::os::unix::ffi::OsStringExt::from_vec(bytes.into()))
}

#[cfg(not(unix))]
pub(crate) fn native(bytes: &[u8], name: &str) -> Result<OsString> {
    utf8(bytes, name).map(Into::into)
}

/// Splits entries of the form `NAME=VALUE`. An error shows none of them, since they may be secret.
pub(crate) fn variables(entries: &[&CStr]) -> Result<Vec<(OsString, OsString)>> {
    let split = |(index, entry): (usize, &&CStr)| {
        let (bytes, name) = (entry.to_bytes(), format!("envp[{index}]"));
        let equals = bytes.iter().position(|byte| *byte == b'=');
        let equals =
            equals.ok_or_else(|| sandbox_error::argument(format!("{name} is not NAME=VALUE")))?;
        Ok((native(&bytes[..equals], &name)?, native(&bytes[equals + 1..], &name)?))
    };
    entries.iter().enumerate().map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{SANDBOX_ERROR_INTERNAL, sandbox_error_code, sandbox_error_message};

    #[test]
    fn a_panic_becomes_an_error_and_leaves_no_handle() {
        let mut place = std::ptr::dangling_mut::<u8>();
        // SAFETY: the place is writable, and the error is used only until it is freed.
        unsafe {
            let error = make(&mut place, || panic!("broken\0{}", line!()));
            assert_eq!(sandbox_error_code(error), SANDBOX_ERROR_INTERNAL);
            let message = CStr::from_ptr(sandbox_error_message(error));
            assert!(message.to_str().unwrap().contains("broken"));
            free(error);
        }
        assert!(place.is_null());
    }
}
