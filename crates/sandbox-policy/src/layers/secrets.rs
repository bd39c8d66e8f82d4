//! Turns the merged `[secrets]` tables into rules, and keeps their sources from the command.

use std::ffi::{OsStr, OsString};

use super::overlay::removes;
use crate::host::AddressClass;
use crate::{Error, Host, Network, NetworkMode, Policy, SecretRule, SecretSource, check};

const MAX_SECRETS: usize = 64;

/// A layer's secret turns on a network that is off. Unlike an allow list it narrows none, so the
/// operator's secrets set no ceiling on hosts.
pub(super) fn turn_network_on(merged: &mut Policy, layer: &Policy) {
    if !layer.secrets.is_empty() && layer.network.mode.is_none() {
        merged.network.mode = merged.network.mode.max(Some(NetworkMode::Allow));
    }
}

/// `merged` must already be held to the operator's policy.
pub(super) fn rules(merged: &Policy, operator: &Policy) -> Result<Vec<SecretRule>, Error> {
    if merged.secrets.len() > MAX_SECRETS {
        return Err(Error::new(format!("a policy has at most {MAX_SECRETS} secrets")));
    }
    let rule = |(name, secret): (&String, _)| {
        let is_operators = operator.secrets.contains_key(name);
        let pins = loopback_pins(if is_operators { &operator.network } else { &merged.network });
        SecretRule::new(name, secret, is_operators, pins)
    };
    let rules: Vec<_> = merged.secrets.iter().map(rule).collect();
    for rule in &rules {
        let about = |problem| Error::new(problem).about(&format!("secrets.{}", rule.name()));
        problem(rule, &rules, merged, operator).map(about).map_or(Ok(()), Err)?;
    }
    Ok(rules)
}

fn problem(
    rule: &SecretRule,
    all: &[SecretRule],
    merged: &Policy,
    operator: &Policy,
) -> Option<String> {
    if rule.hosts().is_empty() {
        return Some("it has no hosts; name those that need the value".into());
    }
    if let Some(port) = merged.network.publish.iter().find(|port| rule.reaches_loopback(**port)) {
        return Some(format!(
            "port {port} is published, so the value would go to the command; publish another"
        ));
    }
    let is_reserved = |name: &&str| {
        removes(&operator.env, OsStr::new(name))
            || all.iter().filter(|it| it.is_operators()).flat_map(variables).any(|it| it == *name)
    };
    let name = variables(rule).filter(|_| !rule.is_operators()).find(is_reserved)?;
    Some(format!("the operator's policy withholds the variable {name}; use another"))
}

/// The variable that holds the placeholder, and the one that holds the value.
fn variables(rule: &SecretRule) -> impl Iterator<Item = &str> {
    let source = match rule.source() {
        SecretSource::Variable(name) if name != rule.name() => Some(&**name),
        _ => None,
    };
    source.into_iter().chain([rule.name()])
}

/// Removes the secrets' variables, whatever passes or sets them.
pub(super) fn withhold_variables(
    merged: &mut Policy,
    rules: &[SecretRule],
    notes: &mut Vec<String>,
) {
    for name in rules.iter().flat_map(variables) {
        if merged.env.set.remove(OsStr::new(name)).is_some() {
            notes.push(format!("{name} belongs to a secret, so env.set does not set it"));
        }
        merged.env.remove.push(OsString::from(name));
    }
}

fn loopback_pins(network: &Network) -> Vec<Host> {
    let pins = network.resolve.iter();
    let pins = pins.filter(|(_, address)| AddressClass::of(**address) == AddressClass::Loopback);
    pins.filter_map(|(name, _)| check::pinned_name(name).ok()).collect()
}
