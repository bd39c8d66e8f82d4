//! Holds the merged layers to the operator's policy.
//!
//! Every table is destructured without `..`, so a new key does not compile until someone has
//! decided whether a caller may loosen it.

#![deny(unused_variables)]

use std::convert::identity;
use std::fmt::Display;

use super::operator_needs::{needs, restricts_anything};
use super::overlay::removes;
use crate::limit::{format_duration, format_size};
use crate::text::quoted;
use crate::{Changes, Container, Env, Filesystem, Guarantee, Limit, Limits, Network, NetworkMode};
use crate::{Kubernetes, OnDenial, OnMaxOutput, Policy, Remote};

/// Undoes in `merged` whatever the caller's layers, which add up to `asked`, have loosened.
/// Each change adds a sentence to `notes`.
pub(super) fn restrict(
    merged: &mut Policy,
    operator: &Policy,
    asked: &Policy,
    notes: &mut Vec<String>,
) {
    let Policy {
        schema: _,
        version: _,
        // `merge` has already turned the preset's limits into the operator's own.
        extends: _,
        // These are only defaults. Whatever the backend, it must offer the `needed_guarantees`.
        backend: _,
        audit: _,
        container: Container { image: _, read_only_rootfs: _, pull: _, runtime: _ },
        // `Effective` checks a transport and a context against these lists.
        remote: _,
        // `Effective::waives` refuses a waiver of what is required or needed.
        waive: _,
        require: _,
        filesystem:
            Filesystem {
                // A deny rule yields only to a grant of its own layer, so no caller can lift these.
                deny: _,
                deny_write: _,
                mask: _,
                // These are defaults and grants, which a caller may change or add to.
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
            },
        // `restrict_env` handles this table.
        env: _,
        network,
        limits,
        changes,
        secrets,
        kubernetes,
    } = operator;
    for (name, secret) in secrets {
        if merged.secrets.insert(name.clone(), secret.clone()).as_ref() != Some(secret) {
            notes.push(format!("the operator's policy declares the secret {name}, which is final"));
        }
    }
    restrict_changes(&mut merged.changes, changes, &asked.changes, notes);
    restrict_limits(&mut merged.limits, limits, &asked.limits, notes);
    restrict_network(&mut merged.network, network, &asked.network, notes);
    if needs(operator, Guarantee::UnixSockets) {
        restrict_sockets(&mut merged.network, network, notes);
    }
    if restricts_anything(operator) {
        restrict_kubernetes(&mut merged.kubernetes, kubernetes, notes);
    }
    if asked.remote != Remote::default() {
        notes.push("[remote] has an effect only in the operator's policy".to_owned());
    }
}

/// Fixes the pod's namespace, labels and nodes, and the binary that enforces the policy in it.
fn restrict_kubernetes(table: &mut Kubernetes, operator: &Kubernetes, notes: &mut Vec<String>) {
    let Kubernetes {
        namespace,
        runner,
        labels,
        node_selector,
        // This must be among `remote.contexts`.
        context: _,
        // These are defaults, which a caller may change or add to.
        pool: _,
        pods: _,
        idle_timeout: _,
        schedule_timeout: _,
        tolerations: _,
        image_pull_secrets: _,
    } = operator;
    if let Some(name) = namespace.as_ref().filter(|_| table.namespace != *namespace) {
        table.namespace.clone_from(namespace);
        notes.push(kept_at("kubernetes.namespace", name));
    }
    if table.runner != *runner {
        table.runner.clone_from(runner);
        notes.push("only the operator's policy can set kubernetes.runner".to_owned());
    }
    let maps = [
        ("labels", &mut table.labels, labels),
        ("node_selector", &mut table.node_selector, node_selector),
    ];
    for (name, merged, own) in maps {
        for (key, value) in own {
            if merged.insert(key.clone(), value.clone()).as_ref() != Some(value) {
                notes.push(kept_at(&format!("{key} in kubernetes.{name}"), quoted(value)));
            }
        }
    }
}

fn kept_at(key: &str, value: impl Display) -> String {
    format!("the operator's policy keeps {key} at {value}")
}

fn restrict_limits(
    limits: &mut Limits,
    operator: &Limits,
    asked: &Limits,
    notes: &mut Vec<String>,
) {
    let Limits { timeout, memory, cpus, pids, max_output, on_max_output } = *operator;
    macro_rules! bound {
        ($($key:ident: $show:expr),+) => {$(
            if let Some(ceiling) = $key.and_then(Limit::get)
                && limits.$key.and_then(Limit::get).is_none_or(|limit| limit > ceiling)
            {
                limits.$key = Some(Limit::Max(ceiling));
                let key = concat!("limits.", stringify!($key));
                notes.extend(asked.$key.map(|_| kept_at(key, $show(ceiling))));
            }
        )+};
    }
    bound!(timeout: format_duration, memory: format_size, max_output: format_size);
    bound!(cpus: identity, pids: identity);
    let kills = on_max_output.filter(|it| *it == OnMaxOutput::Kill);
    limits.on_max_output = kills.or(limits.on_max_output).or(on_max_output);
    if kills.is_some() && asked.on_max_output.is_some_and(|it| it != OnMaxOutput::Kill) {
        notes.push(kept_at("limits.on_max_output", OnMaxOutput::Kill));
    }
}

/// A caller may put a stage in place of the operator's checkpoint, since applying it makes one, and may
/// choose another name for the operator's stage.
fn restrict_changes(
    changes: &mut Changes,
    operator: &Changes,
    asked: &Changes,
    notes: &mut Vec<String>,
) {
    let Changes { checkpoint, stage, exclude, max_size } = operator;
    if stage.is_some() && asked.checkpoint == Some(true) {
        notes.push("the operator's policy names a stage, so no checkpoint is taken".into());
    }
    if *checkpoint == Some(true) && changes.stage.is_none() {
        notes.extend(
            (changes.checkpoint != *checkpoint).then(|| kept_at("changes.checkpoint", true)),
        );
        if !asked.exclude.is_empty() {
            notes.push(
                "the operator's policy asks for checkpoints, so only it can exclude paths".into(),
            );
        }
        (changes.checkpoint, changes.exclude) = (*checkpoint, exclude.clone());
    }
    if let Some(ceiling) = max_size.and_then(Limit::get)
        && changes.max_size.and_then(Limit::get).is_none_or(|size| size > ceiling)
    {
        changes.max_size = *max_size;
        notes.push(kept_at("changes.max_size", format_size(ceiling)));
    }
}

fn restrict_network(
    network: &mut Network,
    operator: &Network,
    asked: &Network,
    notes: &mut Vec<String>,
) {
    let Network {
        mode,
        publish,
        on_denial,
        // `HostRules` checks each connection against these, as its ceiling and its deny rules.
        allow: _,
        deny: _,
        private: _,
        resolve: _,
        // `RequestRules` checks each request against these.
        requests: _,
        // This is a default, which a caller may change.
        proxy_port: _,
        // `restrict_sockets` handles these.
        mach_services: _,
        unix_sockets: _,
    } = operator;
    if asked.mode == Some(NetworkMode::Allow) {
        // A caller who asks for some hosts gets only those, not everything that the operator
        // permits.
        network.allow.clone_from(&asked.allow);
        network.requests.clone_from(&asked.requests);
    }
    if let Some(ceiling) = mode.filter(|&ceiling| network.mode > Some(ceiling)) {
        network.mode = Some(ceiling);
        notes.push(kept_at("network.mode", ceiling));
    }
    if *mode == Some(NetworkMode::Off) && !asked.publish.is_empty() {
        network.publish.clone_from(publish);
        notes.push("the operator's policy keeps the network off: no port is published".to_owned());
    }
    if network.on_denial < *on_denial {
        network.on_denial = *on_denial;
        notes.push(kept_at("network.on_denial", OnDenial::Kill));
    }
    network.publish.sort_unstable();
    network.publish.dedup();
}

/// Keeps only the operator's own sockets. The server of another could do on the command's behalf
/// what the operator denies.
fn restrict_sockets(network: &mut Network, operator: &Network, notes: &mut Vec<String>) {
    let others = network.unix_sockets.iter().filter(|it| !operator.unix_sockets.contains(it));
    notes.extend(others.map(|socket| {
        format!(
            "the operator's policy does not list {} in network.unix_sockets, so it is not allowed",
            quoted(socket)
        )
    }));
    network.unix_sockets.clone_from(&operator.unix_sockets);
    if network.mach_services.iter().any(|it| !operator.mach_services.contains(it)) {
        notes.push("the operator's policy allows only its own network.mach_services".to_owned());
    }
    network.mach_services.clone_from(&operator.mach_services);
}

/// Removes from `env.set` what the operator removes.
pub(super) fn restrict_env(env: &mut Env, operator: &Env, notes: &mut Vec<String>) {
    // `removes` reads `remove`. The other three only offer variables, and `remove` beats them.
    let Env { set, remove: _, inherit: _, pass: _, paths: _ } = operator;
    env.set.retain(|name, value| {
        if !removes(operator, name) || set.get(name) == Some(value) {
            return true;
        }
        notes.push(format!("the operator's policy removes the variable {}", quoted(name)));
        false
    });
    // A variable that the operator both removes and sets always has the operator's value.
    let replaced = set.iter().filter(|(name, _)| removes(operator, name));
    env.set.extend(replaced.map(|(name, value)| (name.clone(), value.clone())));
}
