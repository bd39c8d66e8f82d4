//! The `SandboxPolicy` of brainwires-sandbox 0.11.

use std::path::{Component, PathBuf};

use serde::{Deserialize, Deserializer};

use super::{Import, cannot_convert};
use crate::format::{field, third_party};
use crate::text::quoted;
use crate::{Error, HostRule, Limit, Limits, NetworkMode, Preset};

/// A key that is left out keeps the `container` preset's value; a `null` limit is switched off.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    runtime: Runtime,
    #[serde(deserialize_with = "field::name")]
    image: Option<String>,
    network: Network,
    #[serde(deserialize_with = "present")]
    cpu_limit: Option<Option<f64>>,
    #[serde(deserialize_with = "present")]
    memory_limit_mb: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pid_limit: Option<Option<u64>>,
    read_only_rootfs: Option<bool>,
    workspace_mount: Option<PathBuf>,
    allowed_mount_sources: Vec<PathBuf>,
    proxy_image: Option<String>,
    #[serde(deserialize_with = "field::port")]
    proxy_listen_port: Option<u16>,
    proxy_container_name: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Runtime {
    Host,
    #[default]
    Docker,
    Podman,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Network {
    #[default]
    None,
    Full,
    Limited(Vec<String>),
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

pub(super) fn import(text: &str) -> Result<Import, Error> {
    let settings: Settings = third_party::from_json(text)?;
    let mut import = Import::extending(Preset::Container);
    let policy = &mut import.policy;
    policy.backend = Some(match settings.runtime {
        Runtime::Host => "host".into(),
        Runtime::Docker => "docker".into(),
        Runtime::Podman => "podman".into(),
    });
    policy.container.image = settings.image;
    policy.container.read_only_rootfs = settings.read_only_rootfs;

    policy.limits.cpus = limit("cpu_limit", settings.cpu_limit, "", Limits::parse_cpus)?;
    policy.limits.memory =
        limit("memory_limit_mb", settings.memory_limit_mb, "M", Limits::parse_memory)?;
    policy.limits.pids = limit("pid_limit", settings.pid_limit, "", Limits::parse_pids)?;

    policy.network.proxy_port = settings.proxy_listen_port;
    policy.network.mode = Some(match settings.network {
        Network::Full => NetworkMode::Open,
        Network::Limited(hosts) if !hosts.is_empty() => {
            policy.network.allow =
                hosts.iter().map(|it| host_rule(it)).collect::<Result<_, _>>()?;
            NetworkMode::Allow
        }
        Network::None | Network::Limited(_) => NetworkMode::Off,
    });

    let files = &mut policy.filesystem;
    files.no_workspace = settings.workspace_mount.is_none().then_some(true);
    files.workspace = settings.workspace_mount.map(|it| root("workspace_mount", it)).transpose()?;
    for source in settings.allowed_mount_sources {
        files.mount_roots.push(root("allowed_mount_sources", source)?);
    }

    if settings.runtime == Runtime::Host {
        let effect = "\"host\" keeps only the limits; image, network and read_only_rootfs have no \
                      effect until you name another backend";
        import.note("runtime", effect);
    } else if import.policy.container.image.is_none() {
        import.note("image", "none is named; give one with --image");
    }
    if settings.proxy_image.is_some() {
        import.note("proxy_image", "no effect, since the proxy is built in");
    }
    if settings.proxy_container_name.is_some() {
        import.note("proxy_container_name", "no effect, since the proxy needs no container");
    }
    Ok(import)
}

fn limit<T>(
    key: &str,
    value: Option<Option<impl std::fmt::Display>>,
    unit: &str,
    parse: fn(&str) -> Result<Limit<T>, Error>,
) -> Result<Option<Limit<T>>, Error> {
    let read = |number: Option<_>| number.map_or(Ok(Limit::None), |n| parse(&format!("{n}{unit}")));
    value.map(read).transpose().map_err(|error| error.about(key))
}

/// In brainwires, `*.x` also matches `x`, and every port is allowed.
fn host_rule(host: &str) -> Result<HostRule, Error> {
    let widened = host.strip_prefix("*.").map(|parent| format!("**.{parent}"));
    let rule = widened.as_deref().unwrap_or(host).parse().map(HostRule::or_any_port);
    rule.map_err(|error| Error::from(error).about("network.limited"))
}

/// brainwires compares a root as text, so one that is relative or contains `..` admits no absolute
/// source. Resolving it here would allow more.
fn root(key: &str, path: PathBuf) -> Result<PathBuf, Error> {
    if path.has_root() && path.components().all(|part| part != Component::ParentDir) {
        return Ok(path);
    }
    let why = format!("{} would admit more here; write it from / and without ..", quoted(path));
    Err(cannot_convert(key, &why))
}
