//! Control files: the files, directories and symlinks that decide which programs git runs.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;

use super::lookup::Entry;
use super::parser::Config;

/// A control file that exists.
pub(crate) struct Control<'a> {
    pub entry: &'a Entry,
    pub role: Role<'a>,
    pub tier: Tier,
}

impl Control<'_> {
    pub fn path(&self) -> &Path {
        &self.entry.path
    }

    pub fn name(&self) -> &OsStr {
        self.entry.name()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// A symlink, with this target, on the way to a control file.
    Symlink(&'a Path),
    /// A repository's `config` or `config.worktree`, with its text, unless git could not read it.
    Config(Option<(&'a [u8], &'a Config)>),
    /// A `.git` file, with its text if that could be read.
    GitFile(Option<&'a [u8]>),
    /// A `commondir` file, likewise.
    CommonDir(Option<&'a [u8]>),
    /// A worktree's `gitdir` file, which is its link back to its checkout.
    LinkBack,
    /// A git directory's `hooks`.
    Hooks { is_standard: bool },
    /// A directory that `core.hooksPath` names. It may hold the project's other files too.
    HooksPath { has_hook: bool },
    /// A hook, a program that a config names, or a config that is not a repository's own.
    Code,
    /// A file that git rewrites in its daily work, and that therefore cannot be read-only.
    State(State),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// An index that cannot be parsed, or that has a path outside the working tree.
    MalformedIndex,
    /// The steps of a rebase, which may be shell commands.
    RebaseSteps,
    /// The name of a merge strategy. With a slash in it, it is the path of a program.
    Strategy,
    /// The options of a cherry-pick or a revert, among them a merge strategy.
    SequencerOptions,
    /// `remotes` or `branches`, whose files define remotes outside the config.
    LegacyRemotes,
}

/// How a repository is kept safe, from the strongest way to the weakest. In each tier, a control
/// file that is not [standard](super::standard) at launch is read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// The standard ones are read-only too.
    Protected,
    /// The standard ones are checked after the run instead, so that a command can remove the
    /// repository.
    Checked,
    /// As `Checked`, but it came to light by chance, and a command could have made it unseen.
    Unverified,
    /// The search after the run was the first to find it, so nothing in it was read-only.
    Unseen,
}

impl Tier {
    /// Returns its name in the records of the state directory.
    pub fn name(self) -> &'static str {
        match self {
            Self::Protected => "protected",
            Self::Checked => "checked",
            Self::Unverified | Self::Unseen => "unverified",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        let stored = [Self::Protected, Self::Checked, Self::Unverified];
        stored.into_iter().find(|it| it.name().as_bytes() == name)
    }
}

/// What a survey does after a control file has been inspected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Goes on to what the file names.
    Follow,
    Skip,
    /// Reads the file again, since it has been replaced.
    Reread,
}

/// Receives the results of a survey.
pub(crate) trait Inspector {
    fn inspect(&mut self, control: &Control<'_>) -> Verdict;

    /// Is told of a directory that denies access. Returns whether to try again.
    fn unlock(&mut self, directory: &Dir) -> bool;

    /// Is told that `path` could not be examined.
    fn failed(&mut self, path: &Path, error: &io::Error);
}

/// Returns whether git might succeed where this error stopped the survey. A command in another run
/// can hold a lease on a file, for which git would wait.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    use rustix::io::Errno;
    let transient = [Errno::AGAIN, Errno::MFILE, Errno::NFILE, Errno::NOMEM];
    Errno::from_io_error(error).is_some_and(|it| transient.contains(&it))
}

/// Returns the path in a `.git` file or a `commondir` file, as git reads it.
pub(crate) fn pointer_target(text: &[u8], prefix: &str) -> Option<PathBuf> {
    let text = text.strip_prefix(prefix.as_bytes())?;
    let end = text.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    let path = text[..=end].split(|byte| *byte == 0).next()?;
    Some(super::path_of(path).into())
}
