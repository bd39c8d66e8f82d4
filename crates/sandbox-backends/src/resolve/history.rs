//! Reads the history of writable roots: each path that some run has been able to write.
//!
//! What lies beneath such a root is a command's work, whatever the present run is granted. Each
//! root is a symlink in `v1/writable` of the state directory, which points to the root and is named
//! by a hash of its path. So recording a root and looking one up each take one system call and no
//! lock. `workspace::history` writes the records.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sandbox_policy::Access;
use sandbox_policy::internal::SYSTEM_PATHS;

use super::{Job, Region, state};

/// The subdirectory of the state directory that holds the records.
pub(crate) const DIRECTORY: &str = "writable";

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// The records in the state directory.
    own: Option<PathBuf>,
    /// The records in the default state directory, if that is another, as it is under sudo.
    default: Option<PathBuf>,
    home: Option<PathBuf>,
}

/// A path that a command has been able to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WritableRoot<'a> {
    pub path: &'a Path,
    /// Whether a run had a carve-out in it, other than a read-only dotfile such as `.git/hooks`.
    pub had_carve_outs: bool,
}

impl WritableRoot<'_> {
    /// Returns the name of the root's record. The hash is 128-bit FNV-1a. A collision could only
    /// make another path untrusted too.
    pub fn record_name(&self) -> String {
        const OFFSET: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const PRIME: u128 = 0x0000_0000_0100_0000_0000_0000_0000_013b;
        let bytes = self.path.as_os_str().as_encoded_bytes().iter();
        let hash = bytes.fold(OFFSET, |hash, byte| (hash ^ u128::from(*byte)).wrapping_mul(PRIME));
        format!("{hash:032x}{}", if self.had_carve_outs { ".carve-outs" } else { "" })
    }
}

impl History {
    pub(super) fn new(state: Option<&Path>, home: Option<&Path>) -> Self {
        let records = |state: &Path| state.join(state::VERSION).join(DIRECTORY);
        let default = home.map(state::default_in).filter(|it| Some(&**it) != state);
        Self {
            own: state.map(records),
            default: default.as_deref().map(records),
            home: home.map(Into::into),
        }
    }

    /// Whether this run keeps a history. If not, earlier runs probably kept none either.
    pub fn is_kept(&self) -> bool {
        self.own.is_some()
    }

    /// Returns whether an earlier or a concurrent run has been able to write `path`, which must
    /// contain no symlink. A run's own roots count from just before its launch.
    pub fn was_writable(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.is_root(path))
    }

    /// Returns the innermost recorded root that holds `path`.
    ///
    /// A root that holds the whole home directory does not count for a path in the home. A command
    /// with that grant could have changed the shell's start-up files, and counting it would break
    /// every dotfile that is a symlink, for good.
    pub fn root_of<'a>(&self, path: &'a Path) -> Option<WritableRoot<'a>> {
        let holds_home = |root: &Path| self.home.as_ref().is_some_and(|it| it.starts_with(root));
        let in_home = self.home.as_ref().is_some_and(|home| path.starts_with(home));
        let mut roots = path.ancestors().take_while(|root| !(in_home && holds_home(root)));
        let path = roots.find(|root| self.is_root(root))?;
        let had_carve_outs = self.has(WritableRoot { path, had_carve_outs: true });
        Some(WritableRoot { path, had_carve_outs })
    }

    /// Returns whether the state directory already has this record.
    pub fn has_own(&self, root: WritableRoot<'_>) -> bool {
        self.own.as_ref().is_some_and(|it| it.join(root.record_name()).symlink_metadata().is_ok())
    }

    fn is_root(&self, path: &Path) -> bool {
        !is_system(path) && self.has(WritableRoot { path, had_carve_outs: false })
    }

    fn has(&self, root: WritableRoot<'_>) -> bool {
        let name = root.record_name();
        let look = |records: &PathBuf| records.join(&name).symlink_metadata();
        // A record that cannot be read is taken to exist.
        let own = self.own.as_ref().map(look);
        own.is_some_and(|found| !found.is_err_and(|error| error.kind() == ErrorKind::NotFound))
            || self.default.as_ref().is_some_and(|records| look(records).is_ok())
    }
}

/// A grant of `/` or of a whole system directory is not recorded, since no place would be left to
/// trust.
fn is_system(path: &Path) -> bool {
    // Resolved paths can be compared as bytes, which is much faster than by components.
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_within =
        |system: &&str| matches!(system.as_bytes().strip_prefix(bytes), Some([] | [b'/', ..]));
    path.parent().is_none() || SYSTEM_PATHS.iter().any(is_within)
}

impl Job {
    /// Returns the records that this run needs in the history.
    pub(crate) fn writable_roots(&self) -> Vec<WritableRoot<'_>> {
        let mut roots = Vec::new();
        for regions in self.region_lists() {
            let mut above: Vec<&Region> = Vec::new();
            for region in regions {
                while above.pop_if(|root| !region.path.starts_with(&root.path)).is_some() {}
                if region.access == Access::Write {
                    above.push(region);
                    roots.push(WritableRoot { path: &region.path, had_carve_outs: false });
                }
                let restricted = above.iter().filter(|root| is_carve_out(region, &root.path));
                roots.extend(
                    restricted.map(|root| WritableRoot { path: &root.path, had_carve_outs: true }),
                );
            }
        }
        // Under a grant of `/` the workspace is no region of its own.
        let workspace = self.workspace().filter(|it| self.access(it) == Access::Write);
        let is_new = |path: &&Path| {
            !roots.iter().any(|root| path.starts_with(root.path) && !is_system(root.path))
        };
        let workspace = workspace.filter(is_new);
        roots.extend(workspace.map(|path| WritableRoot { path, had_carve_outs: false }));

        roots.retain(|root| {
            !is_system(root.path)
                && self.scratch.as_ref().is_none_or(|it| !root.path.starts_with(it))
        });
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// Returns whether this run's command, or that of any other, could have written `path`, which
    /// must contain no symlink. The workspace counts even if it is read-only, since its author is
    /// not trusted either.
    pub(crate) fn is_untrusted(&self, path: &Path) -> bool {
        self.workspace().is_some_and(|it| !is_system(it) && path.starts_with(it))
            || self.writable_roots().iter().any(|root| path.starts_with(root.path))
            || self.history.was_writable(path)
    }

    /// Returns whether a program may run unconfined, given the `controlling_places` of its path. With no
    /// history of other runs, only the system's own directories are known to be safe.
    pub(crate) fn can_trust_program_at(&self, places: &[PathBuf]) -> bool {
        let is_system = |place: &PathBuf| {
            place.parent().is_none() || place.starts_with("/usr") || place.starts_with("/nix")
        };
        !places.iter().any(|place| self.is_untrusted(place))
            && (self.history.is_kept() || places.iter().all(is_system))
    }
}

fn is_carve_out(region: &Region, root: &Path) -> bool {
    match region.access {
        Access::None => true,
        Access::Read => !enters_dotfile(root, &region.path),
        Access::Write => false,
    }
}

/// Returns whether the way from `from` to `to` goes down through a name that starts with a dot.
pub(super) fn enters_dotfile(from: &Path, to: &Path) -> bool {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    to.iter().skip(shared).any(|name| name.as_encoded_bytes().starts_with(b"."))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// These are records of version 1, which every later release must find.
    #[test]
    fn stored_records_are_read() {
        let state = tempfile::tempdir().unwrap();
        let records = state.path().join("v1/writable");
        std::fs::create_dir_all(&records).unwrap();
        for (name, root) in [
            ("997cc2c89b350af2d0f6eedf971a57dd", "/home/user"),
            ("835272106b00d59c328bfa842425a467", "/home/user/project"),
            ("835272106b00d59c328bfa842425a467.carve-outs", "/home/user/project"),
        ] {
            std::os::unix::fs::symlink(root, records.join(name)).unwrap();
        }
        let history = History::new(Some(state.path()), Some(Path::new("/home/user")));
        let project = WritableRoot { path: Path::new("/home/user/project"), had_carve_outs: true };
        assert_eq!(history.root_of(Path::new("/home/user/project/.venv")), Some(project));
        assert_eq!(history.root_of(Path::new("/home/user/.config")), None);
        assert!(history.was_writable(Path::new("/home/user/.config")));
        assert!(!history.was_writable(Path::new("/home/other")));
    }
}
