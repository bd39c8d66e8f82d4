//! Turns what a command was seen to use into a short, readable policy that allows it.
//!
//! ```
//! use sandbox_policy::learn::{Learner, Usage};
//! use sandbox_policy::{Places, Preset};
//!
//! let mut places = Places::default();
//! places.home = Some("/home/user".into());
//! let mut learner = Learner::new(Preset::Workspace, places, []);
//! learner.path("/home/user/data/a.csv".as_ref(), Usage::Read);
//! learner.path("/home/user/data/b.csv".as_ref(), Usage::Read);
//! let draft = learner.finish(|directory| match directory.ends_with("data") {
//!     true => Some(vec![("a.csv".into(), false), ("b.csv".into(), false)]),
//!     false => None,
//! });
//! assert_eq!(draft.policy().filesystem.read, [std::path::Path::new("~/data")]);
//! ```

mod draft;
mod reduce;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::host::AddressClass;
use crate::paths::looks_secret;
use crate::preset::PROTECTED_NAMES;
use crate::{Host, HostRule, Places, Preset};
pub use draft::Draft;
use draft::{Key, Undecided};

/// The command controls how many paths and hosts it uses, so the record needs a limit.
const MAX_USES: usize = 100_000;

/// Files in these directories of the home are eventually run outside the sandbox.
const AUTORUN_IN_HOME: &[&str] = &[
    ".config/autostart",
    ".config/environment.d",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".local/bin",
    "Library/LaunchAgents",
    "bin",
];

/// What a command did with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Usage {
    /// It checked that the path exists.
    Look,
    /// It read, executed, listed or entered the path.
    Read,
    /// It changed the file in place.
    Write,
    /// It created the path.
    Create,
    /// It removed, renamed or replaced the path, which changes the parent directory.
    Replace,
    /// It connected to this socket.
    Connect,
}

impl Usage {
    fn key(self) -> Key {
        match self {
            Self::Look | Self::Read => Key::Read,
            Self::Write | Self::Create | Self::Replace => Key::Write,
            Self::Connect => Key::Sockets,
        }
    }
}

/// Collects what a command used beyond the policy that it started from. Paths are absolute.
#[derive(Clone, Debug)]
pub struct Learner {
    preset: Preset,
    places: Places,
    granted: Vec<PathBuf>,
    uses: BTreeSet<(PathBuf, Usage)>,
    hosts: BTreeSet<(Key, HostRule)>,
    undecided: Undecided,
    overflowed: bool,
}

impl Learner {
    /// Creates a learner. `granted` lists the paths that the starting policy makes readable; no
    /// ancestor of one of them is granted.
    pub fn new(preset: Preset, places: Places, granted: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            preset,
            places,
            granted: granted.into_iter().collect(),
            uses: BTreeSet::new(),
            hosts: BTreeSet::new(),
            undecided: BTreeMap::new(),
            overflowed: false,
        }
    }

    /// Records a use. One that is sensitive by its name is left for the user to decide.
    pub fn path(&mut self, path: &Path, usage: Usage) {
        if let Some(why) = self.sensitivity(path, usage) {
            return self.sensitive_path(path, usage, why);
        }
        // A name that cannot be written in a policy is granted through its nearest ancestor that
        // can.
        let plain = path.ancestors().find(|it| draft::is_plain(it)).unwrap_or(path);
        let usage = match usage.key() {
            _ if plain == path => usage,
            Key::Read => Usage::Read,
            _ => Usage::Write,
        };
        if self.has_room() {
            self.uses.insert((plain.into(), usage));
        }
    }

    /// Records a use that is not granted but left for the user to decide, with `why` as the reason.
    pub fn sensitive_path(&mut self, path: &Path, usage: Usage, why: &'static str) {
        if self.has_room() {
            self.undecided.entry((usage.key(), path.into())).or_insert(why);
        }
    }

    /// Records a connection, with the address that a lookup of the name gave, if that is known.
    pub fn host(&mut self, host: &Host, port: u16, address: Option<IpAddr>) {
        let rule = HostRule::allowing(host.clone(), Some(port));
        let class = host.address().or(address).map(AddressClass::of);
        if !self.has_room() {
        } else if class == Some(AddressClass::Metadata) {
            let why = "a cloud's metadata service, which hands out credentials";
            self.undecided.insert((Key::Allow, rule.to_string().into()), why);
        } else {
            self.hosts.insert((Key::Allow, rule));
            let is_named = host.name().is_some() && !host.is_localhost();
            if is_named && class.is_some_and(|class| class != AddressClass::Public) {
                self.hosts.insert((Key::Private, HostRule::allowing(host.clone(), None)));
            }
        }
    }

    /// Builds the policy. `list` returns the entries of a directory as it is after the run, each
    /// with whether it is a directory. It returns `None` for a path that is not a directory.
    pub fn finish(&self, list: impl Fn(&Path) -> Option<Vec<(OsString, bool)>>) -> Draft {
        Draft::new(self, reduce::reduce(self, &list))
    }

    fn has_room(&mut self) -> bool {
        self.overflowed |= self.uses.len() + self.hosts.len() + self.undecided.len() >= MAX_USES;
        !self.overflowed
    }

    fn sensitivity(&self, path: &Path, usage: Usage) -> Option<&'static str> {
        let in_home = self.places.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        let runs = |path: &Path| AUTORUN_IN_HOME.iter().any(|it| path.starts_with(it));
        let is_protected = |it: &Path| PROTECTED_NAMES.iter().any(|name| it.ends_with(name));
        match usage.key() {
            _ if path.ancestors().any(looks_secret) => Some("credentials"),
            Key::Sockets => Some("a socket: its server acts outside the sandbox"),
            Key::Write if in_home.is_some_and(runs) || path.ancestors().any(is_protected) => {
                Some(reduce::RUNS_OUTSIDE)
            }
            _ => None,
        }
    }
}
