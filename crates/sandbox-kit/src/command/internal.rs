//! What only the other `sandbox-*` crates need of a command.

use std::path::{Path, PathBuf};

use sandbox_backends::internal::{CommandLimits, OutputFile, check_operator_allows_writing};

use super::layers::{LayerStack, Source};
use crate::{Command, Error, Policy};

/// Holds a command that comes from another machine to that machine's operator, as well as to this one's.
pub fn add_callers_operator(command: &mut Command, name: String, policy: Policy) {
    command.stack.sources.push(Source::CallersOperator(name, Box::new(policy)));
}

/// Uses `directory`, an absolute path, in place of this process's current directory. The default workspace
/// is found from it, and a relative workspace or policy file starts at it.
pub fn set_parent_dir(command: &mut Command, directory: PathBuf) {
    command.stack.directory = Some(directory);
}

/// Returns the limits that a command runs under, unless its policy cannot be read.
pub fn limits_of_run(command: &Command) -> Option<CommandLimits> {
    Some(CommandLimits::of(&command.effective_policy().ok()?))
}

/// Prepares the file for a report, a learnt policy or a snapshot. Its path comes from a flag, so it may be
/// neither a file of the operator's policy nor a path which that policy protects.
///
/// # Errors
/// The file would not be writable, or the operator's policy forbids it.
pub fn prepare_output_file(path: &Path) -> Result<OutputFile, Error> {
    if let Some(operator) = LayerStack::operator_policy() {
        check_operator_allows_writing(&operator, path)?;
    }
    OutputFile::prepare(path)
}
