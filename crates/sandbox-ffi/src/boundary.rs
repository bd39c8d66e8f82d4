//! Converts C pointers to Rust values, and Rust errors and panics to `sandbox_error`.

use std::ffi::{CStr, OsString, c_char, c_void};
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
    // SAFETY: the caller guarantees that `out` is NULL or valid for writes.
    unsafe { store(out, || Ok(Box::into_raw(Box::new(work()?)))) }
}

/// Like [`guarded_call`], and stores the value in `out`, or after a failure its default. If `out` is NULL,
/// `work` is not run.
///
/// # Safety
/// `out` is NULL or valid for writes. It need not be initialized.
pub(crate) unsafe fn store<T: Default>(
    out: *mut T,
    work: impl FnOnce() -> Result<T>,
) -> *mut sandbox_error {
    guarded_call(|| {
        if out.is_null() {
            return Err(null("the last argument, which takes the result,"));
        }
        // SAFETY: `out` is not NULL, so the caller guarantees that it is valid for writes.
        let store = |value| unsafe { out.write(value) };
        store(T::default());
        store(work()?);
        Ok(())
    })
}

/// # Safety
/// `handle` is NULL, or came from this library and is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        #[cfg(target_os = "linux")]
        let _sigpipe = crate::sigpipe::SigpipeGuard::new();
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
    // SAFETY: the contract is the same.
    unsafe { text(path, "path") }
}

/// # Safety
/// `text` is NULL or a C string.
pub(crate) unsafe fn text(text: *const c_char, name: &str) -> Result<OsString> {
    // SAFETY: the caller guarantees that `text` is NULL or a C string, and it is copied at once.
    os_string(unsafe { string(text, name) }?.to_bytes(), name)
}

/// # Safety
/// `value` is NULL or a C string.
pub(crate) unsafe fn optional_text(value: *const c_char, name: &str) -> Result<Option<OsString>> {
    // SAFETY: the contract is the same.
    (!value.is_null()).then(|| unsafe { text(value, name) }).transpose()
}

/// # Safety
/// `text` is NULL or a C string that outlives `'a`.
pub(crate) unsafe fn utf8_text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the contract is the same.
    utf8(unsafe { string(text, name) }?.to_bytes(), name)
}

/// # Safety
/// `text` is NULL or a C string that outlives `'a`.
pub(crate) unsafe fn optional_utf8<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the contract is the same.
    (!text.is_null()).then(|| unsafe { utf8_text(text, name) }).transpose()
}

/// # Safety
/// `data` is NULL, or `size` readable bytes that outlive `'a`.
pub(crate) unsafe fn slice<'a>(data: *const c_void, size: usize) -> Result<&'a [u8]> {
    match size {
        0 => Ok(&[]),
        _ if data.is_null() => Err(null("data")),
        _ if isize::try_from(size).is_err() => {
            Err(sandbox_error::argument(format!("size is {size}, which no buffer can be")))
        }
        // SAFETY: `data` is not NULL, so the caller guarantees that `size` bytes are readable.
        _ => Ok(unsafe { std::slice::from_raw_parts(data.cast(), size) }),
    }
}

/// Returns the program and its arguments.
///
/// # Safety
/// `argv` is NULL, or a NULL-terminated array of C strings.
pub(crate) unsafe fn argv(argv: *const *const c_char) -> Result<(OsString, Vec<OsString>)> {
    // SAFETY: the contract is the same, and the strings are copied at once.
    let entries = unsafe { strings(argv, "argv") }?;
    let mut entries = entries.iter().map(|entry| os_string(entry.to_bytes(), "an entry of argv"));
    Ok((entries.next().ok_or_else(|| null("argv[0]"))??, entries.collect::<Result<_>>()?))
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
