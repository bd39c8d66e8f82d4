//! Searches `PATH` for the program, and explains why it could not be executed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, printable};

use super::Job;
use super::symlinks::SymlinkResolver;
use crate::model::RootFs;
use crate::model::hints::shell_quote;
use crate::sys::shebang::Shebang;
use crate::{Error, ErrorKind};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) fn check_strings(
    program: &OsStr,
    args: &[OsString],
    variables: &BTreeMap<OsString, OsString>,
) -> Result<(), Error> {
    let has_nul = |text: &OsStr| text.as_encoded_bytes().contains(&0);
    let problem = if program.is_empty() {
        "the program's name is empty".to_owned()
    } else if has_nul(program) {
        "the program's name contains a NUL byte".to_owned()
    } else if let Some(index) = args.iter().position(|arg| has_nul(arg)) {
        format!("argument {} contains a NUL byte", index + 1)
    } else if let Some((name, _)) = variables.iter().find(|it| has_nul(it.0) || has_nul(it.1)) {
        format!("the environment variable {} contains a NUL byte", printable(name))
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidArgument, problem))
}

/// A program's name, and all else that decides which file that is.
#[derive(Clone, Copy)]
pub(crate) struct Program<'a> {
    pub name: &'a OsStr,
    pub cwd: &'a Path,
    pub variables: &'a BTreeMap<OsString, OsString>,
}

impl Program<'_> {
    /// Returns the paths that `execvp` would try, in order.
    pub fn candidates(self) -> Vec<PathBuf> {
        if self.name.as_encoded_bytes().iter().any(|byte| std::path::is_separator(*byte as char)) {
            return vec![self.name.into()];
        }
        let path = self.variables.get(OsStr::new("PATH")).map_or(DEFAULT_PATH.as_ref(), |it| &**it);
        std::env::split_paths(path).map(|directory| directory.join(self.name)).collect()
    }
}

impl Job {
    /// Returns the paths that `execvp` would try with this environment, in order.
    pub(crate) fn exec_candidates(&self, variables: &BTreeMap<OsString, OsString>) -> Vec<PathBuf> {
        Program { variables, ..self.own_program() }.candidates()
    }

    /// Returns the program for the standard library to start. On Windows that would look only for an
    /// `.exe`, and in the caller's directory, so there this searches `PATH` with `PATHEXT`.
    pub(crate) fn executable(&self) -> OsString {
        let variable = |name: &str| {
            self.variables.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1.clone())
        };
        let search = || {
            let path = variable("PATH").map(|path| ("PATH".into(), path));
            let program = Program { variables: &path.into_iter().collect(), ..self.own_program() };
            let extensions = variable("PATHEXT").unwrap_or(".COM;.EXE;.BAT;.CMD".into());
            let extensions = extensions.to_string_lossy();
            let extensions = extensions.split(';').filter(|it| it.starts_with('.'));
            // A file with no extension is not a program, such as npm's script for Unix shells.
            let as_given = Path::new(&self.program).extension().map(|_| "");
            let endings: Vec<_> = as_given.into_iter().chain(extensions).collect();
            program.candidates().into_iter().find_map(|path| {
                let path = self.cwd.join(path).into_os_string();
                let mut named = endings.iter().map(|it| OsString::from_iter([&*path, it.as_ref()]));
                named.find(|it| Path::new(it).is_file())
            })
        };
        cfg!(windows).then(search).flatten().unwrap_or_else(|| self.program.clone())
    }

    pub(crate) fn exec_error(&self, cause: &io::Error) -> Error {
        self.exec_error_of(self.own_program(), cause)
    }

    fn own_program(&self) -> Program<'_> {
        Program { name: &self.program, cwd: &self.cwd, variables: &self.variables }
    }

    /// Explains a failed exec by examining the host's files.
    pub(crate) fn exec_error_of(&self, wanted: Program<'_>, cause: &io::Error) -> Error {
        let program = printable(wanted.name);
        let cannot = |why: String| {
            Error::new(ErrorKind::NotExecutable, format!("cannot execute {program}: {why}"))
        };
        let absent = || Error::new(ErrorKind::NotFound, format!("{program}: command not found"));
        let denied = cause.kind() == io::ErrorKind::PermissionDenied;
        if !denied && cause.kind() != io::ErrorKind::NotFound {
            return cannot(cause.to_string());
        }
        let on_host = |path: &PathBuf| {
            self.host_path_unless_in_image(&wanted.cwd.join(path))
                .filter(|path| self.stage.path(path).exists())
        };
        let Some(path) = wanted.candidates().iter().find_map(on_host) else {
            let in_image = self.root_fs == RootFs::Image;
            return if denied && in_image { cannot(cause.to_string()) } else { absent() };
        };
        if let Some(advice) = self.why_hidden(&path) {
            let message = format!("{} exists, but {advice}", printable(&path));
            return Error::new(ErrorKind::NotFound, message);
        }
        let interpreter = interpreter(&self.stage.path(&path));
        let ends_in_return = |it: &PathBuf| it.as_os_str().as_encoded_bytes().ends_with(b"\r");
        if !denied && interpreter.as_ref().is_some_and(ends_in_return) {
            return cannot("its `#!` line ends in CRLF; save it with Unix line endings".into());
        }
        match interpreter.map(|it| (printable(&it), it.exists(), self.why_hidden(&it))) {
            Some((name, ..)) if self.root_fs == RootFs::Image && !denied => {
                cannot(format!("the image lacks its interpreter {name}"))
            }
            _ if self.root_fs == RootFs::Image && denied => cannot(cause.to_string()),
            Some((name, true, Some(advice))) => cannot(format!("it needs {name}, but {advice}")),
            Some((name, false, _)) if !denied => {
                cannot(format!("its interpreter {name} does not exist"))
            }
            _ if denied => cannot(cause.to_string()),
            _ => cannot("the loader that it names is missing or hidden".into()),
        }
    }

    /// Maps a path that the command sees to its host path. Returns `None` for a file in the image.
    fn host_path_unless_in_image(&self, path: &Path) -> Option<PathBuf> {
        let in_image = self.root_fs == RootFs::Image
            && self.bind_mount_at(path).is_none()
            && self.access(path) == Access::None;
        (!in_image).then(|| self.host_path_of(path).components().collect())
    }

    /// If the policy hides this path or a symlink in it, returns a message that says so and names
    /// the rule or the flag that would help.
    fn why_hidden(&self, path: &Path) -> Option<String> {
        let found = SymlinkResolver::default().find(path);
        let mounted =
            |path: &Path| self.bind_mounts.iter().any(|mount| path.starts_with(&mount.source));
        let shown = |path: &Path| self.access(path) != Access::None || mounted(path);
        let link_shown = |link: &(PathBuf, PathBuf)| shown(&link.0) || self.symlinks.contains(link);
        if self.root_fs == RootFs::Unconfined
            || shown(&found.path) && found.links.iter().all(link_shown)
        {
            return None;
        }
        Some(match self.rules.decide(&found.path).rule {
            Some(rule) if !rule.guard && !rule.kind.is_grant() => format!("{rule} hides it"),
            _ => {
                // The program's directory usually contains what it needs, but the home directory or
                // a temporary directory is too broad to suggest.
                let wide = |it: &Path| {
                    self.home.as_ref().is_some_and(|home| home.starts_with(it))
                        || super::TEMPORARY_DIRECTORIES
                            .iter()
                            .any(|directory| Path::new(directory).starts_with(it))
                };
                let directory = path.parent().filter(|it| !wide(it) && found.path == path);
                // An interpreter needs the libraries of its installation prefix, which may be
                // behind a symlink.
                let bin = found.path.parent().filter(|it| it.ends_with("bin"));
                let prefix = bin.and_then(Path::parent).filter(|it| !wide(it));
                let prefix = prefix.filter(|it| it.join("lib").is_dir() && shown(path));
                let flag = shell_quote(prefix.or(directory).unwrap_or(path));
                format!("the policy hides it; `--read {flag}` would show it")
            }
        })
    }
}

/// Returns the interpreter that a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    script.is_file().then_some(())?;
    Shebang::read(std::fs::File::open(script).ok()?).map(|line| line.interpreter)
}
