//! "May it, and which rule says so?", for one path or one host.

use std::fmt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Guarantee, Host, HostRule, HostVerdict, NetworkMode, printable};
use serde::{Serialize, Serializer};

use crate::job::{Entry, TEMPORARY_FOLDERS, Way, shell_word};
use crate::{Level, Plan};

/// Every backend lets these be used.
const HARMLESS_DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// What a command could do with one path. It displays as `explain --path` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PathAnswer {
    /// The path that was asked about, made absolute.
    #[serde(serialize_with = "escaped")]
    pub path: PathBuf,
    /// The host's path that it leads to, through links and mounts.
    #[serde(serialize_with = "escaped")]
    pub resolved: PathBuf,
    /// Whether the host has it.
    pub exists: bool,
    /// What may be done with it.
    pub access: Access,
    /// The rule that says so.
    pub rule: String,
    /// The flag that would give the next wider access, where one would and should.
    pub fix: Option<String>,
}

/// Whether a command could reach one host. It displays as `explain --host` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostAnswer {
    /// The host that was asked about.
    pub host: Host,
    /// Its port.
    pub port: u16,
    /// Whether the rules allow it. No name is looked up, so one that resolves to an address which is
    /// not public is still refused when it is used.
    pub allowed: bool,
    /// The rule that says so.
    pub rule: String,
    /// The flag that would allow it, where one would and should.
    pub fix: Option<String>,
}

impl PathAnswer {
    /// Whether it can be read.
    pub fn can_read(&self) -> bool {
        self.access >= Access::Read
    }

    /// Whether it can be changed or, if it does not exist, made.
    pub fn can_write(&self) -> bool {
        self.access == Access::Write
    }
}

impl Plan {
    /// Can the command read or write this path, and by which rule? Links are followed and mounts
    /// understood. A relative path starts at the workspace, and `~` is the caller's home.
    pub fn path(&self, path: impl AsRef<Path>) -> PathAnswer {
        let (job, path) = (self.job(), path.as_ref());
        let path = match (path.strip_prefix("~"), &job.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => job.workspace().unwrap_or(job.cwd()).join(path),
        };
        let path: PathBuf = path.components().collect();
        let way = Way::find(&path, true, |path| self.look(path));
        let (access, rule, fix) = match self.beside_the_rules(&way) {
            Some((access, rule)) => (access, rule.into(), None),
            None => self.by_the_rules(&way),
        };
        let (resolved, exists) = (job.on_host(&way.path), way.entry != Entry::Absent);
        PathAnswer { path, resolved, exists, access, rule, fix }
    }

    /// Can the command reach this host on this port, and by which rule?
    pub fn host(&self, host: &Host, port: u16) -> HostAnswer {
        let policy = self.job().policy();
        let rules = policy.hosts();
        let verdict = match rules.pinned(host).or(host.address()) {
            Some(address) => rules.check_resolved(host, port, address),
            None => rules.check(host, port),
        };
        let off = policy.network_mode() == NetworkMode::Off;
        let (allowed, rule) = match &verdict {
            _ if self.lacks(Guarantee::Network) => (true, "network is not enforced".into()),
            HostVerdict::NotNamed if off => (false, "the network is off".into()),
            verdict => (verdict.is_allowed(), verdict.to_string()),
        };
        let liftable = !allowed && verdict == HostVerdict::NotNamed;
        let fix = allowing(host, port).filter(|_| liftable);
        HostAnswer { host: host.clone(), port, allowed, rule, fix }
    }

    fn lacks(&self, guarantee: Guarantee) -> bool {
        self.guarantees().iter().any(|it| it == (guarantee, Level::Missing))
    }

    fn has_own_root(&self) -> bool {
        matches!(self.backend(), "namespaces" | "bubblewrap" | "docker" | "podman")
    }

    fn look(&self, path: &Path) -> (Entry, bool) {
        let job = self.job();
        if job.mounts.iter().any(|it| it.target.starts_with(path) && it.target != path) {
            return (Entry::Folder, false);
        }
        let entry = Entry::at(&job.on_host(path));
        let hidden = matches!(entry, Entry::Link(_))
            && self.has_own_root()
            && job.bound_access(path) == Access::None
            && !job.links.iter().any(|(link, _)| link == path);
        (entry, hidden)
    }

    /// What a backend gives of its own accord.
    fn beside_the_rules(&self, way: &Way) -> Option<(Access, &'static str)> {
        let among = |paths: &[&str], path: &Path| paths.iter().any(|it| path == Path::new(it));
        let access = self.job().bound_access(&way.path);
        let new_in = way.path.parent().filter(|_| way.entry == Entry::Absent);
        if access < Access::Write && self.lacks(Guarantee::FsWrite) {
            Some((Access::Write, "fs_write is not enforced"))
        } else if access > Access::None {
            None
        } else if self.lacks(Guarantee::FsRead) {
            Some((Access::Read, "fs_read is not enforced"))
        } else if among(&HARMLESS_DEVICES, &way.path) {
            Some((Access::Write, "a harmless device"))
        } else if self.has_own_root() && among(TEMPORARY_FOLDERS, new_in.unwrap_or(&way.path)) {
            Some((Access::Write, "temporary folders are private: the host's is not changed"))
        } else {
            None
        }
    }

    fn by_the_rules(&self, way: &Way) -> (Access, String, Option<String>) {
        let job = self.job();
        let (access, rule) = match job.mount_over(&way.path) {
            _ if way.hidden => (Access::None, "no rule grants the link on the way".into()),
            Some(_) => (job.bound_access(&way.path), job.reason(&way.path)),
            None => (job.access(&way.path), job.reason(&way.path)),
        };
        let fix = match access {
            _ if way.entry == Entry::Absent => None,
            Access::None => job.flag_for(&way.path, Access::Read, &way.path, way.name()),
            Access::Read => job.flag_for(&way.path, Access::Write, &way.path, way.name()),
            Access::Write => None,
        };
        (access, rule, fix)
    }
}

/// The flag that allows a host. A cloud's metadata service holds credentials, so it gets none.
pub(crate) fn allowing(host: &Host, port: u16) -> Option<String> {
    use sandbox_policy::internal::AddressClass;
    let rule = HostRule::allowing(host.clone(), Some(port));
    (host.address().map(AddressClass::of) != Some(AddressClass::Metadata))
        .then(|| format!("--allow-host {}", shell_word(rule.to_string())))
}

fn escaped<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&printable(path))
}

impl fmt::Display for PathAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable(&self.path))?;
        if self.resolved != self.path {
            write!(f, " -> {}", printable(&self.resolved))?;
        }
        let (answer, wider) = match self.access {
            Access::None => ("denied", "reading"),
            Access::Read => ("read-only", "writing"),
            Access::Write => ("readable and writable", ""),
        };
        write!(f, ": {answer} ({})", self.rule)?;
        if !self.exists {
            f.write_str("; it does not exist")?;
        }
        self.fix.iter().try_for_each(|fix| write!(f, "; `{fix}` would allow {wider}"))
    }
}

impl fmt::Display for HostAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answer = if self.allowed { "allowed" } else { "denied" };
        write!(f, "{}:{}: {answer} ({})", self.host, self.port, self.rule)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; `{fix}` would allow it"))
    }
}
