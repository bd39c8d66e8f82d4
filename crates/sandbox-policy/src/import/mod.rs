//! Turns the settings of other sandboxes into a policy.
//!
//! Every restriction is either converted or an error. A grant or a setting that is not converted
//! gets a note.

mod brainwires;
mod codex;
mod srt;

use std::fmt::Display;
use std::path::Path;

use crate::internal::decode_text;
use crate::{Error, ImportFormat, MAX_POLICY_BYTES, Policy, Preset, printable};

/// A policy that was converted from another sandbox's settings.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Import {
    /// The policy. It keeps every restriction of the settings, and can be written as TOML.
    pub policy: Policy,
    /// One sentence for each setting that has no effect here or works differently.
    pub notes: Vec<String>,
}

impl Import {
    /// Reads the bytes of a file, in an encoding that [`Policy::from_bytes`] knows. A restriction
    /// that a policy cannot express is an error, and so is an unknown key that might be one.
    pub fn from_bytes(
        format: ImportFormat,
        bytes: &[u8],
        file_name: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        Self::read(format, bytes).map_err(|error| error.in_file(file_name.as_ref()))
    }

    fn read(format: ImportFormat, bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_POLICY_BYTES {
            return Err(Error::new("the file is over 1 MiB; keep only its sandbox settings"));
        }
        let text = decode_text(bytes)?;
        let import = match format {
            ImportFormat::Codex => codex::import(&text),
            ImportFormat::Brainwires => brainwires::import(&text),
            ImportFormat::Srt => srt::import(&text),
        }?;
        import.policy.to_toml().map_err(|error| error.about("in the imported policy"))?;
        Ok(import)
    }

    fn extending(preset: Preset) -> Self {
        let extends = Some(preset.to_string());
        Self {
            policy: Policy { version: Some(1), extends, ..Policy::default() },
            notes: Vec::new(),
        }
    }

    fn note(&mut self, key: &str, text: impl Display) {
        self.notes.push(printable(format!("{key}: {text}")));
    }
}

fn cannot_convert(key: &str, why: &str) -> Error {
    Error::new(format!("cannot be carried over: {why}")).about(key)
}
