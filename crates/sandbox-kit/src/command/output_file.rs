//! Opens a file that the runner writes for its caller, within the operator's policy.

use std::path::Path;

use sandbox_backends::internal::OutputFile;

use super::layers::LayerStack;
use crate::Error;

/// Prepares a report, a learnt policy or a snapshot. Its path is a flag like any other, so it may be
/// neither a file of the operator's policy nor one that this restricts.
///
/// # Errors
/// The file would not be writable, or the operator's policy forbids it.
pub fn prepare_output_file(path: &Path) -> Result<OutputFile, Error> {
    if let Some(operator) = LayerStack::operators_alone() {
        sandbox_backends::internal::check_operator_allows_writing(&operator, path)?;
    }
    OutputFile::prepare(path)
}
