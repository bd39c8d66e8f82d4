//! Turns the settings of other sandboxes into a policy.
//!
//! Every restriction is either converted or an error. A grant or a setting that is not converted
//! gets a note.

mod brainwires;
mod claude;
mod codex;
mod srt;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::decode::decode_text;
use crate::text::unknown;
use crate::{Error, ImportFormat, MAX_POLICY_BYTES, Places, Policy, Preset, printable};

/// A policy that was converted from another sandbox's settings.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Import {
    /// The policy. It keeps every restriction of the settings, and can be written as TOML.
    pub policy: Policy,
    /// One sentence for each setting that has no effect here or works differently.
    pub notes: Vec<String>,
}

/// Where a settings file is, and where it is imported.
#[derive(Clone, Copy)]
struct Source<'a> {
    /// The directory of the file. It is relative if the caller has not said where it is.
    directory: &'a Path,
    places: &'a Places,
}

impl Import {
    /// Reads the bytes of a file, in an encoding that [`Policy::from_bytes`] knows. A restriction
    /// that a policy cannot express is an error, and so is an unknown key that might be one.
    pub fn from_bytes(
        format: ImportFormat,
        bytes: &[u8],
        file_name: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        Self::from_bytes_in(format, bytes, file_name, &Places::default())
    }

    /// Like [`from_bytes`](Self::from_bytes), for settings whose meaning depends on where they are
    /// used. `places.base` is the current directory, and `places.workspaces` has the top of its
    /// repository, if there is one.
    pub fn from_bytes_in(
        format: ImportFormat,
        bytes: &[u8],
        file_name: impl AsRef<Path>,
        places: &Places,
    ) -> Result<Self, Error> {
        let file = crate::paths::normalized(&places.base.join(&file_name));
        let source = Source { directory: file.parent().unwrap_or(&file), places };
        Self::read(format, bytes, source).map_err(|error| error.in_file(file_name.as_ref()))
    }

    fn read(format: ImportFormat, bytes: &[u8], source: Source<'_>) -> Result<Self, Error> {
        if bytes.len() > MAX_POLICY_BYTES {
            return Err(Error::new("the file is over 1 MiB; keep only its sandbox settings"));
        }
        let text = decode_text(bytes)?;
        let import = match format {
            ImportFormat::Codex => codex::import(&text, source),
            ImportFormat::Brainwires => brainwires::import(&text),
            ImportFormat::Srt => srt::import(&text, source.places),
            ImportFormat::Claude => claude::import(&text, source),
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

/// Rejects a key that is skipped as being about something else, but looks like a misspelt one of
/// `known`.
fn check_spelling<'a>(
    mut skipped: impl Iterator<Item = &'a String>,
    known: &[&str],
) -> Result<(), Error> {
    let is_meant = |key: &&String| {
        let key = key.to_lowercase();
        let is_typo = |known: &&str| {
            let limit = if known.len() > 11 { 3 } else { 1 };
            known.len().abs_diff(key.len()) <= limit && strsim::osa_distance(&key, known) <= limit
        };
        key.starts_with("sandbox") || known.iter().any(is_typo)
    };
    let meant = skipped.find(is_meant);
    meant.map_or(Ok(()), |key| Err(Error::new(unknown("sandbox key", key, known))))
}

/// Returns whether a path does not start at the workspace.
fn is_anchored(path: &Path) -> bool {
    path.has_root() || path.starts_with("~")
}

/// Joins two paths without a `.` component, unless that is all there is.
fn join(root: &Path, name: impl AsRef<Path>) -> PathBuf {
    let joined = root.join(name);
    let joined: PathBuf = joined.components().filter(|it| it.as_os_str() != ".").collect();
    match joined.components().next() {
        None => ".".into(),
        // A directory in the workspace may be named `~`.
        Some(first) if first.as_os_str() == "~" && !root.starts_with("~") => {
            Path::new(".").join(joined)
        }
        Some(_) => joined,
    }
}

/// In the other sandboxes, `directory/**` means the same as `directory`.
fn without_trailing_globstar(path: PathBuf) -> PathBuf {
    match path.parent().filter(|_| path.ends_with("**")) {
        Some(directory) if directory == Path::new("") => ".".into(),
        Some(directory) => directory.into(),
        None => path,
    }
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}
