//! Reads the settings of another sandbox from a file.

use std::path::Path;

use sandbox_policy::{Import, ImportFormat, printable};

use crate::{Error, ErrorKind};

/// Converts the settings in `file` to a policy.
///
/// # Errors
/// The file cannot be read, or has a restriction that a policy cannot express.
pub fn import(format: ImportFormat, file: impl AsRef<Path>) -> Result<Import, Error> {
    let file = file.as_ref();
    let (_, bytes) = crate::command::layers::read(file).map_err(|cause| {
        Error::new(ErrorKind::InvalidArgument, format!("cannot read {}: {cause}", printable(file)))
    })?;
    Ok(Import::from_bytes(format, &bytes, file)?)
}
