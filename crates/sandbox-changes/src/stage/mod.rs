//! Stages: directories that take a run's writes in place of the workspace.
//!
//! A stage begins as the empty upper directory of an overlay, and can be filled up to a whole copy.
//! Either way its *base* says what the workspace held at each path that the stage has, so the stage's
//! changes are the difference between the two.

mod apply;
mod base;
mod copy;
mod overlay;
mod recipient;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandbox_fs::{Dir, Permissions, random_name};
use serde::Serialize;

use crate::checkpoint::{Recorded, seconds, system_time};
use crate::codec::{Reader, Writer};
use crate::diff::Summary;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::store::{STAGES, Store};
use crate::text::shown;
use crate::tree::{Tree, optional};
use crate::{node, write};
pub use apply::{GitConfig, apply_stage_merging};
use base::Base;
pub(crate) use base::git_file;
pub(crate) use recipient::Recipient;

/// The files of a stage. The first holds its time and notes, and a run holds the second's lock.
const INFO: &str = "stage";
const IN_USE: &str = "in-use";
const UPPER: &str = "upper";
const WORK: &str = "work";
const COPY: &str = "copy";

/// A stage that is being made or removed has a name that starts with this.
const UNFINISHED: &str = ".unfinished";

const MAX_NAME: usize = 64;

/// Where a stage keeps its files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// To be mounted over the workspace as an overlay, with the option `userxattr`.
    Overlay {
        /// The overlay's `upperdir`.
        upper: PathBuf,
        /// Its `workdir`.
        work: PathBuf,
    },
    /// A whole copy of the workspace, with an empty file or directory for each hidden path.
    Copy(PathBuf),
}

/// A stage that this process alone may use, until this is dropped.
#[derive(Debug)]
pub struct Stage {
    name: String,
    directory: Dir,
    is_new: bool,
    /// The workspace's git index as the run first saw it. Git replaces that file, and does not rewrite it.
    index: Option<File>,
    _lock: Lock,
}

/// A stage, as [`Store::stages`] lists it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageInfo {
    /// Its name.
    pub name: String,
    /// When it, or the stage that it was forked from, was made. It serializes as seconds since the epoch.
    #[serde(serialize_with = "seconds")]
    pub created: SystemTime,
    /// Whether it is a whole copy, and not an overlay.
    pub is_copy: bool,
    /// Whether a run is using it.
    pub in_use: bool,
}

struct Info {
    created: i64,
    notes: Vec<Vec<u8>>,
}

/// A stage's tree and base, while the store is locked.
struct Opened {
    directory: Dir,
    info: Info,
    is_copy: bool,
    tree: Tree,
    base: Base,
}

impl Stage {
    /// The directory that holds all of it. The caller may keep files of its own there.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Whether claiming it made it.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Where its files are.
    pub fn layout(&self) -> Layout {
        match is_copy(&self.directory) {
            true => Layout::Copy(self.path().join(COPY)),
            false => {
                Layout::Overlay { upper: self.path().join(UPPER), work: self.path().join(WORK) }
            }
        }
    }

    /// Readies an overlay for mounting, also after a mount with the option `volatile`.
    ///
    /// # Errors
    /// It is a copy, or its filesystem cannot hold an overlay's attributes.
    pub fn prepare_overlay(&self) -> Result<()> {
        overlay::prepare(&self.directory).context("make an overlay in", self.path())
    }
}

impl Store {
    /// Takes a stage for a run, and makes it if there is none of that name. A name has at most 64 letters,
    /// digits, dots, dashes and underscores, and does not start with a dot or a dash.
    ///
    /// # Errors
    /// The name is not valid, or another run is using the stage.
    pub fn claim_stage(&mut self, name: &str) -> Result<Stage> {
        let lock = self.lock()?;
        let workspace = self.workspace_tree(&lock)?;
        let is_new = find(&self.directory, name).is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if is_new {
            let root = workspace.node(Path::new(""))?;
            make(
                &self.directory,
                name,
                &Info { created: node::now(), notes: Vec::new() },
                |directory| {
                    let create = |root: &node::Node| {
                        write::create_other(directory, UPPER.as_ref(), root)?;
                        directory.child(UPPER)?.set_mode(root.mode)
                    };
                    root.iter().try_for_each(create).context("write in", directory.path())
                },
            )?;
        }
        let directory = find(&self.directory, name)?;
        let index = workspace.root.child(".git").and_then(|it| it.open_file("index")).ok();
        Ok(Stage { _lock: claim(&directory, name)?, name: name.into(), directory, is_new, index })
    }

    /// Makes the stage a whole copy, with its changes. To one that is a copy already, this adds what was
    /// hidden when it was made, and no longer is.
    ///
    /// # Errors
    /// The workspace cannot be read, or the store cannot be written.
    pub fn fill_stage(&mut self, stage: &Stage) -> Result<()> {
        let lock = self.lock()?;
        let workspace = self.workspace_tree(&lock)?;
        copy::fill(self.open_stage(&stage.name, &workspace, None)?, &workspace, &self.settings)
    }

    /// Records what the workspace holds where the stage has changed, and returns all of the stage's
    /// changes. Call it after each run, so that later changes to the workspace are seen to conflict.
    ///
    /// # Errors
    /// The store cannot be written.
    pub fn record_stage(&mut self, stage: &Stage) -> Result<Recorded> {
        let lock = self.lock()?;
        let workspace = self.workspace_tree(&lock)?;
        let mut changes =
            self.open_stage(&stage.name, &workspace, stage.index.as_ref())?.changes()?;
        changes.retain(|path, _| (self.settings.filter)(path) != crate::Access::Hidden);
        let Summary { changed, git, .. } = Summary::of(&changes);
        Ok(Recorded { changed, git, ..Recorded::default() })
    }

    /// Lists the stages by name.
    ///
    /// # Errors
    /// The store cannot be read.
    pub fn stages(&mut self) -> Result<Vec<StageInfo>> {
        let _lock = self.lock()?;
        let names = optional(self.directory.child(STAGES).and_then(|it| crate::tree::names(&it)));
        let names = names.context("list", self.directory.path())?.unwrap_or_default();
        let describe = |name: &str| {
            let directory = find(&self.directory, name).ok()?;
            Some(StageInfo {
                name: name.into(),
                // A damaged stage is listed, so that it can be discarded.
                created: system_time(Info::read(&directory).map_or(0, |it| it.created)),
                is_copy: is_copy(&directory),
                in_use: Lock::is_held(&directory, IN_USE),
            })
        };
        Ok(names.iter().filter_map(|name| describe(name.to_str()?)).collect())
    }

    /// Copies a stage under a new name. A run may be using it.
    ///
    /// # Errors
    /// There is no such stage, the new name is taken or not valid, or the store cannot be written.
    pub fn fork_stage(&mut self, name: &str, new_name: &str) -> Result<()> {
        let lock = self.lock()?;
        let stage = self.open_stage(name, &self.workspace_tree(&lock)?, None)?;
        make(&self.directory, new_name, &stage.info, |to| copy::fork(&stage, to, &self.settings))
    }

    /// Removes a stage.
    ///
    /// # Errors
    /// There is no such stage, or a run is using it.
    pub fn discard_stage(&mut self, name: &str) -> Result<()> {
        let _lock = self.lock()?;
        let _claim = claim(&find(&self.directory, name)?, name)?;
        unlink(&self.directory, name).map(|()| sweep(&self.directory))
    }

    /// Opens a stage, and brings its base up to date.
    fn open_stage(&self, name: &str, workspace: &Tree, index: Option<&File>) -> Result<Opened> {
        let mut stage = Opened::open(find(&self.directory, name)?)?;
        stage.complete_base(workspace, &self.settings, index).map(|()| stage)
    }
}

/// Keeps a [note](crate::internal::set_note) with the stage, unless the stage has it already.
pub fn add_stage_note(stage: &Stage, note: &[u8]) -> Result<()> {
    let mut info = Info::read(&stage.directory)?;
    if info.notes.iter().any(|it| it == note) {
        return Ok(());
    }
    info.notes.push(note.into());
    info.write(&stage.directory)
}

/// Returns the notes of a stage, and of the one that it was forked from.
pub fn stage_notes(store: &mut Store, name: &str) -> Result<Vec<Vec<u8>>> {
    let _lock = store.lock()?;
    Ok(Info::read(&find(&store.directory, name)?)?.notes)
}

impl Opened {
    fn open(directory: Dir) -> Result<Self> {
        let is_copy = is_copy(&directory);
        let name = if is_copy { COPY } else { UPPER };
        let root = directory.child(name).context("open", &directory.path().join(name))?;
        Ok(Self {
            info: Info::read(&directory)?,
            tree: Tree::open(root, &directory, name)?,
            base: Base::read(&directory, name)?,
            directory,
            is_copy,
        })
    }

    fn tree_name(&self) -> &'static str {
        if self.is_copy { COPY } else { UPPER }
    }
}

impl Info {
    fn read(directory: &Dir) -> Result<Self> {
        let bytes = optional(directory.read(INFO, 256 << 20)).context("read", directory.path())?;
        let decode = |mut reader: Reader<'_>| {
            let created = reader.i64()?;
            Some(Self { created, notes: reader.all(|it| it.bytes().map(Vec::from))? })
        };
        let info = bytes.as_deref().and_then(Reader::of_frame).and_then(decode);
        info.ok_or_else(|| Error::damaged("a stage's record has changed", directory.path()))
    }

    fn write(&self, directory: &Dir) -> Result<()> {
        let mut writer = Writer::default();
        self.notes.iter().fold(writer.i64(self.created), |writer, note| writer.bytes(note));
        let written = directory.replace(INFO, &*writer.framed(), Permissions::Exact(0o600));
        written.context("write in", directory.path())
    }
}

/// The copy's base is written last.
fn is_copy(directory: &Dir) -> bool {
    directory.metadata(base::file_name(COPY)).is_ok()
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    if is_plain && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    let message = format!(
        "\"{}\" is not a stage's name; use up to {MAX_NAME} letters, digits, dots, dashes and \
         underscores, with no dot or dash first",
        if name.is_empty() { String::new() } else { shown(name.as_ref()) }
    );
    Err(Error::new(ErrorKind::InvalidInput, message))
}

fn find(store: &Dir, name: &str) -> Result<Dir> {
    check_name(name)?;
    let found = optional(store.child(STAGES).and_then(|it| it.child(name)));
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no stage \"{name}\""));
    found.context("open", store.path())?.ok_or_else(missing)
}

fn claim(directory: &Dir, name: &str) -> Result<Lock> {
    let lock = Lock::try_take(directory, IN_USE);
    lock.context("lock", directory.path())?.ok_or_else(|| {
        let message =
            format!("a run is using the stage \"{name}\"; wait until that has ended, or fork it");
        Error::new(ErrorKind::InUse, message)
    })
}

/// Makes a stage under another name, and renames it when `fill` has made it whole.
fn make(store: &Dir, name: &str, info: &Info, fill: impl FnOnce(&Dir) -> Result<()>) -> Result<()> {
    match find(store, name) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
        Ok(_) => {
            let message =
                format!("there is a stage \"{name}\" already; discard it, or choose another name");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
    }
    let temporary = random_name(UNFINISHED);
    let create = || {
        let stages = store.create_dirs(STAGES, 0o700)?;
        io::Result::Ok((stages.create_dir(&temporary, 0o700)?, stages))
    };
    let (directory, stages) = create().context("write in", store.path())?;
    (fill(&directory).and_then(|()| info.write(&directory)))
        .and_then(|()| stages.rename(&temporary, &stages, name).context("write in", stages.path()))
        .inspect_err(|_| sweep(store))
}

/// Takes a stage's name away in one step, if it exists. [`sweep`] removes its files.
pub(crate) fn unlink(store: &Dir, name: &str) -> Result<()> {
    let renamed = store.child(STAGES).and_then(|it| it.rename(name, &it, random_name(UNFINISHED)));
    optional(renamed).map(drop).context("write in", store.path())
}

/// Removes what is left of the stages that have no name. What fails is tried again the next time.
pub(crate) fn sweep(store: &Dir) {
    let Ok(stages) = store.child(STAGES) else { return };
    for (name, _) in stages.entries().unwrap_or_default() {
        if name.as_encoded_bytes().starts_with(UNFINISHED.as_bytes()) {
            drop(stages.remove_tree(name));
        }
    }
}
