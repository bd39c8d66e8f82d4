//! Module calls: a command reads one JSON value from standard input and writes one to standard
//! output.
//!
//! ```no_run
//! let sum: u32 = sandbox_kit::Command::new("jq").arg("add").call(&[1, 2, 3])?;
//! # Ok::<(), sandbox_kit::call::CallError>(())
//! ```

mod error;
mod venv;

use std::path::Path;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::error::CallError;
use super::path_search::find_program;
use crate::{Command, Error, Output, Preset, Stdio, Termination};

/// How many characters an error shows of an answer that is not JSON.
const PREVIEW_CHARACTERS: usize = 200;

impl Command {
    /// Gives the command `input` as JSON, and reads its answer. The preset is `scratch` unless one
    /// is named.
    ///
    /// # Errors
    /// Each way to fail is a variant of [`CallError`].
    pub fn call<O: DeserializeOwned>(
        &self,
        input: &(impl Serialize + ?Sized),
    ) -> Result<O, CallError> {
        answer(&self.for_call(encode(input)?)?.output()?)
    }

    /// The async form of [`call`](Self::call). Dropping the future kills the command.
    ///
    /// # Errors
    /// Each way to fail is a variant of [`CallError`].
    #[cfg(feature = "tokio")]
    pub async fn call_async<O: DeserializeOwned>(
        &self,
        input: &(impl Serialize + ?Sized),
    ) -> Result<O, CallError> {
        answer(&self.for_call(encode(input)?)?.output_async().await?)
    }

    /// Runs [`call`](Self::call) if `sandboxed` is true. Otherwise it returns the result of
    /// `direct`, and starts and serializes nothing.
    ///
    /// # Errors
    /// The errors of `call`, or [`CallError::Direct`] with the error of `direct`.
    pub fn call_or<I, O, E>(
        &self,
        sandboxed: bool,
        input: &I,
        direct: impl FnOnce(&I) -> Result<O, E>,
    ) -> Result<O, CallError>
    where
        I: Serialize + ?Sized,
        O: DeserializeOwned,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        if sandboxed {
            return self.call(input);
        }
        direct(input).map_err(|error| CallError::Direct(error.into()))
    }

    /// Returns the command that [`call`](Self::call) runs for this JSON text, for a caller who also
    /// wants its report and stderr. Pass its output to [`answer`].
    ///
    /// A program in a Python virtual environment can read that environment and its base
    /// interpreter. A relative program path is resolved from the caller's working directory, unless
    /// the policy sets one.
    ///
    /// # Errors
    /// The policy cannot be read.
    pub fn for_call(&self, json: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let mut command = self.clone();
        command.stack.default_preset = Some(Preset::Scratch);
        let inputs = command.read_inputs()?;
        let mut program = Path::new(&self.program).to_owned();
        if program.components().count() == 1 {
            let path = inputs.policy.env().set.get(std::ffi::OsStr::new("PATH"));
            let path = path.map(AsRef::as_ref).or(inputs.variable("PATH"));
            program = find_program(&program, path.into_iter().flat_map(std::env::split_paths))
                .unwrap_or_default();
        } else if inputs.policy.cwd().is_none() {
            program = std::path::absolute(&program).unwrap_or(program);
            command.program = program.clone().into();
        }
        command.grant_read("the program's virtual environment", venv::readable_paths(&program));
        command.stdin(Stdio::bytes(json)).stdout(Stdio::capture()).stderr(Stdio::capture());
        Ok(command)
    }
}

fn encode(input: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, CallError> {
    serde_json::to_vec(input).map_err(|error| CallError::Input { cause: error.to_string() })
}

/// Parses the answer of a finished call.
///
/// # Errors
/// The run did not succeed, or its output is not one JSON value of this type.
pub fn answer<O: DeserializeOwned>(output: &Output) -> Result<O, CallError> {
    let report = || Box::new(output.report.clone());
    let shown = |bytes: &[u8]| {
        if output.is_sensitive() { String::new() } else { String::from_utf8_lossy(bytes).into() }
    };
    match output.report.termination {
        Termination::TimedOut => return Err(CallError::TimedOut { report: report() }),
        Termination::OutputLimit => return Err(CallError::OutputLimit { report: report() }),
        _ if output.report.output_truncated => {
            return Err(CallError::OutputLimit { report: report() });
        }
        _ if !output.report.success() => {
            return Err(CallError::Failed { report: report(), stderr: shown(&output.stderr) });
        }
        _ => {}
    }
    // UTF-8 is checked first, because serde_json does not validate a string that it skips.
    let text = str::from_utf8(&output.stdout).ok();
    match text.map(|text| (text, serde_json::from_str(text))) {
        Some((_, Ok(value))) => Ok(value),
        Some((text, Err(error))) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            Err(CallError::WrongType { cause: shown(error.to_string().as_bytes()) })
        }
        _ => {
            let start = &output.stdout[..output.stdout.len().min(4 * PREVIEW_CHARACTERS)];
            Err(CallError::NotJson {
                start: shown(start).chars().take(PREVIEW_CHARACTERS).collect(),
            })
        }
    }
}
