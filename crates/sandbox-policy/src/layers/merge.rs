//! Adds layers up, and holds them to the operator's.

use std::collections::BTreeSet;
use std::convert::identity;
use std::ffi::OsStr;
use std::fmt::Display;

use super::{Effective, Layer, Layers};
use crate::internal::{format_duration, format_size};
use crate::text::quoted;
use crate::{Env, Error, Guarantee, HostRules, Limit, Limits, Network, NetworkMode, OnDenial};
use crate::{OnMaxOutput, Policy, Preset, check};

pub(super) fn merge(layers: &Layers) -> Result<Effective, Error> {
    for layer in &layers.layers {
        check::policy(&layer.policy).map_err(|error| error.about(&layer.name))?;
    }
    let (operators, others) = layers.layers.split_at(layers.layers.partition_point(|l| l.operator));
    let operator_preset = named_preset(operators)?;
    let named = named_preset(others)?;
    let preset = layers.chosen_preset.or(named).or(layers.default_preset).or(operator_preset);
    let preset = preset.unwrap_or_default();

    let limits = operator_preset.map(|preset| preset.settings().limits).unwrap_or_default();
    let operator = sum(Policy { limits, ..Policy::default() }, operators);
    let asked = sum(Policy::default(), others);

    let mut merged = preset.settings();
    overlay(&mut merged, &operator);
    if operator_preset != Some(preset) {
        // The operator's limits are ceilings: they do not raise those of the caller's preset.
        merged.limits = preset.settings().limits;
    }
    for layer in others {
        overlay(&mut merged, &layer.policy);
    }
    merged.backend = merged.backend.map(|name| name.trim().to_lowercase());

    let mut notes = Vec::new();
    bound_limits(&mut merged.limits, &operator.limits, &asked.limits, &mut notes);
    bound_network(&mut merged.network, &operator.network, &asked.network, &mut notes);
    notes.extend(idle_network_keys(&merged.network, &asked.network, others));
    bound_env(&mut merged.env, &operator.env, &mut notes);
    Ok(Effective {
        preset,
        hosts: hosts(&merged.network, &operator.network)?,
        operator_needs: operator_needs(&operator),
        merged,
        layers: layers.layers.clone(),
        files: layers.files.clone(),
        file_names: layers.file_names.clone(),
        notes,
    })
}

fn named_preset(layers: &[Layer]) -> Result<Option<Preset>, Error> {
    layers.iter().try_fold(None, |earlier, layer| match &layer.policy.extends {
        None => Ok(earlier),
        Some(name) if name.contains(['.', '/', '\\']) => {
            let fault = "only a policy that is read from a file can extend a file; name a preset";
            Err(Error::new(format!("extends {}: {fault}", quoted(name))).about(&layer.name))
        }
        Some(name) => name.parse().map(Some).map_err(|error: Error| error.about(&layer.name)),
    })
}

fn sum(mut total: Policy, layers: &[Layer]) -> Policy {
    for layer in layers {
        overlay(&mut total, &layer.policy);
    }
    total
}

fn overlay(total: &mut Policy, layer: &Policy) {
    macro_rules! later_wins {
        ($($($key:ident).+),+) => {$(
            if layer.$($key).+.is_some() {
                total.$($key).+.clone_from(&layer.$($key).+);
            }
        )+};
    }
    macro_rules! append {
        ($($($key:ident).+),+) => {$(total.$($key).+.extend(layer.$($key).+.clone());)+};
    }
    if !layer.network.allow.is_empty() {
        total.network.mode = Some(NetworkMode::Allow);
    }
    total.env.set.retain(|name, _| !removes(&layer.env, name));
    // One name has many spellings, and the later pin must win over each of them.
    let host = |name: &String| check::pinned_name(name).ok();
    let pinned: BTreeSet<_> = layer.network.resolve.keys().map(host).collect();
    total.network.resolve.retain(|name, _| !pinned.contains(&host(name)));

    later_wins!(backend, audit, filesystem.workspace, filesystem.no_workspace, filesystem.cwd);
    later_wins!(network.mode, network.proxy_port, network.on_denial, env.inherit);
    later_wins!(limits.timeout, limits.memory, limits.cpus, limits.pids);
    later_wins!(limits.max_output, limits.on_max_output);
    later_wins!(container.image, container.read_only_rootfs, container.pull);
    append!(waive, require, filesystem.workspace_roots, filesystem.mount_roots, filesystem.mounts);
    append!(filesystem.read, filesystem.write, filesystem.deny, filesystem.deny_write);
    append!(network.allow, network.deny, network.private, network.resolve);
    append!(network.publish, network.unix_sockets);
    append!(env.pass, env.remove, env.set, env.paths);
}

fn removes(env: &Env, name: &OsStr) -> bool {
    env.remove.iter().any(|pattern| Env::name_matches(pattern, name))
}

fn kept_at(key: &str, value: impl Display) -> String {
    format!("the operator's policy keeps {key} at {value}")
}

fn bound_limits(limits: &mut Limits, operator: &Limits, asked: &Limits, notes: &mut Vec<String>) {
    macro_rules! bound {
        ($($key:ident: $show:expr),+) => {$(
            if let Some(ceiling) = operator.$key.and_then(Limit::get)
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
    limits.on_max_output = limits.on_max_output.max(operator.on_max_output);
    if asked.on_max_output == Some(OnMaxOutput::Truncate)
        && limits.on_max_output != asked.on_max_output
    {
        notes.push(kept_at("limits.on_max_output", OnMaxOutput::Kill));
    }
}

fn bound_network(
    network: &mut Network,
    operator: &Network,
    asked: &Network,
    notes: &mut Vec<String>,
) {
    if asked.mode == Some(NetworkMode::Allow) {
        // Who asks for some hosts gets those, not also all that the operator would permit.
        network.allow.clone_from(&asked.allow);
    }
    if let Some(ceiling) = operator.mode.filter(|&ceiling| network.mode > Some(ceiling)) {
        network.mode = Some(ceiling);
        notes.push(kept_at("network.mode", ceiling));
    }
    if operator.mode == Some(NetworkMode::Off) && !asked.publish.is_empty() {
        network.publish.clone_from(&operator.publish);
        notes.push("the operator's policy keeps the network off: no port is published".to_owned());
    }
    if network.on_denial < operator.on_denial {
        network.on_denial = operator.on_denial;
        notes.push(kept_at("network.on_denial", OnDenial::Kill));
    }
    network.publish.sort_unstable();
    network.publish.dedup();
}

/// A note on keys that do nothing in the mode that the layers come to.
fn idle_network_keys(network: &Network, asked: &Network, layers: &[Layer]) -> Option<String> {
    let opens_and_lists = |layer: &Layer| {
        let network = &layer.policy.network;
        network.mode == Some(NetworkMode::Open) && !network.allow.is_empty()
    };
    let qualifies_names = !asked.resolve.is_empty() || !asked.private.is_empty();
    let note = match network.mode.unwrap_or_default() {
        NetworkMode::Open if layers.iter().any(opens_and_lists) => {
            "the network is open, so its allow list restricts nothing; drop --net or \
             network.mode to reach only those hosts"
        }
        // Beside an allow list they are only switched off with it, which is no slip.
        NetworkMode::Off if qualifies_names && asked.allow.is_empty() => {
            "the network is off, so --resolve and --private-host (network.resolve, \
             network.private) have no effect; allow the name with --allow-host"
        }
        _ => return None,
    };
    Some(note.to_owned())
}

fn bound_env(env: &mut Env, operator: &Env, notes: &mut Vec<String>) {
    env.set.retain(|name, value| {
        if !removes(operator, name) || operator.set.get(name) == Some(value) {
            return true;
        }
        notes.push(format!("the operator's policy removes the variable {}", quoted(name)));
        false
    });
    // What the operator removes and then sets has the operator's value and no other.
    let replaced = operator.set.iter().filter(|(name, _)| removes(operator, name));
    env.set.extend(replaced.map(|(name, value)| (name.clone(), value.clone())));
}

fn hosts(network: &Network, operator: &Network) -> Result<HostRules, Error> {
    let denials = HostRules::default().deny(network.deny.iter().cloned());
    if network.mode.unwrap_or_default() == NetworkMode::Off {
        return Ok(denials);
    }
    let rules = with_grants(denials, network)?;
    Ok(match operator.mode {
        Some(NetworkMode::Allow) => rules.ceiling(with_grants(HostRules::default(), operator)?),
        _ => rules,
    })
}

fn with_grants(rules: HostRules, network: &Network) -> Result<HostRules, Error> {
    let pins = network.resolve.iter().map(|(name, &ip)| Ok((check::pinned_name(name)?, ip)));
    Ok(rules
        .open(network.mode == Some(NetworkMode::Open))
        .allow(network.allow.iter().cloned())
        .private(network.private.iter().cloned())
        .pin(pins.collect::<Result<Vec<_>, Error>>()?))
}

/// The guarantees without which the operator's policy would be empty words.
fn operator_needs(operator: &Policy) -> Vec<Guarantee> {
    let Policy { filesystem, network, limits, .. } = operator;
    let hides = !filesystem.deny.is_empty();
    let restricts_files = hides || !filesystem.deny_write.is_empty();
    let restricts_network = !network.deny.is_empty()
        || network.mode.is_some_and(|mode| mode != NetworkMode::Open)
        || network.on_denial == Some(OnDenial::Kill);
    let depends_on = |guarantee: Guarantee| match guarantee {
        Guarantee::FsRead => hides,
        Guarantee::FsWrite | Guarantee::FsCarveOuts => restricts_files,
        Guarantee::Network => restricts_network,
        // A service or another process could do on the command's behalf what is denied.
        Guarantee::UnixSockets | Guarantee::Processes => restricts_files || restricts_network,
        Guarantee::Timeout | Guarantee::TreeKill => limits.timeout.and_then(Limit::get).is_some(),
        Guarantee::Memory => limits.memory.and_then(Limit::get).is_some(),
        Guarantee::Cpus => limits.cpus.and_then(Limit::get).is_some(),
        Guarantee::Pids => limits.pids.and_then(Limit::get).is_some(),
        Guarantee::Mounts => false,
    };
    let is_needed = |guarantee: &Guarantee| {
        operator.require.contains(guarantee)
            || (depends_on(*guarantee) && !operator.waive.contains(guarantee))
    };
    Guarantee::ALL.iter().copied().filter(is_needed).collect()
}
