//! The inspector before a run: decides which control files are read-only, and notes the others.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::control::{Control, Inspector, Role, Tier, Verdict, is_transient, pointer_target};
use super::standard::Standard;
use crate::resolve::stamp::Stamp;
use crate::{Error, ErrorKind};

/// What the check after the run must know of a control file, besides whether it was writable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    /// A symlink of the user's, with its target.
    Symlink(PathBuf),
    /// A standard `.git` or `commondir` file that the command can write, with the text to put back.
    Pointer(Vec<u8>),
    /// It is the user's for as long as it has this stamp.
    Unchanged(Stamp),
    /// It is read-only, but has another name, through which it can be changed in place.
    HardLinked(Stamp),
    /// It is read-only, but is the user's only for as long as nothing leads git to it.
    Unverified,
}

#[derive(Debug, Default)]
pub(crate) struct Protected {
    /// The read-only control files.
    pub files: BTreeMap<PathBuf, Stamp>,
    /// The repositories' own configs among them.
    pub configs: Vec<PathBuf>,
    /// The symlinks that must not be replaced.
    pub symlinks: Vec<PathBuf>,
    pub seen: BTreeMap<PathBuf, Seen>,
    pub warnings: Vec<String>,
}

pub(super) struct Protector<'a> {
    pub standard: Standard<'a>,
    /// How many more mounts there may be before the standard ones are only checked.
    pub room: usize,
    /// Whether the lack of room has left one writable.
    pub is_over_limit: bool,
    /// Why the run must not start.
    pub refusal: Option<Error>,
    pub protected: Protected,
}

impl Inspector for Protector<'_> {
    fn inspect(&mut self, control: &Control<'_>) -> Verdict {
        let (scope, path) = (self.standard.scope, control.path());
        if scope.is_granted(path) && control.entry.is_dir() {
            return Verdict::Skip;
        }
        if scope.root_of(path).is_some() && !scope.is_granted(path) {
            let seen = self.protect(control);
            self.protected.seen.extend(seen.map(|seen| (path.into(), seen)));
        }
        Verdict::Follow
    }

    /// Resolving changes nothing. What a locked directory holds is checked after the run instead.
    fn unlock(&mut self, _: &Dir) -> bool {
        false
    }

    fn failed(&mut self, path: &Path, error: &io::Error) {
        if is_transient(error) {
            let message = format!(
                "{} cannot be read just now ({error}), so what it names for git to run cannot be \
                 protected; try again, or end the process that holds it",
                printable(path)
            );
            self.refusal.get_or_insert(Error::new(ErrorKind::Setup, message));
        } else if error.kind() != io::ErrorKind::PermissionDenied
            && self.protected.warnings.len() < 10
        {
            self.protected.warnings.push(format!(
                "what {} names for git to run is not protected, since it cannot be read: {error}",
                printable(path)
            ));
        }
    }
}

impl Protector<'_> {
    /// `git switch --recurse-submodules`, `git mv` and `git rm` rewrite or remove this file. So a
    /// standard one is checked after the run, like that of a submodule which the command adds.
    fn is_submodules_git_file(&self, control: &Control<'_>) -> bool {
        let Role::GitFile(Some(text)) = control.role else { return false };
        self.standard.scope.is_removable(control.entry.directory.path())
            && pointer_target(text, "gitdir: ")
                .is_some_and(|it| it.iter().any(|it| it == "modules"))
    }

    fn protect(&mut self, control: &Control<'_>) -> Option<Seen> {
        let (path, stamp) = (control.path(), Stamp::of(&control.entry.metadata));
        let has_room = self.room > 0;
        let is_wanted = control.tier == Tier::Protected && !self.is_submodules_git_file(control);
        match control.role {
            Role::State(_) => return Some(Seen::Unchanged(stamp)),
            Role::Symlink(target) => {
                if is_wanted && has_room && !self.protected.symlinks.iter().any(|it| it == path) {
                    self.protected.symlinks.push(path.into());
                    self.room -= 1;
                }
                return Some(Seen::Symlink(target.into()));
            }
            _ if self.protected.files.contains_key(path) => return None,
            _ => {}
        }
        // The quarantine takes single hooks from such a directory, but a hook may run its neighbours.
        let holds_code = matches!(control.role, Role::HooksPath { has_hook: true });
        let must_protect = holds_code || is_wanted && has_room;
        if !must_protect && self.standard.allows(control) {
            self.is_over_limit |= is_wanted;
            return match control.role {
                Role::GitFile(Some(text)) | Role::CommonDir(Some(text)) if !text.contains(&0) => {
                    Some(Seen::Pointer(text.into()))
                }
                _ => None,
            };
        }
        // A hook in a read-only directory needs no mount of its own.
        if !self.protected.files.contains_key(control.entry.directory.path()) {
            self.room = self.room.saturating_sub(1);
        }
        self.protected.files.insert(path.into(), stamp);
        if matches!(control.role, Role::Config(_)) {
            self.protected.configs.push(path.into());
        }
        if control.tier == Tier::Unverified {
            return Some(Seen::Unverified);
        }
        (control.entry.metadata.links > 1 && !control.entry.is_dir())
            .then_some(Seen::HardLinked(stamp))
    }
}
