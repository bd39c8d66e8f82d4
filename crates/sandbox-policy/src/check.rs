//! Validates the values of a policy, whether they come from a file or from code.

use std::ffi::OsStr;
use std::path::{Component, Path};

use crate::format::field;
use crate::limit::{format_duration, format_size};
use crate::paths::glob;
use crate::text::quoted;
use crate::{Changes, Container, Env, Error, Filesystem, Host, Limit, Limits, Network, Policy};
use crate::{Kubernetes, Remote, Toleration, kubernetes};

/// Linux's `PATH_MAX`.
const LONGEST_PATH: usize = 4096;

/// Checks a layer that was built in code, as the parser checks a file.
///
/// Every table is destructured without `..`, so a new key does not compile until it is checked. A
/// key that is bound to `_` has a type that admits only valid values.
#[deny(unused_variables)]
pub(crate) fn policy(policy: &Policy) -> Result<(), Error> {
    let Policy {
        // Only editors read `$schema`, and merging checks `extends`.
        schema: _,
        extends: _,
        version,
        backend,
        waive: _,
        require: _,
        audit: _,
        filesystem,
        network,
        env,
        limits,
        container: Container { image, read_only_rootfs: _, pull: _, runtime: runtime_name },
        secrets,
        changes: Changes { checkpoint: _, stage, exclude, max_size },
        kubernetes,
        remote: Remote { transports, contexts },
    } = policy;
    let Filesystem {
        workspace,
        no_workspace: _,
        workspace_roots,
        cwd,
        read,
        write,
        deny,
        deny_write,
        mount_roots,
        mounts,
        mask,
        devices,
        gpu: _,
    } = filesystem;
    let Network {
        mode: _,
        allow: _,
        deny: _,
        private: _,
        resolve,
        publish,
        proxy_port,
        unix_sockets,
        mach_services,
        on_denial: _,
        requests: _,
    } = network;
    let Env { inherit: _, pass, remove, set, paths } = env;
    let Limits { timeout, memory, cpus, pids, max_output, on_max_output: _ } = *limits;

    each("version", *version, |number| field::parse_version(&number.to_string()))?;
    each("backend", backend.as_deref(), crate::backend::parse_backend)?;
    each("filesystem.workspace", workspace, path)?;
    each("filesystem.workspace_roots", workspace_roots, path)?;
    each("filesystem.cwd", cwd, path)?;
    each("filesystem.read", read, path)?;
    each("filesystem.write", write, path)?;
    let expansion = glob::Expansion::default();
    each("filesystem.deny", deny, |it| pattern(it, &expansion))?;
    each("filesystem.deny_write", deny_write, |it| pattern(it, &expansion))?;
    each("filesystem.mask", mask, |it| pattern(it, &expansion))?;
    each("filesystem.devices", devices, path)?;
    each("filesystem.mount_roots", mount_roots, path)?;
    each("filesystem.mounts", mounts, |mount| mount.check_shape())?;
    each("network.resolve", resolve.keys(), |name| pinned_name(name))?;
    each("network.publish", publish, |port| field::parse_port(&port.to_string()))?;
    each("network.proxy_port", *proxy_port, |port| field::parse_port(&port.to_string()))?;
    each("network.unix_sockets", unix_sockets, path)?;
    each("network.mach_services", mach_services, |name| mach_service(name))?;
    each("env.pass", pass, variable_name)?;
    each("env.remove", remove, variable_name)?;
    each("env.paths", paths, variable_name)?;
    each("env.set", set.keys(), variable_name)?;
    each("env.set", set.values(), variable_value)?;
    let timeout = timeout.and_then(Limit::get);
    each("limits.timeout", timeout, |time| Limits::parse_timeout(&format_duration(time)))?;
    each("limits.memory", memory.and_then(Limit::get), |n| Limits::parse_memory(&n.to_string()))?;
    each("limits.cpus", cpus.and_then(Limit::get), |n| Limits::parse_cpus(&n.to_string()))?;
    each("limits.pids", pids.and_then(Limit::get), |n| Limits::parse_pids(&n.to_string()))?;
    let max_output = max_output.and_then(Limit::get);
    each("limits.max_output", max_output, |bytes| Limits::parse_max_output(&format_size(bytes)))?;
    each("secrets", secrets.keys(), |name| crate::secret::check_name(name))?;
    for (name, secret) in secrets {
        each(&format!("secrets.{name}"), [secret], crate::Secret::check)?;
    }
    each("changes.stage", stage.as_deref(), stage_name)?;
    each("changes.exclude", exclude, |it| pattern(it, &expansion))?;
    let max_size = max_size.and_then(Limit::get);
    each("changes.max_size", max_size, |bytes| Changes::parse_max_size(&format_size(bytes)))?;
    each("container.image", image.as_deref(), name)?;
    each("container.runtime", runtime_name.as_deref(), runtime)?;
    each("remote.transports", transports, |it| crate::layers::remote::split_words(it))?;
    each("remote.contexts", contexts, |it| name(it))?;
    kubernetes_table(kubernetes)
}

#[deny(unused_variables)]
fn kubernetes_table(table: &Kubernetes) -> Result<(), Error> {
    let Kubernetes {
        context,
        namespace,
        runner,
        pool,
        pods,
        idle_timeout,
        schedule_timeout,
        labels,
        node_selector,
        tolerations,
        image_pull_secrets,
    } = table;
    each("kubernetes.context", context.as_deref(), name)?;
    each("kubernetes.namespace", namespace.as_deref(), kubernetes::namespace)?;
    each("kubernetes.runner", runner, path)?;
    each("kubernetes.pool", pool.as_deref(), kubernetes::pool)?;
    each("kubernetes.pods", *pods, |pods| kubernetes::pods(&pods.to_string()))?;
    let time = |time| Limits::parse_timeout(&format_duration(time));
    each("kubernetes.idle_timeout", idle_timeout.and_then(Limit::get), time)?;
    each("kubernetes.schedule_timeout", schedule_timeout.and_then(Limit::get), time)?;
    let label = |(key, value): (&String, &String)| {
        kubernetes::label_key(key).and(kubernetes::label_value(value))
    };
    each("kubernetes.labels", labels, label)?;
    each("kubernetes.node_selector", node_selector, label)?;
    each("kubernetes.tolerations", tolerations, Toleration::check)?;
    each("kubernetes.image_pull_secrets", image_pull_secrets, |it| kubernetes::object_name(it))
}

fn each<T, U>(
    key: &str,
    values: impl IntoIterator<Item = T>,
    check: impl Fn(T) -> Result<U, Error>,
) -> Result<(), Error> {
    values.into_iter().try_for_each(|value| check(value).map(drop)).map_err(|e| e.about(key))
}

pub(crate) fn name(text: &str) -> Result<(), Error> {
    if text.trim().is_empty() || text.contains('\0') {
        return Err(Error::new(format!(
            "{} is not a valid name; give one or drop the key",
            quoted(text)
        )));
    }
    Ok(())
}

/// A runtime is never a path: Podman's service would execute it, unconfined.
pub(crate) fn runtime(text: &str) -> Result<String, Error> {
    let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    if is_plain && text.len() <= 253 && text.starts_with(|it: char| it.is_ascii_alphanumeric()) {
        return Ok(text.to_owned());
    }
    Err(Error::new(format!(
        "{} is not a runtime's name; give the name that the engine or the cluster knows it by, such \
         as runsc",
        quoted(text)
    )))
}

pub(crate) fn mach_service(name: &str) -> Result<(), Error> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if (1..128).contains(&name.len())
        && name.strip_suffix('*').unwrap_or(name).chars().all(is_allowed)
    {
        return Ok(());
    }
    Err(Error::new(format!(
        "{} cannot name a Mach service; use up to 127 letters, digits, dots, dashes and underscores, \
         and * only at the end",
        quoted(name)
    )))
}

pub(crate) fn stage_name(text: &str) -> Result<(), Error> {
    let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    if is_plain && (1..=64).contains(&text.len()) && !text.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(Error::new(format!(
        "{} is not a stage's name; use up to 64 letters, digits, dots, dashes and underscores, \
         with no dot or dash first",
        quoted(text)
    )))
}

pub(crate) fn path(path: impl AsRef<Path>) -> Result<(), Error> {
    let path = path.as_ref();
    let bytes = path.as_os_str().as_encoded_bytes();
    let problem = match path.components().next() {
        None => "is empty; write \".\" for the workspace",
        _ if bytes.contains(&0) => "contains a NUL character",
        _ if bytes.len() > LONGEST_PATH => "is longer than 4096 bytes",
        Some(Component::Normal(first)) if bytes.starts_with(b"~") && first != "~" => {
            "starts with ~NAME, which is not expanded; write ~/ for your own home, the whole path \
             for another's, or ./ before a name that starts with ~"
        }
        _ => return Ok(()),
    };
    Err(Error::new(format!("the path {} {problem}", quoted(path))))
}

pub(crate) fn pattern(pattern: impl AsRef<Path>, expansion: &glob::Expansion) -> Result<(), Error> {
    path(&pattern)?;
    expansion.add(&glob::split(pattern.as_ref())?)
}

pub(crate) fn pinned_name(name: &str) -> Result<Host, Error> {
    let host: Host = name.parse()?;
    if host.name().is_none() {
        return Err(Error::new(format!(
            "{} is an address; only a name can be pinned",
            quoted(name)
        )));
    }
    Ok(host)
}

pub(crate) fn variable_name(name: impl AsRef<OsStr>) -> Result<(), Error> {
    let bytes = name.as_ref().as_encoded_bytes();
    if let Some(equals) = bytes.iter().position(|&byte| byte == b'=') {
        // The text after the `=` may be a secret, so it is not quoted.
        let start = quoted(format!("{}=...", String::from_utf8_lossy(&bytes[..equals])));
        return Err(Error::new(format!(
            "{start} is not an environment variable name; values belong in env.set"
        )));
    }
    if bytes.is_empty() || bytes.contains(&0) {
        return Err(Error::new(format!("{} is not an environment variable name", quoted(name))));
    }
    Ok(())
}

pub(crate) fn variable_value(value: impl AsRef<OsStr>) -> Result<(), Error> {
    if value.as_ref().as_encoded_bytes().contains(&0) {
        return Err(Error::new("an environment variable's value cannot contain a NUL character"));
    }
    Ok(())
}
