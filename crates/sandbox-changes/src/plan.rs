//! Compares the wanted transitions with the workspace as it is: which are still to be made, which
//! conflict, and which must be left. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use crate::content::Id;
use crate::diff::{Change, Counts, Review};
use crate::error::{Error, ErrorKind, Result};
use crate::git;
use crate::node::{Kind, Node, Omission, are_same, beneath, is_dir};
use crate::objects::Objects;
use crate::store::{Access, Filter};
use crate::text::{list, shown};
use crate::transition::{Transition, Transitions};
use crate::tree::Tree;

/// How much an `undo` or an `apply` is to do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Restore {
    /// Overwrites the paths that conflict. What they held is kept in the new checkpoint.
    pub force: bool,
    /// If not empty, only these paths and what is beneath them are changed.
    pub paths: Vec<PathBuf>,
}

/// What an `undo` or an `apply` did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The checkpoint of the state that it left.
    pub checkpoint: String,
    /// For an undo, the checkpoint that it went back to.
    pub returned_to: Option<String>,
    /// What it changed outside `.git`.
    pub changes: Vec<Change>,
    /// What it changed in `.git`.
    pub git: Counts,
    /// The changed files that may be run outside a sandbox.
    pub review: Vec<Review>,
    #[serde(skip)]
    pub(crate) repositories: Vec<PathBuf>,
    /// A line about each kind of thing that it left alone.
    pub notes: Vec<String>,
}

/// Returns the directories in which a `.git` or a `HEAD` was written, so that git may find a repository
/// there.
pub fn written_repositories(restored: &Restored) -> &[PathBuf] {
    &restored.repositories
}

/// Where the wanted contents are.
pub(crate) enum Source<'a> {
    Objects(&'a Objects),
    /// `git` holds the digest of each index that the stage began with.
    Stage {
        tree: &'a Tree,
        git: &'a BTreeMap<PathBuf, Vec<u8>>,
    },
}

pub(crate) struct Planner<'a> {
    pub tree: &'a Tree,
    pub source: Source<'a>,
    pub filter: &'a Filter<'a>,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// From what is there now to what is wanted.
    pub steps: Transitions,
    pub conflicts: BTreeSet<PathBuf>,
    left: BTreeMap<PathBuf, Left>,
    /// Whether some wanted transition lies outside the chosen paths.
    pub is_partial: bool,
}

/// Why a path is left as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Left {
    Omitted(Omission),
    /// It is excluded, and is no longer there.
    Gone,
    Hidden,
    ReadOnly,
    GitObject,
}

impl Planner<'_> {
    /// `since` completes "changed ..." in the message about conflicts.
    pub(crate) fn plan(&self, wanted: Transitions, restore: &Restore, since: &str) -> Result<Plan> {
        let plan = self.make(wanted, &chosen_paths(&restore.paths)?, false)?;
        let gone: BTreeSet<_> =
            plan.left.iter().filter(|it| *it.1 == Left::Gone).map(|it| it.0.clone()).collect();
        if !restore.force && !gone.is_empty() && plan.steps.values().any(|it| it.old.is_some()) {
            let message = format!(
                "{} was moved or removed, and is excluded from the checkpoint; an undo could delete \
                 its only copy, so nothing was done",
                list(&gone)
            );
            return Err(Error::conflict(message, gone.into_iter().collect()));
        }
        if plan.conflicts.is_empty() || restore.force {
            return Ok(plan);
        }
        let message = format!("{} changed {since}, so nothing was done", list(&plan.conflicts));
        Err(Error::conflict(message, plan.conflicts.into_iter().collect()))
    }

    /// Plans as if every path that may be read could be written.
    pub(crate) fn preview(&self, wanted: Transitions) -> Result<Plan> {
        self.make(wanted, &[], true)
    }

    fn make(&self, mut wanted: Transitions, paths: &[PathBuf], is_preview: bool) -> Result<Plan> {
        let is_changed =
            |path: &Path| wanted.contains_key(path) || beneath(&wanted, path).next().is_some();
        if let Some(path) = paths.iter().find(|path| !is_changed(path)) {
            return Err(Error::new(ErrorKind::NotFound, format!("{} has no change", shown(path))));
        }
        let mut plan = Plan::default();
        wanted.retain(|path, it| {
            let leads_to =
                |chosen: &PathBuf| chosen.starts_with(path) && is_dir(&it.new) && !is_dir(&it.old);
            let is_chosen =
                paths.is_empty() || paths.iter().any(|it| path.starts_with(it) || leads_to(it));
            plan.is_partial |= !is_chosen;
            is_chosen
        });
        let removed: BTreeSet<_> =
            wanted.iter().filter(|it| it.1.removes_directory()).map(|it| it.0.clone()).collect();
        // A later tag may need an object, unless the whole repository goes.
        let is_kept =
            |path: &Path| git::object_directory(path).is_some_and(|it| !removed.contains(it));

        for (path, it) in wanted {
            let left_out = it.nodes().find(|node| node.is_left_out()).map(|node| node.kind.clone());
            let left = match left_out {
                _ if (self.filter)(&path) == Access::Hidden => Some(Left::Hidden),
                Some(Kind::Omitted(_)) if is_preview => {
                    plan.steps.insert(path, it);
                    continue;
                }
                Some(Kind::Omitted(Omission::Excluded))
                    if it.old.is_none() && self.tree.node(&path)?.is_none() =>
                {
                    Some(Left::Gone)
                }
                Some(Kind::Omitted(why)) => Some(Left::Omitted(why)),
                Some(_) => Some(Left::Hidden),
                None => (it.new.is_none() && is_kept(&path)).then_some(Left::GitObject),
            };
            match left {
                Some(why) => drop(plan.left.insert(path, why)),
                None => self.add(&mut plan, path, it, is_preview)?,
            }
        }
        self.add_parents(&mut plan, is_preview)?;
        self.add_later_entries(&mut plan, is_preview, &is_kept)?;
        plan.keep_directories_in_use();
        Ok(plan)
    }

    fn may_write(&self, path: &Path, is_preview: bool) -> bool {
        match (self.filter)(path) {
            Access::Hidden => false,
            Access::Read => is_preview,
            Access::Excluded | Access::Write => true,
        }
    }

    fn add(&self, plan: &mut Plan, path: PathBuf, it: Transition, is_preview: bool) -> Result<()> {
        let Transition { old: expected, new: mut wanted } = it;
        let mut current = self.tree.node(&path)?;
        if let Some(current) = current.as_mut().filter(|it| it.is_file()) {
            // Files of different sizes differ, and need not be read.
            let size = current.stamp.size;
            let has_its_size = |it: &Node| it.is_file() && it.stamp.size == size;
            if let Source::Stage { tree, .. } = self.source {
                wanted
                    .iter_mut()
                    .filter(|it| has_its_size(it))
                    .for_each(|it| tree.fill_in_hash(&path, it));
            }
            for known in expected.iter().chain(&wanted).filter(|it| has_its_size(it)) {
                match known.content().filter(|_| known.still_describes(current)) {
                    Some(id) => current.kind = Kind::File(Some(id)),
                    None => self.tree.fill_in_hash(&path, current),
                }
            }
        }
        if are_same(&current, &wanted) {
            return Ok(());
        }
        wanted.take_if(|it| matches!(it.kind, Kind::Special | Kind::Whiteout));
        let is_expected = are_same(&current, &expected);
        if current.is_none() && wanted.is_none()
            // Both sides made this directory, and it keeps the mode that it has.
            || is_dir(&current) && is_dir(&wanted) && expected.is_none()
            || !is_expected && current.is_some() && git::object_directory(&path).is_some()
        {
            return Ok(());
        }
        if !self.may_write(&path, is_preview) {
            plan.left.insert(path, Left::ReadOnly);
            return Ok(());
        }
        if !is_expected {
            let digests =
                git::is_index(&path).then(|| self.index_digests(&path, &expected, &wanted));
            match digests.unwrap_or_default() {
                [Some(before), Some(now), _] if before == now => {}
                [Some(before), _, Some(wanted)] if before == wanted => return Ok(()),
                _ => drop(plan.conflicts.insert(path.clone())),
            }
        }
        plan.steps.insert(path, Transition { old: current, new: wanted });
        Ok(())
    }

    /// Returns what is staged in the expected, the current and the wanted version of a git index.
    fn index_digests(
        &self,
        path: &Path,
        expected: &Option<Node>,
        wanted: &Option<Node>,
    ) -> [Option<Id>; 3] {
        let in_tree = |tree: &Tree| git::index_digest(&tree.read(path, git::MAX_INDEX_SIZE)?);
        let [expected, wanted] = match self.source {
            Source::Objects(objects) => [expected, wanted]
                .map(|node| git::index_digest(&objects.read(node.as_ref()?.content()?).ok()?)),
            Source::Stage { tree, git } => {
                [git.get(path).and_then(|it| it[..].try_into().ok()).map(Id), in_tree(tree)]
            }
        };
        [expected, in_tree(self.tree), wanted]
    }

    /// Makes again each directory that something is to be put in, and that has been removed since.
    fn add_parents(&self, plan: &mut Plan, is_preview: bool) -> Result<()> {
        let wanted =
            plan.steps.iter().filter_map(|(path, it)| Some((path.parent()?, it.new.as_ref()?)));
        let mut pending: BTreeMap<PathBuf, _> =
            wanted.map(|(parent, it)| (parent.into(), it.owner)).collect();
        while let Some((path, owner)) = pending.pop_last() {
            if plan.steps.get(&path).is_some_and(|it| is_dir(&it.new)) {
                continue;
            }
            let current = self.tree.node(&path)?;
            if is_dir(&current) {
                continue;
            }
            if !self.may_write(&path, is_preview) {
                plan.steps.retain(|step, _| !step.starts_with(&path));
                plan.conflicts.retain(|step| !step.starts_with(&path));
                plan.left.insert(path, Left::ReadOnly);
                continue;
            }
            // Git removes the directories of loose objects when it packs them.
            if current.is_some() || git::object_directory(&path).is_none() {
                plan.conflicts.insert(path.clone());
            }
            pending.extend(path.parent().map(|parent| (parent.into(), owner)));
            let directory = Node { mode: 0o755, owner, ..Node::bare(Kind::Directory(None)) };
            plan.steps.insert(path, Transition { old: current, new: Some(directory) });
        }
        Ok(())
    }

    /// Finds what has been put since in a directory that is to be removed. That conflicts.
    fn add_later_entries(
        &self,
        plan: &mut Plan,
        is_preview: bool,
        is_kept: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        let is_removed =
            |path: &Path| plan.steps.get(path).is_some_and(Transition::removes_directory);
        let tops = plan
            .steps
            .keys()
            .filter(|path| is_removed(path) && !path.parent().is_some_and(is_removed));
        for top in tops.cloned().collect::<Vec<_>>() {
            let mut later = BTreeSet::new();
            self.tree.walk(&top, |path, node| {
                let left = match (&node.kind, (self.filter)(path)) {
                    (Kind::Omitted(why), _) => Left::Omitted(*why),
                    _ if plan.left.contains_key(path) => return Ok(false),
                    _ if plan.steps.contains_key(path) => return Ok(true),
                    (_, Access::Hidden) => Left::Hidden,
                    (_, Access::Excluded) => Left::Omitted(Omission::Excluded),
                    _ if !self.may_write(path, is_preview) => Left::ReadOnly,
                    _ if is_kept(path) => Left::GitObject,
                    _ => {
                        if !path.parent().is_some_and(|parent| later.contains(parent)) {
                            plan.conflicts.insert(path.into());
                        }
                        later.extend(node.is_dir().then(|| path.to_owned()));
                        plan.steps.insert(path.into(), Transition { old: Some(node), new: None });
                        return Ok(true);
                    }
                };
                plan.left.insert(path.into(), left);
                Ok(false)
            })?;
        }
        Ok(())
    }
}

impl Plan {
    /// Keeps each directory that holds something which is left. If a file is to take its place, it is
    /// set aside instead, unless that would move a path away from the rule that protects it.
    fn keep_directories_in_use(&mut self) {
        for (path, why) in &self.left {
            let is_movable = matches!(why, Left::Omitted(_));
            for directory in path.ancestors() {
                match self.steps.get(directory).filter(|it| it.removes_directory()) {
                    Some(it) if it.new.is_some() && is_movable => break,
                    Some(_) => drop(self.steps.remove(directory)),
                    None => {}
                }
            }
        }
    }

    /// Says what is left, other than git's objects. Hidden paths are only counted.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        self.left.iter().for_each(|(path, why)| by_reason.entry(*why).or_default().push(path));
        let line = |(why, paths): (Left, Vec<&PathBuf>)| match why {
            Left::Omitted(why) => Some(format!("left {} alone ({why})", list(paths))),
            Left::Gone => Some(format!("cannot bring back {} (excluded)", list(paths))),
            Left::ReadOnly => {
                Some(format!("left {} alone (not writable under the policy)", list(paths)))
            }
            Left::Hidden if paths.len() == 1 => Some("left 1 denied path alone".into()),
            Left::Hidden => Some(format!("left {} denied paths alone", paths.len())),
            Left::GitObject => None,
        };
        by_reason.into_iter().filter_map(line).collect()
    }
}

/// Returns the paths without their `.` components, as transitions spell them.
pub(crate) fn chosen_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let check = |path: &PathBuf| {
        let names = path.components().filter(|it| *it != Component::CurDir);
        if names.clone().all(|it| matches!(it, Component::Normal(_))) {
            return Ok(names.collect());
        }
        let message =
            format!("{} is not a path in the workspace; name one from its top", shown(path));
        Err(Error::new(ErrorKind::InvalidInput, message))
    };
    paths.iter().map(check).collect()
}
