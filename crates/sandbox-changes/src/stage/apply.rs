//! Shows a stage's changes, and makes them in the workspace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Opened, claim, find};
use crate::checkpoint::CheckpointKind;
use crate::diff::{Diff, Sources};
use crate::error::Result;
use crate::node::{self, Kind, Node};
use crate::plan::{Planner, Restore, Restored, Source, chosen_paths};
use crate::store::{Access, History, Store};
use crate::transition::{Transition, Transitions};
use crate::{git, journal, write};

/// One of git's config files, which a stage has changed and the filter lets be read but not written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GitConfig<'a> {
    /// Its path in the workspace.
    pub path: &'a Path,
    /// What the stage began with.
    pub base: &'a [u8],
    /// What the stage holds.
    pub staged: &'a [u8],
    /// What the workspace holds.
    pub current: &'a [u8],
}

type Merge<'a> = dyn FnMut(GitConfig<'_>) -> Option<Vec<u8>> + 'a;

impl Store {
    /// Returns what applying the stage would change in the workspace as it is now. A run may be using it.
    ///
    /// # Errors
    /// There is no such stage, or it is damaged.
    pub fn diff_stage(&mut self, name: &str) -> Result<Diff> {
        let lock = self.lock()?;
        let workspace = self.workspace_tree(&lock)?;
        let stage = self.open_stage(name, &workspace, None)?;
        let planner =
            Planner { tree: &workspace, source: stage.source(), filter: &self.settings.filter };
        let plan = planner.preview(stage.changes()?)?;
        let sources = Sources { objects: None, trees: [Some(&workspace), Some(&stage.tree)] };
        let mut diff = Diff::new(plan.steps, &sources)?;
        // A config is merged, unless the stage's runs could write it.
        let is_merged =
            |path: &PathBuf| git::is_config(path) && (self.settings.filter)(path) == Access::Read;
        diff.conflicts.extend(plan.conflicts.into_iter().filter(|it| !is_merged(it)));
        Ok(diff)
    }

    /// Makes the stage's changes in the workspace, without setuid and setgid bits. The state that it leaves
    /// becomes a checkpoint. The stage is removed, unless changes outside the chosen paths remain.
    ///
    /// # Errors
    /// A path conflicts, a run is using the stage, or a write fails. The workspace is then as it was.
    pub fn apply_stage(&mut self, name: &str, restore: &Restore) -> Result<Restored> {
        apply_stage_merging(self, name, restore, |_| None)
    }
}

/// Like [`Store::apply_stage`]. `merge` returns the text to write for a [`GitConfig`], or `None` to leave
/// that file alone.
pub fn apply_stage_merging(
    store: &mut Store,
    name: &str,
    restore: &Restore,
    mut merge: impl FnMut(GitConfig<'_>) -> Option<Vec<u8>>,
) -> Result<Restored> {
    let lock = store.lock()?;
    let _claim = claim(&find(&store.directory, name)?, name)?;
    store.with_history(&lock, |history| {
        let mut stage = Opened::open(find(history.store, name)?)?;
        stage.complete_base(&history.tree, history.settings, None)?;
        let mut wanted = stage.changes()?;
        for node in wanted.values_mut().filter_map(|it| it.new.as_mut()) {
            node.mode &= if node.is_dir() { !0o4000 } else { !0o6000 };
        }
        let merged = stage.merge_configs(history, &mut wanted, restore, &mut merge)?;
        let filter = |path: &Path| match merged.contains(path) {
            true => Access::Write,
            false => (history.settings.filter)(path),
        };
        let planner = Planner { tree: &history.tree, source: stage.source(), filter: &filter };
        let mut plan = planner.plan(wanted, restore, "outside the stage too")?;
        let new = plan.steps.iter_mut().filter_map(|(path, it)| Some((path, it.new.as_mut()?)));
        journal::save(history, &stage.tree, new)?;
        // A time from before the stage is one that a command set, or that a moved file kept.
        write::freshen_times(&mut plan.steps, stage.info.created - node::SECOND);

        let mut record = history.log.next(CheckpointKind::Apply, &format!("stage apply {name}"));
        record.note = Some(history.objects.put(&history.settings.note)?);
        if !plan.is_partial {
            drop(stage);
            return journal::execute(history, record, plan, Some(name));
        }
        // Where it has been applied, the stage's further changes start from what it holds now.
        for (path, step) in plan.steps.iter().filter(|(path, _)| !merged.contains(*path)) {
            stage.base.insert(path, step.new.clone());
            stage.base.keep_git_file(&stage.tree, path);
        }
        let restored = journal::execute(history, record, plan, None)?;
        // Without this, such a change would only be taken for a conflict.
        drop(stage.base.write(&stage.directory, stage.tree_name()));
        Ok(restored)
    })
}

impl Opened {
    fn source(&self) -> Source<'_> {
        Source::Stage { tree: &self.tree, git: &self.base.git }
    }

    /// Replaces the transition of each config that `merge` has a text for, and returns their paths.
    fn merge_configs(
        &self,
        history: &mut History<'_>,
        wanted: &mut Transitions,
        restore: &Restore,
        merge: &mut Merge<'_>,
    ) -> Result<BTreeSet<PathBuf>> {
        let chosen = chosen_paths(&restore.paths)?;
        let is_chosen =
            |path: &Path| chosen.is_empty() || chosen.iter().any(|it| path.starts_with(it));
        let mut merged = BTreeSet::new();
        for (path, it) in
            wanted.iter_mut().filter(|(path, _)| git::is_config(path) && is_chosen(path))
        {
            let [staged, current] =
                [&self.tree, &history.tree].map(|it| it.read(path, git::MAX_CONFIG_SIZE));
            if (history.settings.filter)(path) == Access::Read
                && let (Some(base), Some(staged), Some(current)) =
                    (self.base.git.get(path), &staged, &current)
                && let Some(node) = history.tree.node(path)?
                && let Some(text) = merge(GitConfig { path, base, staged, current })
            {
                let with = |bytes: &[u8], modified| {
                    let stamp = node::Stamp { size: bytes.len() as u64, modified, ..node.stamp };
                    let kind = Kind::File(Some(history.objects.put(bytes)?));
                    Ok(Some(Node { kind, stamp, has_reliable_stamp: false, ..node.clone() }))
                };
                *it = Transition {
                    old: with(current, node.stamp.modified)?,
                    new: with(&text, node::now())?,
                };
                merged.insert(path.clone());
            }
        }
        history.objects.flush().map(|()| merged)
    }
}
