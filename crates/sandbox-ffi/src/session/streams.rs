//! Streams a file of any size out of a session, or into it.

use std::ffi::{c_char, c_void};
use std::io::{Read, Write};
use std::sync::{Mutex, PoisonError};

use sandbox_kit::session::{FileReader, FileWriter};

use super::files::on_path;
use super::{create_from_session, sandbox_session};
use crate::boundary::{self, null};
use crate::error::{Result, sandbox_error};

/// Opens a file for reading.
pub const SANDBOX_OPEN_READ: u32 = 1;
/// Creates or empties a file, and opens it for writing.
pub const SANDBOX_OPEN_WRITE: u32 = 2;
/// Opens a file for writing at its end, and creates it if it is missing.
pub const SANDBOX_OPEN_APPEND: u32 = 3;

/// A file in a session that is open for reading or for writing.
pub struct sandbox_file {
    stream: Mutex<Stream>,
}

enum Stream {
    /// It has a buffer of its own, since the caller's may be uninitialized.
    Reader(FileReader, Vec<u8>),
    /// `None` once it is finished.
    Writer(Option<FileWriter>),
}

/// # Safety
/// `file` is NULL or a live handle.
unsafe fn with_stream<T>(
    file: *const sandbox_file,
    work: impl FnOnce(&mut Stream) -> Result<T>,
) -> Result<T> {
    // SAFETY: this function's contract is what `as_ref` requires.
    let file = unsafe { file.as_ref() }.ok_or_else(|| null("file"))?;
    work(&mut file.stream.lock().unwrap_or_else(PoisonError::into_inner))
}

fn not_open(purpose: &str) -> sandbox_error {
    sandbox_error::argument(format!("the file is not open for {purpose}"))
}

/// Opens a file of any size. `mode` is one of `SANDBOX_OPEN_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_session_open(
    session: *const sandbox_session,
    path: *const c_char,
    mode: u32,
    file: *mut *mut sandbox_file,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, NULL or a C string, and NULL or a writable
    // out-pointer.
    unsafe {
        create_from_session(session, file, |session| {
            let stream = match mode {
                SANDBOX_OPEN_READ => {
                    Stream::Reader(on_path("read", path, |it| session.open(it))?, vec![0; 1 << 16])
                }
                SANDBOX_OPEN_WRITE => {
                    Stream::Writer(Some(on_path("write", path, |it| session.create(it))?))
                }
                SANDBOX_OPEN_APPEND => {
                    Stream::Writer(Some(on_path("write", path, |it| session.append(it))?))
                }
                _ => {
                    return Err(sandbox_error::argument(format!(
                        "{mode} is not one of SANDBOX_OPEN_*"
                    )));
                }
            };
            Ok(sandbox_file { stream: Mutex::new(stream) })
        })
    }
}

/// Reads at most `size` bytes, and stores how many. That is 0 only at the end of the file. If the file is
/// cut short, the last read fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_file_read(
    file: *const sandbox_file,
    buffer: *mut c_void,
    size: usize,
    count: *mut usize,
) -> *mut sandbox_error {
    let read = |stream: &mut Stream| {
        let Stream::Reader(reader, own) = stream else { return Err(not_open("reading")) };
        if buffer.is_null() || size == 0 {
            return Err(sandbox_error::argument("buffer is NULL or its size is 0"));
        }
        let wanted = size.min(own.len());
        let read = loop {
            match reader.read(&mut own[..wanted]) {
                // One of the host program's signal handlers has run.
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                read => break read.map_err(|error| sandbox_error::io("read the file", error))?,
            }
        };
        // SAFETY: `buffer` is not NULL, so the caller guarantees room for `size` bytes, and `read` is no more.
        unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(own.as_ptr(), read) };
        Ok(read)
    };
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe { boundary::store(count, || with_stream(file, read)) }
}

/// Writes all of these bytes. `data` may be NULL if `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_file_write(
    file: *const sandbox_file,
    data: *const c_void,
    size: usize,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or `size` readable bytes.
    boundary::guarded_call(|| unsafe {
        with_stream(file, |stream| {
            let Stream::Writer(Some(writer)) = stream else { return Err(not_open("writing")) };
            let data = boundary::slice(data, size)?;
            writer.write_all(data).map_err(|error| sandbox_error::io("write the file", error))
        })
    })
}

/// Ends the writing. The data is known to have arrived only once this has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_file_finish(file: *const sandbox_file) -> *mut sandbox_error {
    let finish = |stream: &mut Stream| {
        let Stream::Writer(writer) = stream else { return Err(not_open("writing")) };
        let finished = writer.take().ok_or_else(|| not_open("writing"))?.finish();
        finished.map_err(|error| sandbox_error::io("write the file", error))
    };
    // SAFETY: the caller passes NULL or a live handle.
    boundary::guarded_call(|| unsafe { with_stream(file, finish) })
}

/// Frees a file. If it was not finished, the last writes may be lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_file_free(file: *mut sandbox_file) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(file) }
}
