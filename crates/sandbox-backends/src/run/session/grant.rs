//! What a caller adds to the policy of a live session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Effective, HostRule, HostVerdict, NetworkMode, Policy, SecretValue};
use serde::{Deserialize, Serialize};

use super::SessionInfo;
use crate::model::hints::shell_quote;
use crate::{Error, ErrorKind, Job, Request};

/// Hosts, ports and paths to allow in a live session, and secrets to renew.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Item {
    Host(HostRule),
    Publish(u16),
    Read(OsString),
    Write(OsString),
    Secret(String, #[serde(with = "wire_value")] Option<SecretValue>),
}

impl Grant {
    /// Creates a grant of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets commands reach these hosts, also if the network began off.
    pub fn allow_host(&mut self, rule: HostRule) -> &mut Self {
        self.add(Item::Host(rule))
    }

    /// Exposes a server in the session on the same port of the host's loopback.
    pub fn publish(&mut self, port: u16) -> &mut Self {
        self.add(Item::Publish(port))
    }

    /// Grants read access to a path. A relative one starts at the workspace.
    pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.add(Item::Read(path.as_ref().into()))
    }

    /// Grants read and write access to a path. A relative one starts at the workspace.
    pub fn write(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.add(Item::Write(path.as_ref().into()))
    }

    /// Renews a secret that the session was started with. Its file is read again, or its variable is
    /// read in this process.
    pub fn secret(&mut self, name: impl Into<String>) -> &mut Self {
        self.add(Item::Secret(name.into(), None))
    }

    /// Like [`secret`](Self::secret), with this value.
    pub fn secret_value(&mut self, name: impl Into<String>, value: SecretValue) -> &mut Self {
        self.add(Item::Secret(name.into(), Some(value)))
    }

    /// Reads the variables that secrets are renewed from, since the session's holder has the environment
    /// that it began with.
    pub(super) fn with_values(
        &self,
        info: impl Fn() -> Result<SessionInfo, Error>,
    ) -> Result<Self, Error> {
        let mut grant = self.clone();
        for item in &mut grant.items {
            let Item::Secret(name, value @ None) = item else { continue };
            let source = info()?.secrets.remove(name).unwrap_or_default();
            let Some(variable) = source.strip_prefix("env:") else { continue };
            let Some(text) = std::env::var_os(variable) else { continue };
            let refuse = |why| {
                Error::policy(format!(
                    "cannot use the secret {name}: the variable {variable} {why}"
                ))
            };
            *value = Some(SecretValue::new(text.as_encoded_bytes()).map_err(refuse)?);
        }
        Ok(grant)
    }

    fn add(&mut self, item: Item) -> &mut Self {
        self.items.push(item);
        self
    }
}

/// The one place where a value is serialized: on its way to the session's holder.
mod wire_value {
    use sandbox_policy::SecretValue;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(value: &Option<SecretValue>, to: S) -> Result<S::Ok, S::Error> {
        value.as_ref().map(SecretValue::expose).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<SecretValue>, D::Error> {
        let bytes = Option::<Vec<u8>>::deserialize(from)?;
        bytes.map(SecretValue::new).transpose().map_err(de::Error::custom)
    }
}

/// The name of the layers that grants add, in messages.
const LAYER: &str = "the session's grant";
/// Each grant adds a layer to the policy, and each report lists them all.
const MAX_GRANTS: usize = 1000;

/// What a session has been allowed since it started, each as its flag.
#[derive(Default)]
pub(super) struct Allowed(Vec<String>);

impl Allowed {
    pub fn flags(&self) -> Vec<String> {
        self.0.clone()
    }

    /// Returns the request with the wider policy that `item` calls for. Returns `None` if the item is
    /// already allowed, or is a secret, which this renews in the session's `first` job.
    pub fn widen(
        &self,
        item: &Item,
        request: &Request,
        first: &Job,
    ) -> Result<Option<Request>, Error> {
        if let Item::Secret(name, value) = item {
            return first.renew_secret(name, value.clone()).map(|()| None);
        } else if self.0.contains(&item.flag()) {
            return Ok(None);
        } else if self.0.len() >= MAX_GRANTS {
            return Err(item.refusal(format!("a session takes up to {MAX_GRANTS} grants")));
        }
        let is_first_host = !self.0.iter().any(|it| it.starts_with("--allow-host"));
        let policy = item.widen(&request.policy, is_first_host)?;
        Ok(Some(Request { policy, ..request.clone() }))
    }

    /// Call this once the item is in force.
    pub fn add(&mut self, item: &Item) {
        let flag = item.flag();
        if !self.0.contains(&flag) {
            self.0.push(flag);
        }
    }
}

impl Item {
    pub fn flag(&self) -> String {
        match self {
            Self::Host(rule) => format!("--allow-host {}", shell_quote(rule.to_string())),
            Self::Publish(port) => format!("--publish {port}"),
            Self::Read(path) => format!("--read {}", shell_quote(path)),
            Self::Write(path) => format!("--write {}", shell_quote(path)),
            Self::Secret(name, _) => format!("--secret {}", shell_quote(name)),
        }
    }

    pub fn path(&self) -> Option<(&Path, Access)> {
        match self {
            Self::Read(path) => Some((path.as_ref(), Access::Read)),
            Self::Write(path) => Some((path.as_ref(), Access::Write)),
            _ => None,
        }
    }

    /// Returns the real path that this item grants, if `job`, whose policy has the item, honours it.
    pub fn check_path(&self, job: &Job) -> Result<Option<(PathBuf, Access)>, Error> {
        let Some((written, access)) = self.path() else { return Ok(None) };
        let mut places = sandbox_policy::Places::default();
        (places.base, places.home) =
            (job.workspace().unwrap_or(job.cwd()).into(), job.home.clone());
        let (path, _) = crate::resolve::controlling_places(&places.absolute(written)?);
        if let Err(error) = path.symlink_metadata() {
            return Err(self.refusal(error));
        } else if job.access(&path) < access {
            return Err(self.refusal(format!("{} comes before it", job.describe_rule(&path))));
        }
        Ok(Some((path, access)))
    }

    pub fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidPolicy, format!("cannot allow {}: {why}", self.flag()))
    }

    /// Returns `policy` with this item. A path is judged only once that policy is resolved.
    pub fn widen(&self, policy: &Effective, is_first_host: bool) -> Result<Effective, Error> {
        let mut layer = Policy::default();
        match self {
            Self::Host(rule) => {
                // A layer that lists hosts would otherwise close an open network, and drop the
                // operator's list.
                layer.network.mode = Some(policy.network_mode().max(NetworkMode::Allow));
                if is_first_host {
                    layer.network.allow = policy.hosts().allowed().to_vec();
                }
                layer.network.allow.push(rule.clone());
            }
            Self::Publish(port) => layer.network.publish.push(*port),
            Self::Read(path) => layer.filesystem.read.push(path.into()),
            Self::Write(path) => layer.filesystem.write.push(path.into()),
            Self::Secret(..) => {}
        }
        let wider = policy.with_layer(LAYER, layer)?;
        match self {
            Self::Host(_) if wider.network_mode() == NetworkMode::Off => {
                Err(self.refusal("the operator's policy keeps the network off"))
            }
            Self::Publish(port) if !wider.publish().contains(port) => {
                Err(self.refusal("the operator's policy keeps the network off"))
            }
            Self::Host(rule) => match verdict(&wider, rule).filter(|it| !it.is_allowed()) {
                Some(verdict) => Err(self.refusal(verdict)),
                None => Ok(wider),
            },
            _ => Ok(wider),
        }
    }
}

/// A rule for many hosts has no one verdict. The proxy still judges each connection.
fn verdict(policy: &Effective, rule: &HostRule) -> Option<HostVerdict> {
    let host = rule.host()?;
    Some(match rule.port() {
        Some(port) => policy.hosts().check(host, port),
        None => policy.hosts().check_any_port(host),
    })
}
