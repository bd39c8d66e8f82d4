//! Finds the runner.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use sandbox_policy::printable;

use crate::compat::path_search::find_program;

const VARIABLE: &str = "WM_SANDBOX_RUNNER";
const DISABLING_VALUES: &[&str] = &["", "0", "false", "off", "none"];
const PROGRAMS: &[&str] = &["mandala-sandbox", "sandbox-runner"];

/// A program that takes `--exec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Runner {
    path: PathBuf,
    source: Source,
}

/// How a [`Runner`] was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// `WM_SANDBOX_RUNNER` names it.
    Variable,
    /// It is on `PATH`.
    Path,
    /// The caller named it.
    Caller,
}

/// Why there is no [`Runner`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoRunner {
    /// `WM_SANDBOX_RUNNER` is empty, `0`, `false`, `off` or `none`.
    #[error("{VARIABLE} switches the runner off")]
    Disabled,
    /// `WM_SANDBOX_RUNNER` names this, which is no file.
    #[error("{VARIABLE} names {}, which is not a file", printable(.0))]
    NotAFile(PathBuf),
    /// The variable is not set, and `PATH` has no runner.
    #[error("{VARIABLE} is not set and PATH has no {}", PROGRAMS.join(" or "))]
    NotFound,
}

impl Runner {
    /// The runner at this path.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), source: Source::Caller }
    }

    /// Goes by `WM_SANDBOX_RUNNER` if that is set, and by nothing else. Otherwise looks on `PATH`
    /// for `mandala-sandbox` and then for `sandbox-runner`.
    ///
    /// # Errors
    /// There is none. A variable that names no file is also logged as a warning.
    pub fn find() -> Result<Self, NoRunner> {
        Self::find_with(std::env::var_os(VARIABLE).as_deref(), std::env::var_os("PATH").as_deref())
    }

    /// As [`find`](Self::find), with these values of `WM_SANDBOX_RUNNER` and `PATH`.
    ///
    /// # Errors
    /// There is none.
    #[doc(hidden)]
    pub fn find_with(variable: Option<&OsStr>, path: Option<&OsStr>) -> Result<Self, NoRunner> {
        if let Some(value) = variable {
            return Self::from_variable(value.to_str().map_or(value, |text| text.trim().as_ref()));
        }
        // A relative folder may be the very checkout that is not trusted.
        let folders =
            || std::env::split_paths(path.unwrap_or_default()).filter(|f| f.is_absolute());
        let mut names =
            PROGRAMS.iter().map(|name| format!("{name}{}", std::env::consts::EXE_SUFFIX));
        let path =
            names.find_map(|name| find_program(name, folders())).ok_or(NoRunner::NotFound)?;
        Ok(Self { path, source: Source::Path })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it was found.
    pub fn source(&self) -> Source {
        self.source
    }

    fn from_variable(value: &OsStr) -> Result<Self, NoRunner> {
        if DISABLING_VALUES.iter().any(|word| value.eq_ignore_ascii_case(word)) {
            return Err(NoRunner::Disabled);
        }
        // Absolute, so that it is the same file whatever directory a command is given.
        let Some(path) = std::path::absolute(value).ok().filter(|path| path.is_file()) else {
            let why = NoRunner::NotAFile(value.into());
            log::warn!("{why}, so there is no sandbox runner");
            return Err(why);
        };
        Ok(Self { path, source: Source::Variable })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Variable => "env",
            Self::Path => "path",
            Self::Caller => "caller",
        })
    }
}
