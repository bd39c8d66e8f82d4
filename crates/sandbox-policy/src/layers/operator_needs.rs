//! Works out which guarantees the operator's policy depends on, so that no caller can waive them.
//!
//! Every table is destructured without `..`, so a new key does not compile until that is decided for it.
#![deny(unused_variables)]

use crate::{Changes, Container, Env, Filesystem, Guarantee, Limit, Limits, Network, NetworkMode};
use crate::{OnDenial, OnMaxOutput, Policy, Remote, Secret, SecretSource};

/// Whether any part of the operator's policy binds a caller, whatever it waives.
pub(super) fn restricts_anything(operator: &Policy) -> bool {
    let changes = &operator.changes;
    Guarantee::ALL.iter().any(|it| depends_on(operator, *it))
        || !operator.require.is_empty()
        || !operator.env.remove.is_empty()
        || is_bound(&operator.limits.max_output)
        || operator.limits.on_max_output == Some(OnMaxOutput::Kill)
        || changes.checkpoint == Some(true)
        || is_bound(&changes.max_size)
        || operator.remote != Remote::default()
}

/// Returns the guarantees without which the operator's policy would not be enforced.
pub(super) fn needed_guarantees(operator: &Policy) -> Vec<Guarantee> {
    let is_needed = |it: &Guarantee| operator.require.contains(it) || needs(operator, *it);
    Guarantee::ALL.iter().copied().filter(is_needed).collect()
}

/// Whether a restriction of the operator's depends on a guarantee that the operator does not waive.
pub(super) fn needs(operator: &Policy, guarantee: Guarantee) -> bool {
    depends_on(operator, guarantee) && !operator.waive.contains(&guarantee)
}

fn depends_on(operator: &Policy, guarantee: Guarantee) -> bool {
    // A key that is bound to `_` restricts nothing, or is enforced without the backend's help.
    let Policy {
        backend,
        filesystem,
        network,
        env,
        limits,
        container,
        secrets,
        changes,
        schema: _,
        version: _,
        extends: _,
        require: _,
        waive: _,
        audit: _,
        kubernetes: _,
        remote: _,
    } = operator;
    let Filesystem {
        deny,
        deny_write,
        mask,
        workspace: _,
        no_workspace: _,
        workspace_roots: _,
        cwd: _,
        read: _,
        write: _,
        mount_roots: _,
        mounts: _,
        devices: _,
        gpu: _,
    } = filesystem;
    let Network {
        mode,
        deny: denied_hosts,
        on_denial,
        requests,
        allow: _,
        private: _,
        resolve: _,
        publish: _,
        proxy_port: _,
        unix_sockets: _,
        mach_services: _,
    } = network;
    let Env { remove, inherit: _, pass: _, set: _, paths: _ } = env;
    let Limits { timeout, memory, cpus, pids, max_output, on_max_output: _ } = limits;
    let Container { image: _, read_only_rootfs: _, pull: _, runtime: _ } = container;
    let Changes { stage, checkpoint: _, exclude: _, max_size: _ } = changes;

    let is_in_file = |secret: &Secret| matches!(secret.from, Some(SecretSource::File(_)));
    let hides = !deny.is_empty() || !mask.is_empty() || secrets.values().any(is_in_file);
    let restricts_files = hides || !deny_write.is_empty() || stage.is_some();
    let restricts_network = !denied_hosts.is_empty()
        || mode.is_some_and(|mode| mode != NetworkMode::Open)
        || *on_denial == Some(OnDenial::Kill);
    let (timeout, memory) = (is_bound(timeout), is_bound(memory));
    let (cpus, pids) = (is_bound(cpus), is_bound(pids));
    // A command that can reach the runner can kill what keeps its limits, and read the environment
    // before it was filtered. An operator who names the `host` backend has accepted that.
    let needs_the_runner =
        (timeout || memory || cpus || pids || is_bound(max_output) || !remove.is_empty())
            && !backend.as_deref().is_some_and(|name| name.trim().eq_ignore_ascii_case("host"));
    match guarantee {
        Guarantee::FsRead => hides,
        Guarantee::FsWrite | Guarantee::FsCarveOuts => restricts_files,
        Guarantee::Network => restricts_network,
        // A service or another process could do on the command's behalf what is denied.
        Guarantee::UnixSockets => restricts_files || restricts_network,
        Guarantee::Processes => {
            restricts_files || restricts_network || needs_the_runner || !secrets.is_empty()
        }
        Guarantee::Timeout | Guarantee::TreeKill => timeout,
        Guarantee::Memory => memory,
        Guarantee::Cpus => cpus,
        Guarantee::Pids => pids,
        Guarantee::Secrets => !secrets.is_empty(),
        Guarantee::Requests => !requests.is_empty(),
        Guarantee::Stage => stage.is_some(),
        Guarantee::Mounts => false,
    }
}

fn is_bound<T>(limit: &Option<Limit<T>>) -> bool {
    matches!(limit, Some(Limit::Max(_)))
}
