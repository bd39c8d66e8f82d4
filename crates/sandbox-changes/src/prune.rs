//! Removes old checkpoints, and the objects that only they need.

use std::collections::HashSet;

use crate::checkpoint::CheckpointKind;
use crate::content::Id;
use crate::error::{Context, Result};
use crate::log::Record;
use crate::node::{self, Node};
use crate::objects::Objects;
use crate::store::{DEFAULT_MAX_SIZE, History};
use crate::{snapshot, transition};

const MAX_CHECKPOINTS: usize = 1000;

/// How much the older checkpoints may take.
fn allowance(history: &History<'_>) -> u64 {
    history.settings.max_size.unwrap_or(DEFAULT_MAX_SIZE)
}

fn age_in_percent(history: &History<'_>, record: &Record) -> u128 {
    let age = u128::try_from(node::now().saturating_sub(record.time)).unwrap_or(0);
    age * 100 / history.settings.max_age.as_nanos().max(1)
}

/// Pruning rewrites the pack, so it waits until a limit is well exceeded, and then leaves room.
pub(crate) fn is_due(history: &History<'_>) -> bool {
    let History { log, objects, .. } = history;
    let latest =
        log.latest.and_then(|it| snapshot::root(objects, it).ok()).map_or(0, |it| it.weight);
    log.records.len() > MAX_CHECKPOINTS + MAX_CHECKPOINTS / 5
        || log.records.values().next().is_some_and(|it| age_in_percent(history, it) > 110)
        || objects.weight > objects.pruned_weight.max(latest).saturating_add(allowance(history))
}

pub(crate) fn prune(mut history: History<'_>) -> Result<()> {
    let mut needed = Needed {
        objects: &history.objects,
        ids: HashSet::new(),
        listed: HashSet::new(),
        weight: 0,
    };
    let (mut kept, mut limit) = (HashSet::new(), None);
    for (index, record) in history.log.records.values().rev().enumerate() {
        let is_recent = index < MAX_CHECKPOINTS && age_in_percent(&history, record) <= 100;
        // The state that an undo left may exist nowhere else.
        let has_room =
            limit.is_none_or(|limit| needed.weight <= limit) || record.kind == CheckpointKind::Undo;
        if index == 0 || is_recent && has_room || history.is_running(record) {
            needed.add_record(record);
            kept.insert(record.id);
            limit = limit.or(Some(needed.weight.saturating_add(allowance(&history) / 2)));
        }
    }
    let ids = needed.ids;
    history.log.records.retain(|id, _| kept.contains(id));
    let History { log, objects, directory, .. } = history;
    log.rewrite().and_then(|()| objects.retain(&ids)).context("write in", directory.path())
}

/// The objects that the kept checkpoints need. What a damaged one refers to cannot be known, nor used.
struct Needed<'a> {
    objects: &'a Objects,
    ids: HashSet<Id>,
    /// The listings that have been read. A file may have the same bytes as one.
    listed: HashSet<Id>,
    weight: u64,
}

impl Needed<'_> {
    fn add(&mut self, id: Id) {
        let location = self.objects.locate(id).filter(|_| self.ids.insert(id));
        self.weight = self.weight.saturating_add(location.map_or(0, |it| it.weight));
    }

    fn add_record(&mut self, record: &Record) {
        let mut pending: Vec<Node> = Vec::new();
        for id in record.before.into_iter().chain(record.after) {
            self.add(id);
            pending.extend(snapshot::root(self.objects, id));
        }
        while let Some(node) = pending.pop() {
            node.content().into_iter().for_each(|id| self.add(id));
            if let Some(id) = node.listing().filter(|id| self.listed.insert(*id)) {
                self.add(id);
                let entries = snapshot::listing(self.objects, Some(&node)).unwrap_or_default();
                pending.extend(entries.into_iter().map(|(_, node)| node));
            }
        }
        let steps = record.steps.and_then(|id| self.objects.decode(id, transition::decode).ok());
        let files = steps.iter().flatten().flat_map(|(_, it)| it.nodes()).filter_map(Node::content);
        files.chain(record.note).chain(record.steps).for_each(|id| self.add(id));
    }
}
