//! The result of a finished run.

use std::ptr::null;
use std::sync::Arc;

use sandbox_kit::Output;

use crate::boundary;
use crate::bytes::sandbox_bytes;
use crate::error::Result;

/// How a run ended, and what it wrote.
#[derive(Clone)]
pub struct sandbox_result {
    status: i32,
    /// The results of one child share this, since output can be large.
    parts: Arc<Parts>,
}

struct Parts {
    stdout: sandbox_bytes,
    stderr: sandbox_bytes,
    report: sandbox_bytes,
}

impl sandbox_result {
    pub(crate) fn new(output: Output) -> Result<Self> {
        let parts = Parts {
            report: sandbox_bytes::json(&output.report)?,
            stdout: sandbox_bytes::new(output.stdout),
            stderr: sandbox_bytes::new(output.stderr),
        };
        Ok(Self { status: output.report.exit_status(), parts: Arc::new(parts) })
    }
}

/// Returns the status that `sandbox-runner` would exit with: the command's own, 128+N for signal N,
/// 124 if it timed out, or 137 if it was killed or cancelled. The report tells these apart. Returns
/// -1 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_result_status(result: *const sandbox_result) -> i32 {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { result.as_ref() }.map_or(-1, |result| result.status)
}

/// Returns the captured standard output. It is valid as long as the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_result_stdout(
    result: *const sandbox_result,
) -> *const sandbox_bytes {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { result.as_ref() }.map_or(null(), |result| &result.parts.stdout)
}

/// Returns the captured standard error. It is valid as long as the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_result_stderr(
    result: *const sandbox_result,
) -> *const sandbox_bytes {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { result.as_ref() }.map_or(null(), |result| &result.parts.stderr)
}

/// Returns the report, as JSON of the schema "sandbox-report-v1". It is valid as long as the
/// result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_result_report(
    result: *const sandbox_result,
) -> *const sandbox_bytes {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { result.as_ref() }.map_or(null(), |result| &result.parts.report)
}

/// Frees a result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_result_free(result: *mut sandbox_result) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(result) }
}
