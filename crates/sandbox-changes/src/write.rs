//! Makes a list of transitions in the workspace. Each file appears whole, by a rename.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Timespec, Timestamps, UTIME_OMIT, Uid};
use sandbox_fs::{Dir, random_name};

use crate::error::{Context, Result};
use crate::git;
use crate::node::{self, Kind, Node, SECOND, is_dir};
use crate::progress::Progress;
use crate::store::History;
use crate::text::shown;
use crate::transition::{Transition, Transitions};
use crate::tree::{self, CHANGE, LIST, optional, split};

/// Gives the files that were modified from `since` on the present time, in the order that they had.
/// A build tool must take them for changed, and must still see which was made from which.
pub(crate) fn freshen_times(steps: &mut Transitions, since: i64) {
    let nodes = steps.values().filter_map(|it| it.new.as_ref());
    let times: BTreeSet<_> = nodes.map(|it| it.stamp.modified).filter(|it| *it >= since).collect();
    let fresh: HashMap<_, _> = times.into_iter().zip(node::now()..).collect();
    for stamp in steps.values_mut().filter_map(|it| it.new.as_mut()).map(|it| &mut it.stamp) {
        stamp.modified = fresh.get(&stamp.modified).copied().unwrap_or(stamp.modified);
    }
}

/// A rename would detach the mount that protects git's config in each sandbox that is running.
pub(crate) fn is_written_in_place(path: &Path, step: &Transition) -> bool {
    let is_plain = |it: &Node| it.is_file() && it.mode & 0o600 == 0o600 && !it.has_hard_links;
    let is_small = |it: &Node| it.stamp.size <= git::MAX_CONFIG_SIZE;
    git::is_config(path) && step.nodes().filter(|it| is_plain(it) && is_small(it)).count() == 2
}

/// New entries get the name `temporary` first. Returns a line about each directory that was set aside.
pub(crate) fn write(
    history: &History<'_>,
    steps: &Transitions,
    temporary: &OsStr,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (path, step) in steps.iter().rev() {
        if step.old.is_some() && (step.new.is_none() || is_dir(&step.old) != is_dir(&step.new)) {
            let removed = optional(remove(history, path, step)).context("remove", path)?;
            notes.extend(removed.flatten());
        }
    }
    let total = steps.values().filter(|it| it.new.is_some()).count() as u64;
    let progress = Progress::new(history.settings.on_progress.as_ref(), "writing", Some(total));
    let mut first_names = HashMap::new();
    for (path, step) in steps {
        let Some(node) = step.new.as_ref().filter(|_| !(is_dir(&step.old) && is_dir(&step.new)))
        else {
            continue;
        };
        let identity = (node.stamp.inode, node.stamp.modified, node.content(), node.mode);
        let first = node.has_hard_links.then(|| *first_names.entry(identity).or_insert(&**path));
        if is_written_in_place(path, step) {
            overwrite(history, path, node)?;
        } else {
            create(history, (path, node), temporary, first.filter(|first| first != path))?;
        }
        progress.advance(node.weight);
    }
    for (path, step) in steps.iter().rev() {
        if let Some(node) = step.new.as_ref().filter(|it| it.is_dir()) {
            history.tree.set_directory_mode(path, node.mode).context("set the mode of", path)?;
        }
    }
    Ok(notes)
}

fn remove(history: &History<'_>, path: &Path, step: &Transition) -> io::Result<Option<String>> {
    let (parent, name) = split(path)?;
    let (parent, _) = history.tree.directory(parent, CHANGE)?;
    if !is_dir(&step.old) {
        return parent.remove_file(name).map(|()| None);
    }
    match parent.remove_dir(name) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
        removed => return removed.map(|()| None),
    }
    if step.new.is_none() {
        return Ok(Some(format!("left {} alone (it is not empty)", shown(path))));
    }
    let aside = random_name("directory.set-aside");
    parent.rename(name, &parent, &aside)?;
    let aside = path.with_file_name(aside);
    Ok(Some(format!("set {} aside as {}, since it is not empty", shown(path), shown(&aside))))
}

fn overwrite(history: &History<'_>, path: &Path, node: &Node) -> Result<()> {
    let bytes = node.content().map_or(Ok(Vec::new()), |id| history.objects.read(id))?;
    let write = || {
        let (parent, name) = split(path)?;
        let file = history.tree.directory(parent, LIST)?.0.open_file_for_update(name)?;
        std::os::unix::fs::FileExt::write_all_at(&file, &bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        io::Result::Ok(rustix::fs::fchmod(&file, tree::to_mode(node.mode & 0o777))?)
    };
    write().context("write", path)
}

/// `first` is a path that has just been written, and that this one was a hard link to.
fn create(
    history: &History<'_>,
    (path, node): (&Path, &Node),
    temporary: &OsStr,
    first: Option<&Path>,
) -> Result<()> {
    let (parent, name) = split(path).context("write", path)?;
    let (parent, _) = history.tree.directory(parent, CHANGE).context("write", path)?;
    if node.is_dir() {
        return create_other(&parent, name, node).map(drop).context("create", path);
    }
    let link = |first: &Path| {
        let (directory, name) = split(first)?;
        let (directory, _) = history.tree.directory(directory, LIST)?;
        io::Result::Ok(rustix::fs::linkat(&directory, name, &parent, temporary, AtFlags::empty())?)
    };
    let is_made = match node.content() {
        Some(_) if first.is_some_and(|first| link(first).is_ok()) => true,
        Some(id) => {
            let file = create_file(&parent, temporary).context("write", path)?;
            history.objects.copy(id, Some((&file, path)))?;
            set_metadata(&file, node).map(|()| true).context("write", path)?
        }
        None => create_other(&parent, temporary, node).context("create", path)?,
    };
    if is_made { parent.rename(temporary, &parent, name).context("write", path) } else { Ok(()) }
}

/// Creates a file that can be read too, since a reflink is hashed.
pub(crate) fn create_file(parent: &Dir, name: &OsStr) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Gives a new file the node's owner, where this user may, and its mode and time.
pub(crate) fn set_metadata(file: &File, node: &Node) -> io::Result<()> {
    let found = rustix::fs::fstat(file)?;
    let has_owner = (found.st_uid, found.st_gid) == node.owner || {
        let (user, group) = ids(node);
        rustix::fs::fchown(file, user, group).is_ok()
    };
    rustix::fs::fchmod(
        file,
        tree::to_mode(if has_owner { node.mode } else { node.mode & 0o1777 }),
    )?;
    let modified = node.stamp.modified;
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec {
            tv_sec: modified.div_euclid(SECOND),
            tv_nsec: modified.rem_euclid(SECOND) as _,
        },
    };
    Ok(rustix::fs::futimens(file, &times)?)
}

fn ids(node: &Node) -> (Option<Uid>, Option<Gid>) {
    let known = |id: u32| Some(id).filter(|id| *id != u32::MAX);
    (known(node.owner.0).map(Uid::from_raw), known(node.owner.1).map(Gid::from_raw))
}

/// Creates anything but a regular file. A directory does not get its mode yet. Returns false for what
/// cannot be created.
pub(crate) fn create_other(parent: &Dir, name: &OsStr, node: &Node) -> io::Result<bool> {
    match &node.kind {
        Kind::Directory(_) => drop(parent.create_dir(name, 0o700)?),
        Kind::Symlink(target) => parent.symlink(target, name)?,
        #[cfg(target_os = "linux")]
        Kind::Fifo => {
            rustix::fs::mkfifoat(parent, name, rustix::fs::Mode::empty())?;
            tree::set_file_mode(parent, name, node.mode & 0o1777)?;
        }
        _ => return Ok(false),
    }
    let (user, group) = ids(node);
    if parent.metadata(name).is_ok_and(|it| (it.uid, it.gid) != node.owner) {
        let _ = rustix::fs::chownat(parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW);
    }
    Ok(true)
}
