//! A mount, which makes a path of the host appear at another path in the sandbox.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::format::field;
use crate::text::{quoted, unknown};
use crate::{Error, check};

/// The backend mounts these itself, and a mount there could impersonate the kernel's file systems.
const RESERVED_TARGETS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// A file or directory of the host that appears at another path inside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Mount {
    /// The path on the host.
    #[serde(with = "field::path")]
    pub source: PathBuf,
    /// The absolute path in the sandbox.
    #[serde(with = "field::path")]
    pub target: PathBuf,
    /// Whether the mount is read-only. The default is true.
    #[serde(default = "read_only_by_default", deserialize_with = "field::required_bool")]
    pub read_only: bool,
}

fn read_only_by_default() -> bool {
    true
}

impl Mount {
    /// A mount of `source` at `target`.
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>, read_only: bool) -> Self {
        Self { source: source.into(), target: target.into(), read_only }
    }

    /// Reads `SRC:DST`, `SRC:DST:ro` or `SRC:DST:rw`. The first two are read-only.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self, Error> {
        let text = text.as_ref();
        let malformed = || Error::new(format!("the mount {} is not SRC:DST[:ro|rw]", quoted(text)));
        let (rest, last) = split_at_last_colon(text).ok_or_else(malformed)?;
        let mount = match split_at_last_colon(rest) {
            Some((source, target)) if !Path::new(last).has_root() => {
                let read_only = match last.to_string_lossy().to_lowercase().as_str() {
                    "ro" => true,
                    "rw" => false,
                    other => return Err(Error::new(unknown("mount mode", other, &["ro", "rw"]))),
                };
                Self::new(source, target, read_only)
            }
            _ => Self::new(rest, last, read_only_by_default()),
        };
        mount.check_shape()?;
        Ok(mount)
    }

    /// Checks, without looking at the disk, that the source lies within one of `roots` by whole
    /// components, that neither path holds `..`, and that the target is absolute and is not `/`
    /// or within `/proc`, `/sys` or `/dev`. A relative source never matches an absolute root.
    pub fn validate(&self, roots: impl IntoIterator<Item: AsRef<Path>>) -> Result<(), Error> {
        self.check_shape()?;
        let holds_source = |root: &Path| root != Path::new("") && self.source.starts_with(root);
        if roots.into_iter().any(|root| holds_source(root.as_ref())) {
            return Ok(());
        }
        Err(Error::new(format!(
            "the mount source {} is outside the workspace and every mount root; add its directory \
             to filesystem.mount_roots (--mount-root)",
            quoted(&self.source)
        )))
    }

    pub(crate) fn check_shape(&self) -> Result<(), Error> {
        let refuse = |side: &str, path: &Path, problem: &str| {
            Err(Error::new(format!("the mount {side} {} {problem}", quoted(path))))
        };
        let Self { source, target, read_only: _ } = self;
        for (side, path) in [("source", source), ("target", target)] {
            check::path(path).map_err(|error| error.about(&format!("the mount {side}")))?;
            if path.components().any(|part| part == Component::ParentDir) {
                return refuse(side, path, "contains \"..\"; write the path without it");
            }
        }
        if !target.has_root() {
            return refuse("target", target, "is not absolute; start it with /");
        }
        if target.parent().is_none() || RESERVED_TARGETS.iter().any(|r| target.starts_with(r)) {
            return refuse("target", target, "is reserved; avoid /, /proc, /sys and /dev");
        }
        Ok(())
    }
}

impl FromStr for Mount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
    }
}

#[cfg(unix)]
fn split_at_last_colon(text: &OsStr) -> Option<(&OsStr, &OsStr)> {
    use std::os::unix::ffi::OsStrExt;
    let bytes = text.as_bytes();
    let colon = bytes.iter().rposition(|&byte| byte == b':')?;
    Some((OsStr::from_bytes(&bytes[..colon]), OsStr::from_bytes(&bytes[colon + 1..])))
}

#[cfg(not(unix))]
fn split_at_last_colon(text: &OsStr) -> Option<(&OsStr, &OsStr)> {
    text.to_str()?.rsplit_once(':').map(|(before, after)| (before.as_ref(), after.as_ref()))
}
