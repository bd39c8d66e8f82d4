//! Makes an undo or an apply all or nothing.
//!
//! All that it overwrites is stored and checked first. Then the journal is written, the workspace is
//! changed, and the record is added to the log. A journal whose record is not in the log is rolled back.
//! That is better than finishing it: whoever repeats a killed `undo` must not go back two runs.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::io::Write;

use sandbox_fs::{Dir, Permissions, random_name};

use crate::codec::{Frame, Reader, Writer};
use crate::content::Id;
use crate::diff::Summary;
use crate::error::{Context, Error, Result};
use crate::log::Record;
use crate::node::{Kind, Node, are_same, is_dir};
use crate::plan::{Plan, Restored};
use crate::progress::Progress;
use crate::store::{CHECKPOINTS, History};
use crate::text::list;
use crate::transition::{self, Transition, Transitions};
use crate::tree::{CHANGE, Tree, optional};
use crate::{stage, write};

const JOURNAL: &str = "journal";

struct Journal {
    record: u64,
    steps: Id,
    /// The name that each new entry has before its rename.
    temporary: OsString,
    /// The stage to remove afterwards.
    stage: Option<String>,
}

pub(crate) fn exists(store: &Dir) -> bool {
    store.child(CHECKPOINTS).and_then(|it| it.metadata(JOURNAL)).is_ok()
}

/// Stores these files of `tree`, unless the store has them, and gives each its hash.
pub(crate) fn save<'a>(
    history: &History<'_>,
    tree: &Tree,
    nodes: impl Iterator<Item = (&'a std::path::PathBuf, &'a mut Node)>,
) -> Result<()> {
    let progress = Progress::new(history.settings.on_progress.as_ref(), "saving", None);
    for (path, node) in nodes.filter(|(_, node)| node.is_file()) {
        if node.content().and_then(|id| history.objects.locate(id)).is_none() {
            let (file, found) = tree.file(path).context("read", path)?;
            let (id, size) = history.objects.put_file(&file, found.stamp.size, path)?;
            (node.kind, node.stamp.size) = (Kind::File(Some(id)), size);
            progress.advance(node.weight);
        }
    }
    Ok(())
}

/// Makes the plan's steps, adds `record` for them, and removes the `stage` that they came from.
pub(crate) fn execute(
    history: &mut History<'_>,
    mut record: Record,
    mut plan: Plan,
    stage: Option<&str>,
) -> Result<Restored> {
    let unchanged = |error: Error| error.followed_by("nothing was changed");
    let steps = prepare(history, &mut plan.steps).map_err(unchanged)?;
    let Summary { changes, changed, git, review, .. } = Summary::of(&plan.steps);
    (record.steps, record.changed) = (Some(steps), changed);
    let (id, temporary) = (record.id, random_name(".sandbox"));
    let journal = Journal { record: id, steps, temporary, stage: stage.map(Into::into) };
    journal.write(&history.directory).map_err(unchanged)?;

    let written = write::write(history, &plan.steps, &journal.temporary);
    let notes = match written.and_then(|notes| history.log.append(record).map(|()| notes)) {
        Ok(notes) => [plan.notes(), notes].concat(),
        Err(error) => {
            return Err(match journal.roll_back(history) {
                Ok(true) => unchanged(error),
                Ok(false) => error.followed_by("some paths could not be rolled back"),
                Err(_) => error.followed_by("the next call rolls back what was changed"),
            });
        }
    };
    // The changes are recorded, so a failure here only leaves the clean-up to the next call.
    drop(journal.close(history));
    let written = plan.steps.iter().filter(|(_, it)| it.new.is_some()).map(|(path, _)| path);
    let marks = written.filter(|it| {
        it.ends_with(".git")
            || it.ends_with("HEAD") && !it.parent().is_some_and(crate::git::is_in_git_directory)
    });
    let repositories = marks.filter_map(|it| Some(it.parent()?.into())).collect();
    let checkpoint = id.to_string();
    Ok(Restored { checkpoint, returned_to: None, changes, git, review, repositories, notes })
}

/// Stores what the steps overwrite and the steps themselves, and checks all that they need.
fn prepare(history: &mut History<'_>, steps: &mut Transitions) -> Result<Id> {
    save(
        history,
        &history.tree,
        steps.iter_mut().filter_map(|(path, it)| Some((path, it.old.as_mut()?))),
    )?;
    let id = history.objects.put(&transition::encode(steps))?;
    history.objects.flush()?;
    let mut checked = HashSet::new();
    for (path, node) in steps.iter().flat_map(|(path, it)| it.nodes().map(move |node| (path, node)))
    {
        match node.kind {
            Kind::File(Some(id)) if checked.insert(id) => history.objects.copy(id, None)?,
            Kind::File(None) => {
                let what = format!("it does not hold {}", list([path]));
                return Err(Error::damaged(what, history.directory.path()));
            }
            _ => {}
        }
    }
    history.objects.sync(steps.values().filter_map(|it| it.old.as_ref()?.content()))?;
    history.overlap_running().map(|_| id)
}

/// Deals with the journal of a process that was killed, or could not roll back.
pub(crate) fn recover(history: &mut History<'_>) -> Result<()> {
    let directory = history.directory.path();
    let bytes = history.directory.read(JOURNAL, 1 << 16).context("read", directory)?;
    let journal = match Reader(&bytes).frame() {
        Frame::Whole(reader) => Journal::decode(reader),
        // It was not whole, so nothing had been changed.
        Frame::End => return history.directory.remove_file(JOURNAL).context("write in", directory),
        Frame::Damaged => None,
    };
    let journal = journal.ok_or_else(|| Error::damaged("its journal has changed", directory))?;
    if history.log.records.contains_key(&journal.record) {
        return journal.close(history);
    }
    let failed = |error: Error| {
        error.followed_by("an undo or an apply that was cut short is not rolled back yet")
    };
    journal.roll_back(history).map_err(failed)?;
    history.settings.notice("rolled back an undo or an apply that was cut short");
    Ok(())
}

impl Journal {
    fn write(&self, directory: &Dir) -> Result<()> {
        let mut writer = Writer::default();
        writer.u64(self.record).id(Some(self.steps)).path(&self.temporary);
        writer.bytes(self.stage.as_deref().unwrap_or_default().as_bytes());
        (directory.create_file(JOURNAL, Permissions::Exact(0o600)))
            .and_then(|mut file| file.write_all(&writer.framed()))
            .inspect_err(|_| drop(directory.remove_file(JOURNAL)))
            .context("write in", directory.path())
    }

    fn decode(mut reader: Reader<'_>) -> Option<Self> {
        Some(Self {
            record: reader.u64()?,
            steps: reader.id()??,
            temporary: reader.os_str()?.into(),
            stage: Some(reader.text()?).filter(|it| !it.is_empty()),
        })
    }

    fn close(&self, history: &History<'_>) -> Result<()> {
        let gone =
            self.stage.as_deref().map(|name| stage::unlink(history.store, name)).transpose()?;
        history.directory.remove_file(JOURNAL).context("write in", history.directory.path())?;
        gone.into_iter().for_each(|()| stage::sweep(history.store));
        Ok(())
    }

    /// Returns false if it left a path alone, since that has changed or cannot be read.
    fn roll_back(&self, history: &History<'_>) -> Result<bool> {
        let (steps, tree) =
            (history.objects.decode(self.steps, transition::decode)?, &history.tree);
        for parent in steps.keys().filter_map(|it| it.parent()).collect::<BTreeSet<_>>() {
            if tree.node(&parent.join(&self.temporary))?.is_some() {
                let removed =
                    tree.directory(parent, CHANGE).and_then(|it| it.0.remove_file(&self.temporary));
                optional(removed).context("write in", parent)?;
            }
        }
        let (mut back, mut kept) = (Transitions::new(), BTreeSet::new());
        for (path, step) in steps {
            let mut current = tree.node(&path)?;
            current.iter_mut().for_each(|node| tree.fill_in_hash(&path, node));
            // The mode does not count, since a write may not have been able to set all of it.
            let is_ours = current.is_none()
                || current.as_ref().map(|it| &it.kind) == step.new.as_ref().map(|it| &it.kind)
                || is_dir(&current) && step.nodes().any(Node::is_dir)
                || current.as_ref().is_some_and(Node::is_file)
                    && write::is_written_in_place(&path, &step);
            if are_same(&current, &step.old) || path.ancestors().any(|it| kept.contains(it)) {
            } else if is_ours {
                back.insert(path, Transition { old: current, new: step.old });
            } else {
                kept.insert(path);
            }
        }
        let notes = write::write(history, &back, &self.temporary)?;
        let kept =
            (!kept.is_empty()).then(|| format!("left {} alone (changed since)", list(&kept)));
        notes.iter().chain(&kept).for_each(|line| history.settings.notice(line));
        history.directory.remove_file(JOURNAL).context("write in", history.directory.path())?;
        Ok(kept.is_none())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use super::*;
    use crate::Store;

    /// Replaces a file, lets `change` act on it, and returns what the rollback says and leaves.
    fn roll_back_after(change: fn(&Path) -> std::io::Result<()>) -> (bool, String) {
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [store, workspace] = directories.each_ref().map(|it| it.path().canonicalize().unwrap());
        let file = workspace.join("a");
        fs::write(&file, "old").unwrap();
        let is_whole = Store::open(store, &workspace).unwrap().history(|history| {
            let old = history.tree.node("a".as_ref())?.unwrap();
            let kind = Kind::File(Some(history.objects.put(b"new")?));
            let new = Some(Node { kind, mode: 0o4755, ..old.clone() });
            let mut steps = Transitions::from([("a".into(), Transition { old: Some(old), new })]);
            let (id, temporary) = (prepare(history, &mut steps)?, random_name(".sandbox"));
            let journal = Journal { record: 1, steps: id, temporary, stage: None };
            journal.write(&history.directory)?;
            write::write(history, &steps, &journal.temporary)?;
            assert_eq!(fs::read(&file).unwrap(), b"new");
            change(&file).unwrap();
            journal.roll_back(history)
        });
        (is_whole.unwrap(), fs::read_to_string(file).unwrap())
    }

    #[test]
    fn a_file_that_did_not_get_its_whole_mode_is_rolled_back() {
        let found =
            roll_back_after(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o755)));
        assert_eq!(found, (true, "old".into()));
    }

    #[test]
    fn a_rollback_that_leaves_a_file_alone_says_so() {
        assert_eq!(roll_back_after(|it| fs::write(it, "mine")), (false, "mine".into()));
    }
}
