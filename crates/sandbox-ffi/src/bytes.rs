//! Byte buffers that the library returns to C.

use std::ffi::c_char;

use crate::boundary;
use crate::error::{Result, sandbox_error};

/// A buffer that the library allocated: JSON, environment variables, or a command's output.
pub struct sandbox_bytes {
    with_nul: Vec<u8>,
}

impl sandbox_bytes {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let mut with_nul = bytes.into();
        with_nul.reserve_exact(1);
        with_nul.push(0);
        Self { with_nul }
    }

    pub(crate) fn json(value: &impl serde::Serialize) -> Result<Self> {
        serde_json::to_vec(value).map(Self::new).map_err(sandbox_error::internal)
    }
}

/// Returns the bytes, followed by a NUL. They are valid as long as the handle, and may contain NULs
/// themselves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_bytes_data(bytes: *const sandbox_bytes) -> *const c_char {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { bytes.as_ref() }.map_or(c"".as_ptr(), |bytes| bytes.with_nul.as_ptr().cast())
}

/// Returns the number of bytes, without the terminating NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_bytes_size(bytes: *const sandbox_bytes) -> usize {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { bytes.as_ref() }.map_or(0, |bytes| bytes.with_nul.len() - 1)
}

/// Frees a buffer. The buffers of a result are const, and are freed with the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_bytes_free(bytes: *mut sandbox_bytes) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(bytes) }
}
