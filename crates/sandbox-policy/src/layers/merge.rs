//! Merges the layers into the effective policy.

use super::operator::{restrict, restrict_env};
use super::operator_needs::{needed_guarantees, restricts_anything};
use super::overlay::overlay;
use super::{Effective, Layer, Layers, secrets};
use crate::text::quoted;
use crate::{Error, HostRules, Network, NetworkMode, Policy, Preset, RequestRules, check};

pub(super) fn merge(layers: &Layers) -> Result<Effective, Error> {
    for layer in &layers.layers {
        check::policy(&layer.policy).map_err(|error| error.about(&layer.name))?;
    }
    let (operators, others) = layers.layers.split_at(layers.layers.partition_point(|l| l.operator));
    let operator_preset = named_preset(operators)?;
    let named = named_preset(others)?;
    let preset = layers.chosen_preset.or(named).or(layers.default_preset).or(operator_preset);
    let preset = preset.unwrap_or_default();

    // A command that has come from another machine brings that machine's operator. It is the `second`
    // if this machine has an operator too, and both then bind.
    let (callers, own) = operators.split_at(operators.partition_point(|it| it.is_callers));
    let operator = sum_of_operator(if own.is_empty() { callers } else { own })?;
    let second =
        (!own.is_empty() && !callers.is_empty()).then(|| sum_of_operator(callers)).transpose()?;
    let asked = sum(Policy::default(), others);

    if [&operator, &asked]
        .iter()
        .any(|it| it.changes.checkpoint == Some(true) && it.changes.stage.is_some())
    {
        return Err(Error::new(
            "a run cannot have both a checkpoint and a stage; drop --checkpoint (changes.checkpoint) \
             or --stage (changes.stage)",
        ));
    }

    let mut merged = preset.settings();
    second.iter().for_each(|second| overlay(&mut merged, second));
    overlay(&mut merged, &operator);
    secrets::turn_network_on(&mut merged, &operator);
    if operator_preset != Some(preset) {
        // The operator's limits are ceilings: they do not raise those of the caller's preset.
        merged.limits = preset.settings().limits;
    }
    for layer in others {
        overlay(&mut merged, &layer.policy);
        secrets::turn_network_on(&mut merged, &layer.policy);
    }
    merged.backend = merged.backend.map(|name| name.trim().to_lowercase());

    let mut notes = Vec::new();
    let within_second = second.as_ref().map(|second| {
        restrict(&mut merged, second, &asked, &mut notes);
        restrict_env(&mut merged.env, &second.env, &mut notes);
        merged.network.clone()
    });
    restrict(&mut merged, &operator, &asked, &mut notes);
    if let Some(Network { unix_sockets, mach_services, publish, .. }) = within_second {
        merged.network.unix_sockets.retain(|it| unix_sockets.contains(it));
        merged.network.mach_services.retain(|it| mach_services.contains(it));
        merged.network.publish.retain(|it| publish.contains(it));
    }
    notes.extend(ineffective_network_keys(&merged.network, &asked.network, others));
    restrict_env(&mut merged.env, &operator.env, &mut notes);
    let secrets = secrets::rules(&merged, &operator)?;
    secrets::withhold_variables(&mut merged, &secrets, &mut notes);
    let both = || [&operator].into_iter().chain(&second);
    let hosts = hosts(&merged, both())?;
    let mut with_requests = both().filter(|it| !it.network.requests.is_empty());
    let of_requests = with_requests.next().unwrap_or(&operator);
    if with_requests.any(|it| it.network.requests != of_requests.network.requests) {
        return Err(Error::new(
            "the operators of both machines have network.requests, which cannot be combined; have them \
             list the same",
        ));
    }
    let mut operator_needs: Vec<_> = both().flat_map(needed_guarantees).collect();
    operator_needs.sort_unstable();
    operator_needs.dedup();
    let remote = both().filter(|it| restricts_anything(it)).map(|it| it.remote.clone()).reduce(
        |mut all, it| {
            all.transports.retain(|entry| it.transports.contains(entry));
            all.contexts.retain(|entry| it.contexts.contains(entry));
            all
        },
    );

    Ok(Effective {
        preset,
        requests: RequestRules::new(
            &asked.network.requests,
            hosts.allowed(),
            &of_requests.network,
            &secrets,
        ),
        hosts,
        secrets,
        operator_needs,
        remote,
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
            let problem = "only a policy that is read from a file can extend a file; name a preset";
            Err(Error::new(format!("extends {}: {problem}", quoted(name))).about(&layer.name))
        }
        Some(name) => name.parse().map(Some).map_err(|error: Error| error.about(&layer.name)),
    })
}

/// The limits of a preset that an operator names are that operator's own.
fn sum_of_operator(layers: &[Layer]) -> Result<Policy, Error> {
    let limits = named_preset(layers)?.map(|preset| preset.settings().limits).unwrap_or_default();
    Ok(sum(Policy { limits, ..Policy::default() }, layers))
}

fn sum(mut total: Policy, layers: &[Layer]) -> Policy {
    for layer in layers {
        overlay(&mut total, &layer.policy);
    }
    total
}

/// Returns a note about network keys that have no effect in the merged mode.
fn ineffective_network_keys(
    network: &Network,
    asked: &Network,
    layers: &[Layer],
) -> Option<String> {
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
        // If there is also an allow list, the network was switched off on purpose, so no note is
        // needed.
        NetworkMode::Off if qualifies_names && asked.allow.is_empty() => {
            "the network is off, so --resolve and --private-host (network.resolve, \
             network.private) have no effect; allow the name with --allow-host"
        }
        _ => return None,
    };
    Some(note.to_owned())
}

fn hosts<'a>(
    merged: &Policy,
    mut operators: impl Iterator<Item = &'a Policy>,
) -> Result<HostRules, Error> {
    let network = &merged.network;
    let denials = HostRules::default().deny(network.deny.iter().cloned());
    if network.mode.unwrap_or_default() == NetworkMode::Off {
        return Ok(denials);
    }
    operators.try_fold(with_grants(denials, merged)?, |rules, operator| {
        match operator.network.mode {
            Some(NetworkMode::Allow) => {
                Ok(rules.ceiling(with_grants(HostRules::default(), operator)?))
            }
            _ => Ok(rules),
        }
    })
}

fn with_grants(rules: HostRules, policy: &Policy) -> Result<HostRules, Error> {
    let network = &policy.network;
    let of_requests = network.requests.iter().map(|rule| rule.hosts());
    let mut implied: Vec<_> =
        policy.secrets.values().flat_map(|it| &it.hosts).chain(of_requests).collect();
    implied.sort();
    implied.dedup();
    let pins = network.resolve.iter().map(|(name, &ip)| Ok((check::pinned_name(name)?, ip)));
    Ok(rules
        .open(network.mode == Some(NetworkMode::Open))
        .allow(network.allow.iter().cloned())
        .allow(implied.into_iter().cloned())
        .private(network.private.iter().cloned())
        .pin(pins.collect::<Result<Vec<_>, Error>>()?))
}
