//! Reads and changes a policy layer by layer, where it matters which layer has said something.

use std::path::Path;

use super::Layer;
use crate::{Effective, Error, Layers, Policy};

/// Returns each layer's name, whether it is the operator's, and its keys. The operator's come first.
pub fn layers(policy: &Effective) -> impl Iterator<Item = (&str, bool, &Policy)> {
    policy.layers.iter().map(|layer| (&*layer.name, layer.operator, &layer.policy))
}

/// Returns the policy with each layer changed.
pub fn map_layers(
    policy: &Effective,
    mut change: impl FnMut(&mut Policy),
) -> Result<Effective, Error> {
    let mut layers = policy.to_layers();
    layers.layers.iter_mut().for_each(|layer| change(&mut layer.policy));
    layers.merge()
}

/// Adds a layer of the operator of the machine that a command has come from. Neither that operator nor
/// this machine's can loosen what the other fixes.
pub fn push_callers_operator(
    layers: &mut Layers,
    name: impl Into<String>,
    policy: Policy,
) -> &mut Layers {
    let place = layers.layers.partition_point(|layer| layer.is_callers);
    let layer = Layer { name: name.into().into(), operator: true, is_callers: true, policy };
    layers.layers.insert(place, layer);
    layers
}

/// Returns the workspace that the operator's policy names, even if another layer has replaced it.
pub fn operator_workspace(policy: &Effective) -> Option<&Path> {
    let operators = policy.layers.iter().filter(|layer| layer.operator);
    operators.rev().find_map(|layer| layer.policy.filesystem.workspace.as_deref())
}

/// Whether only the operator's policy asks for a checkpoint, so that a run with no workspace can do
/// without one.
pub fn checkpoint_is_operators(policy: &Effective) -> bool {
    let asks = |layer: &&Layer| layer.policy.changes.checkpoint == Some(true);
    policy.checkpoint() && policy.layers.iter().filter(asks).all(|layer| layer.operator)
}
