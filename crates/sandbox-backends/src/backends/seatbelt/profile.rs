//! A Seatbelt profile, as a pure function of what is to be allowed.
//!
//! No path is ever part of its text: each is a parameter. Of the rules for one operation the last
//! that matches wins, so regions are listed parents first.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sandbox_policy::Access;

use crate::resolve::Region;
use crate::{Error, ErrorKind};

/// Parameters are arguments, and a compiled profile has a largest size.
const MOST_PATHS: usize = 2000;

/// `_IOW('t', 114, char)`, which types into a terminal.
const TIOCSTI: u32 = 0x8001_7472;

/// What it takes to check a certificate.
const TRUST: &str = r#"(allow mach-lookup (global-name "com.apple.trustd.agent"))"#;

const OPEN_NETWORK: &str = r#"(allow network-outbound (remote ip "*:*"))
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow sysctl-read (sysctl-name-prefix "net.routetable."))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd"))"#;

/// What a profile is to allow. Its paths are absolute, and hold no link but at their end.
#[derive(Default)]
pub(super) struct Allowed {
    /// Parents first.
    pub regions: Vec<Region>,
    /// Paths that may be looked up on the way to something else.
    pub waypoints: Vec<PathBuf>,
    /// Links that must stay as they are.
    pub protected_symlinks: Vec<PathBuf>,
    pub terminal: Option<PathBuf>,
    pub sockets: Sockets,
    pub network: Network,
}

pub(super) enum Sockets {
    All,
    /// Those at or beneath these paths.
    Only(Vec<PathBuf>),
}

pub(super) enum Network {
    Open,
    /// Only these ports of the loopback.
    Loopback {
        connect: Vec<u16>,
        listen: Vec<u16>,
    },
}

impl Default for Sockets {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::Loopback { connect: Vec::new(), listen: Vec::new() }
    }
}

#[derive(Default)]
pub(super) struct Profile {
    pub text: String,
    /// Each path, and the number in its parameter's name.
    parameters: BTreeMap<PathBuf, usize>,
}

impl Profile {
    pub fn new(allowed: &Allowed) -> Result<Self, Error> {
        let mut profile = Self::default();
        profile.line(include_str!("base.sb"));
        allowed.regions.iter().for_each(|region| profile.region(region));
        profile.ways(allowed);
        profile.line(include_str!("devices.sb"));
        if let Some(terminal) = &allowed.terminal {
            profile.rule("allow file-read* file-write-data file-ioctl", "literal", terminal);
        }
        profile.line(&format!("(deny file-ioctl (ioctl-command {TIOCSTI}))"));
        profile.sockets(&allowed.sockets);
        profile.network(&allowed.network);

        let paths = profile.parameters.len();
        if paths <= MOST_PATHS {
            return Ok(profile);
        }
        let message = format!(
            "the policy's rules come to {paths} paths, and a profile takes {MOST_PATHS}; deny whole \
             directories in place of their files"
        );
        Err(Error::new(ErrorKind::Unenforceable, message))
    }

    /// Each as `NAME=PATH`.
    pub fn definitions(&self) -> impl Iterator<Item = OsString> {
        self.parameters.iter().map(|(path, number)| {
            [OsString::from(format!("P{number}=")), path.into()].into_iter().collect()
        })
    }

    /// What `sandbox-exec` takes ahead of the command.
    pub fn arguments(&self) -> Vec<OsString> {
        let definitions = self.definitions().flat_map(|it| ["-D".into(), it]);
        definitions.chain(["-p".into(), self.text.clone().into(), "--".into()]).collect()
    }

    fn line(&mut self, text: &str) {
        self.text += text.trim_end();
        self.text.push('\n');
    }

    fn filter(&mut self, kind: &str, path: &Path) -> String {
        let next = self.parameters.len();
        let number = self.parameters.entry(path.into()).or_insert(next);
        format!("({kind} (param \"P{number}\"))")
    }

    fn rule(&mut self, decision: &str, kind: &str, path: &Path) {
        let filter = self.filter(kind, path);
        self.line(&format!("({decision} {filter})"));
    }

    fn region(&mut self, region: &Region) {
        let decide = |needed| if region.access >= needed { "allow" } else { "deny" };
        let read = format!("{} file-read* process-exec", decide(Access::Read));
        self.rule(&read, "subpath", &region.path);
        self.rule(&format!("{} file-write*", decide(Access::Write)), "subpath", &region.path);
    }

    /// The directories above what is granted can be passed through. Those above a narrower rule cannot
    /// be renamed, which would move a file out from under its rule.
    fn ways(&mut self, allowed: &Allowed) {
        let regions: BTreeMap<_, _> =
            allowed.regions.iter().map(|it| (it.path.as_path(), it.access)).collect();
        let access = |path: &Path| path.ancestors().find_map(|it| regions.get(it).copied());
        let granted = regions.iter().filter(|it| *it.1 != Access::None).map(|it| *it.0);
        let passed = granted.chain(allowed.waypoints.iter().map(AsRef::as_ref));
        let passed: BTreeSet<_> = passed.flat_map(Path::ancestors).collect();
        for path in passed.into_iter().filter(|it| access(it).unwrap_or_default() == Access::None) {
            self.rule("allow file-read-metadata", "literal", path);
        }
        let fixed =
            regions.keys().copied().chain(allowed.protected_symlinks.iter().map(AsRef::as_ref));
        let fixed: BTreeSet<_> = fixed.flat_map(Path::ancestors).collect();
        for path in fixed.into_iter().filter(|it| access(it) == Some(Access::Write)) {
            self.rule("deny file-write-unlink", "literal", path);
        }
    }

    fn sockets(&mut self, sockets: &Sockets) {
        // Making one takes the right to write its directory as well.
        self.line("(allow network-bind network-inbound (local unix-socket))");
        let Sockets::Only(paths) = sockets else {
            return self.line("(allow network-outbound (remote unix-socket))");
        };
        for path in paths {
            let filter = self.filter("subpath", path);
            self.line(&format!("(allow network-outbound (remote unix-socket {filter}))"));
        }
    }

    fn network(&mut self, network: &Network) {
        let Network::Loopback { connect, listen } = network else {
            self.line(OPEN_NETWORK);
            return self.line(TRUST);
        };
        for port in connect.iter().chain(listen) {
            self.line(&format!(r#"(allow network-outbound (remote tcp "localhost:{port}"))"#));
        }
        for port in listen {
            self.line(&format!(
                r#"(allow network-bind network-inbound (local tcp "localhost:{port}"))"#
            ));
        }
        if !connect.is_empty() {
            self.line(TRUST);
        }
    }
}
