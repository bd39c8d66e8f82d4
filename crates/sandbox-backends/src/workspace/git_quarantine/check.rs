//! The inspector after a run: renames each control file that the command could have written and
//! that is not standard.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Metadata, Permissions};
use sandbox_policy::printable;

use super::baseline::Baseline;
use crate::resolve::git::control::{Control, Inspector, Role, Tier, Verdict, is_transient};
use crate::resolve::git::standard::Standard;
use crate::resolve::git::{Seen, path_of};
use crate::workspace::git_config::list;
use crate::workspace::protected_names::quarantine_name;

/// How many locked directories get their modes back. Each keeps a file descriptor until then.
const MAX_RELOCKED: usize = 64;

pub(super) struct Quarantine<'a> {
    baseline: &'a Baseline,
    standard: Standard<'a>,
    /// What the messages call the run.
    run: &'a str,
    /// The directories that were unlocked, each with its mode from before.
    unlocked: Vec<(Dir, u32)>,
    /// Whether the last thing that happened was a denial in a directory that may be unlocked.
    has_just_unlocked: bool,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// What was set aside.
    pub done: Vec<String>,
    /// What could not be set aside, or could not be checked.
    pub failures: Vec<String>,
    /// What was left in place, although the run may have brought it into use.
    pub doubts: Vec<String>,
    /// What else was left in place, or was not searched.
    pub warnings: Vec<String>,
    /// Whether git may still obey something that the command wrote, which a later check could mend.
    pub must_repeat: bool,
}

impl<'a> Quarantine<'a> {
    pub fn new(baseline: &'a Baseline, standard: Standard<'a>, run: &'a str) -> Self {
        Self {
            baseline,
            standard,
            run,
            unlocked: Vec::new(),
            has_just_unlocked: false,
            outcome: Outcome::default(),
        }
    }

    /// Locks the unlocked directories again, unless the next start must get through them to protect
    /// what they hold.
    pub fn finish(self, git_directories: &[PathBuf]) -> Outcome {
        for (directory, mode) in self.unlocked.iter().rev() {
            let path = directory.path();
            let is_needed = self.baseline.scope.roots.iter().any(|it| it == path)
                || git_directories.iter().any(|it| it.starts_with(path) || path.starts_with(it));
            if !is_needed {
                drop(directory.set_mode(*mode));
            }
        }
        self.outcome
    }

    fn set_aside(&mut self, control: &Control<'_>) -> Verdict {
        let (directory, name) = (&*control.entry.directory, control.name());
        let seen = self.baseline.seen(control.path());
        let replacement = match (seen, control.role) {
            (Some(Seen::Pointer(text)), Role::GitFile(_) | Role::CommonDir(_)) => {
                Some(text.clone())
            }
            _ => self.standard.cleaned(control),
        };
        let made = format!(
            "{} left {}, which could have git run its code outside",
            self.run,
            printable(control.path())
        );
        let new_name = quarantine_name(name);
        self.unlock(directory);
        let moved = match control.role {
            // Under any name a symlink could be given a use, so only a note of its target is kept.
            Role::Symlink(target) => {
                let target = target.as_os_str().as_encoded_bytes();
                write(control, &new_name, target).and_then(|()| directory.remove_file(name))
            }
            _ => directory.rename(name, directory, &new_name),
        };
        let done = match moved {
            Ok(()) => format!("{made}; it was set aside as {}", printable(new_name)),
            Err(error) if error.kind() == ErrorKind::NotFound => return Verdict::Skip,
            // A full disk, or a long name, must not keep it in place.
            Err(error) if directory.remove_file(name).is_ok() => {
                format!("{made}; it could not be set aside ({error}), and was removed")
            }
            // The hooks in it can still be set aside one by one.
            Err(_) if matches!(control.role, Role::Hooks { .. }) => return Verdict::Follow,
            Err(error) => {
                self.outcome.must_repeat = true;
                self.outcome.failures.push(format!(
                    "{made}, and it cannot be set aside ({error}); remove it before you run git"
                ));
                return Verdict::Skip;
            }
        };
        if replacement.is_some_and(|text| write(control, name, &text).is_ok()) {
            let keys = self.standard.dropped_keys(control);
            let keys = list(keys.iter().map(|it| printable(path_of(it))));
            let without = keys.map(|it| format!(", without {it}")).unwrap_or_default();
            self.outcome.done.push(format!("{done}, and a harmless one is in its place{without}"));
            return Verdict::Reread;
        }
        self.outcome.done.push(done);
        Verdict::Skip
    }
}

/// Writes a file beside the control file, with the same owner.
fn write(control: &Control<'_>, name: &OsStr, text: &[u8]) -> io::Result<()> {
    let (mut directory, old) = (control.entry.directory.try_clone()?, &control.entry.metadata);
    if rustix::process::geteuid().is_root() {
        directory = directory.creating_as(old.uid, old.gid);
    }
    directory.replace(name, text, Permissions::Exact(old.mode & 0o644 | 0o600))
}

impl Inspector for Quarantine<'_> {
    fn inspect(&mut self, control: &Control<'_>) -> Verdict {
        self.has_just_unlocked = false;
        let path = control.path();
        if self.baseline.scope.is_granted(path) {
            return Verdict::Skip;
        }
        if self.baseline.trusts(control) || self.standard.allows(control) {
            return Verdict::Follow;
        }
        // A repository that nobody has looked at before may well be the user's.
        if control.tier == Tier::Unseen && control.entry.metadata.changed < self.baseline.started {
            // If its directory has changed, the run may have moved it there.
            let beside = control.entry.directory.own_metadata();
            let is_quiet = beside.is_ok_and(|it| it.changed < self.baseline.started);
            let Outcome { warnings, doubts, .. } = &mut self.outcome;
            let lines = if is_quiet { warnings } else { doubts };
            lines.push(format!(
                "{} decides what git runs, and no run had found it; it is older than {}, and is \
                 taken for yours",
                printable(path),
                self.run
            ));
            return Verdict::Follow;
        }
        if control.entry.is_dir() && self.baseline.has_rules_beneath(path) {
            return Verdict::Follow;
        }
        self.set_aside(control)
    }

    fn unlock(&mut self, directory: &Dir) -> bool {
        let is_ours = |it: &Metadata| it.uid == rustix::process::geteuid().as_raw();
        let found = directory.own_metadata().ok().filter(is_ours);
        let found = found.filter(|_| self.baseline.could_write(directory.path()));
        self.has_just_unlocked = found.is_some();
        if let Some(locked) = found.filter(|it| it.mode & 0o700 != 0o700)
            && directory.unlock().is_ok()
            && self.unlocked.len() < MAX_RELOCKED
        {
            self.unlocked.extend(directory.try_clone().map(|it| (it, locked.mode)));
        }
        self.has_just_unlocked
    }

    fn failed(&mut self, path: &Path, error: &io::Error) {
        // Another user's directory is not the command's work. One that is denied although it was
        // just unlocked has been locked again, by a command in another run.
        let matters = match error.kind() {
            ErrorKind::PermissionDenied => std::mem::take(&mut self.has_just_unlocked),
            _ => is_transient(error) || self.baseline.could_write(path),
        };
        if matters {
            self.outcome.must_repeat |= is_transient(error);
            self.outcome.failures.push(format!(
                "{} could not be checked for what git would run ({error}); look at it before you \
                 run git",
                printable(path)
            ));
        }
    }
}
