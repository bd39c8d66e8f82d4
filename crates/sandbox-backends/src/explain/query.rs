//! "May it, and which rule says so?", for one path or one host.

use std::fmt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Guarantee, Host, HostVerdict, NetworkMode, printable};
use serde::{Serialize, Serializer};

use crate::model::hints::allow_host_flag;
use crate::resolve::mount_plan::DEVICES;
use crate::resolve::{FileKind, ResolvedPath, TEMPORARY_DIRECTORIES};
use crate::{Level, Plan};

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
        let way = ResolvedPath::find(&path, true, |path| self.look(path));
        let (access, rule, fix) = match self.beside_the_rules(&way) {
            Some((access, rule)) => (access, rule.into(), None),
            None => self.by_the_rules(&way),
        };
        let (resolved, exists) = (job.host_path_of(&way.path), way.entry != FileKind::Absent);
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
        let fix = allow_host_flag(host, port).filter(|_| liftable);
        HostAnswer { host: host.clone(), port, allowed, rule, fix }
    }

    fn lacks(&self, guarantee: Guarantee) -> bool {
        self.guarantees().iter().any(|it| it == (guarantee, Level::Missing))
    }

    fn look(&self, path: &Path) -> (FileKind, bool) {
        let job = self.job();
        if job.bind_mounts.iter().any(|it| it.target.starts_with(path) && it.target != path) {
            return (FileKind::Directory, false);
        }
        let entry = FileKind::at(&job.host_path_of(path));
        let hidden = matches!(entry, FileKind::Symlink(_))
            && self.root_fs.is_private()
            && job.enforced_access(path) == Access::None
            && !job.symlinks.iter().any(|(link, _)| link == path);
        (entry, hidden)
    }

    /// What a backend gives of its own accord.
    fn beside_the_rules(&self, way: &ResolvedPath) -> Option<(Access, &'static str)> {
        let among = |paths: &[&str], path: &Path| paths.iter().any(|it| path == Path::new(it));
        let access = self.job().enforced_access(&way.path);
        let new_in = way.path.parent().filter(|_| way.entry == FileKind::Absent);
        if access < Access::Write && self.lacks(Guarantee::FsWrite) {
            Some((Access::Write, "fs_write is not enforced"))
        } else if access > Access::None {
            None
        } else if self.lacks(Guarantee::FsRead) {
            Some((Access::Read, "fs_read is not enforced"))
        } else if among(&DEVICES, &way.path) {
            Some((Access::Write, "a harmless device"))
        } else if self.root_fs.is_private()
            && among(TEMPORARY_DIRECTORIES, new_in.unwrap_or(&way.path))
        {
            Some((Access::Write, "temporary directories are private: the host's is not changed"))
        } else {
            None
        }
    }

    fn by_the_rules(&self, way: &ResolvedPath) -> (Access, String, Option<String>) {
        let job = self.job();
        let (access, rule) = match job.bind_mount_at(&way.path) {
            _ if way.hidden => (Access::None, "no rule grants the link on the way".into()),
            Some(_) => (job.enforced_access(&way.path), job.describe_rule(&way.path)),
            None => (job.access(&way.path), job.describe_rule(&way.path)),
        };
        let fix = match access {
            _ if way.entry == FileKind::Absent => None,
            Access::None => job.flag_for(&way.path, Access::Read, &way.path, way.name()),
            Access::Read => job.flag_for(&way.path, Access::Write, &way.path, way.name()),
            Access::Write => None,
        };
        (access, rule, fix)
    }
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
