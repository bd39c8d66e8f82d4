//! Finds the runner.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use sandbox_backends::internal::was_writable;
use sandbox_policy::printable;

use crate::compat::path_search::find_program;

const VARIABLE: &str = "WM_SANDBOX_RUNNER";
const DISABLING_VALUES: &[&str] = &["", "0", "false", "off", "none"];
const PROGRAMS: &[&str] = &["mandala-sandbox", "sandbox-runner"];

/// A program that accepts `--exec`.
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
    /// `WM_SANDBOX_RUNNER` names this path, which is not a regular file.
    #[error("{VARIABLE} names {}, which is not a file", printable(.0))]
    NotAFile(PathBuf),
    /// `WM_SANDBOX_RUNNER` is not set, and `PATH` has no runner.
    #[error("{VARIABLE} is not set and PATH has no {}", PROGRAMS.join(" or "))]
    NotFound,
}

impl Runner {
    /// The runner at this path.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), source: Source::Caller }
    }

    /// Finds the runner. If `WM_SANDBOX_RUNNER` is set, it alone decides. Otherwise this searches
    /// `PATH` for `mandala-sandbox` and then for `sandbox-runner`, and prefers one that no
    /// sandboxed command has been able to write.
    ///
    /// # Errors
    /// There is no runner. If `WM_SANDBOX_RUNNER` names no file, a warning is logged too.
    pub fn find() -> Result<Self, NoRunner> {
        Self::find_with(std::env::var_os(VARIABLE).as_deref(), std::env::var_os("PATH").as_deref())
    }

    /// Like [`find`](Self::find), with these values of `WM_SANDBOX_RUNNER` and `PATH`.
    fn find_with(variable: Option<&OsStr>, path: Option<&OsStr>) -> Result<Self, NoRunner> {
        if let Some(value) = variable {
            return Self::from_variable(value.to_str().map_or(value, |text| text.trim().as_ref()));
        }
        // A relative entry of `PATH` could lead into the untrusted checkout.
        let directories =
            || std::env::split_paths(path.unwrap_or_default()).filter(|f| f.is_absolute());
        let names = PROGRAMS.iter().map(|name| format!("{name}{}", std::env::consts::EXE_SUFFIX));
        let programs: Vec<_> = names
            .flat_map(|name| directories().filter_map(move |it| find_program(&name, [it])))
            .collect();
        // A client with no runner would confine nothing, so a doubtful one is still better.
        let path = programs.iter().find(|path| !was_writable(path)).or_else(|| {
            let path = programs.first()?;
            log::warn!("a sandboxed command could have replaced the runner {}", printable(path));
            Some(path)
        });
        let path = path.ok_or(NoRunner::NotFound)?.clone();
        Ok(Self { path, source: Source::Path })
    }

    /// The path of the runner.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How the runner was found.
    pub fn source(&self) -> Source {
        self.source
    }

    fn from_variable(value: &OsStr) -> Result<Self, NoRunner> {
        if DISABLING_VALUES.iter().any(|word| value.eq_ignore_ascii_case(word)) {
            return Err(NoRunner::Disabled);
        }
        // The path is made absolute so that a command's working directory cannot change its
        // meaning.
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

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::sync::Mutex;

    use super::*;

    struct Warnings(Mutex<String>);

    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            if record.level() == log::Level::Warn {
                self.0.lock().unwrap().push_str(&record.args().to_string());
            }
        }

        fn flush(&self) {}
    }

    /// Makes `path`, and its directory, as a symlink to a program.
    fn install(path: PathBuf) -> PathBuf {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink("/bin/sh", &path).unwrap();
        path
    }

    #[test]
    fn the_variable_decides_and_never_falls_through_to_path() {
        static WARNINGS: Warnings = Warnings(Mutex::new(String::new()));
        log::set_logger(&WARNINGS).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let root = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| root.path().join(name));
        let ours = install(first.join("sandbox-runner"));
        let path = std::env::join_paths([&first, &second]).unwrap();
        let find = |value: Option<&str>| Runner::find_with(value.map(AsRef::as_ref), Some(&path));
        let found = |value| find(value).map(|runner| (runner.path, runner.source));

        assert_eq!(found(None), Ok((ours.clone(), Source::Path)));
        fs::write(first.join("mandala-sandbox"), "not executable").unwrap();
        let alias = install(second.join("mandala-sandbox"));
        assert_eq!(found(None), Ok((alias, Source::Path)));
        let padded = format!(" {}\n", ours.display());
        assert_eq!(found(Some(&padded)), Ok((ours, Source::Variable)));
        for off in ["", " ", "0", "False", " OFF ", "none"] {
            assert_eq!(find(Some(off)), Err(NoRunner::Disabled), "{off:?}");
        }
        assert_eq!(find(first.to_str()), Err(NoRunner::NotAFile(first.clone())));
        assert!(WARNINGS.0.lock().unwrap().contains(first.to_str().unwrap()));
        assert_eq!(Runner::find_with(None, Some(root.path().as_ref())), Err(NoRunner::NotFound));
    }

    #[test]
    fn a_relative_entry_of_path_is_not_searched() {
        let root = tempfile::tempdir().unwrap();
        install(root.path().join("sandbox-runner"));
        let up: PathBuf = std::env::current_dir().unwrap().iter().map(|_| "..").collect();
        let relative = up.join(root.path().strip_prefix("/").unwrap());
        assert!(relative.join("sandbox-runner").exists());
        assert_eq!(Runner::find_with(None, Some(relative.as_ref())), Err(NoRunner::NotFound));
    }
}
