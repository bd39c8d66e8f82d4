//! The `changes/` and `stage/` methods.

use std::io::{self, Write};

use sandbox_kit::Changes;
use sandbox_kit::changes::{self as kit, Restore};
use sandbox_protocol::messages::{
    Change, ChangesCheckpoints, ChangesDiff, ChangesUndo, Checkpoints, Counts, Diff, Done, Remark,
    Request, Restored, StageApply, StageDiscard, StageFork, StageList, Stages,
};
use sandbox_protocol::{Error, ErrorKind, MAX_DATA_BYTES, OsText};

use super::errors::{self, of_kit};
use super::outbox::{Responder, Subject};
use super::{Result, Server, options};

impl Server {
    /// Runs a handler on a worker, with the changes of the session or the workspace that a request names.
    pub(super) fn with_changes<R: Request + Send + 'static>(
        &'static self,
        (session, workspace): (Option<String>, Option<OsText>),
        request: R,
        reply: Responder,
        handler: fn(&Changes, R) -> Result<R::Reply>,
    ) {
        let entry = session.map(|name| self.sessions.get(&name));
        let open = move || match (entry, workspace) {
            (Some(entry), None) => entry?.session()?.changes().map_err(of_kit),
            (None, Some(workspace)) => {
                let path = Some(options::path(&workspace)?).filter(|it| it.is_absolute());
                let path = path.ok_or_else(|| errors::invalid("workspace is not absolute"))?;
                let mut changes = Changes::open(path).map_err(of_kit)?;
                changes.on_notice(|line| self.outbox.notice(&Subject::default(), line));
                Ok(changes)
            }
            _ => Err(errors::invalid("give either session or workspace")),
        };
        self.workers.run(move || reply.send(open().and_then(|it| handler(&it, request))));
    }
}

pub fn checkpoints(changes: &Changes, _: ChangesCheckpoints) -> Result<Checkpoints> {
    Ok(Checkpoints::new(through_json::<Vec<_>>(changes.checkpoints().map_err(of_kit)?)?))
}

pub fn diff(changes: &Changes, request: ChangesDiff) -> Result<Diff> {
    let diff = match (request.since.as_deref(), &request.stage) {
        (since, None) => changes.diff(since).map_err(of_kit)?,
        (None, Some(stage)) => changes.diff_stage(stage).map_err(of_kit)?,
        _ => return Err(errors::invalid("give since or stage, not both")),
    };
    let left_out = diff.omitted().map(|(path, why)| Remark::new(path, why.as_str()));
    let mut reply = Diff::new(
        listed(diff.changes()),
        counts(diff.git()),
        review(diff.review()),
        left_out.collect::<Vec<_>>(),
        diff.conflicts().iter().map(OsText::from).collect::<Vec<_>>(),
    );
    if request.patch == Some(true) {
        let mut patch = Capped(Vec::new());
        diff.write_patch(&mut patch).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Error::new(
                ErrorKind::Limit,
                "the patch is larger than 8 MiB; `sandbox-runner diff` prints one of any size",
            ),
            _ => errors::of_io("make the patch", error),
        })?;
        reply.patch = Some(patch.0.into());
    }
    Ok(reply)
}

pub fn undo(changes: &Changes, request: ChangesUndo) -> Result<Restored> {
    let restore = restore(&request.paths, request.force)?;
    changes.undo(request.to.as_deref(), &restore).map(restored).map_err(of_kit)
}

pub fn stages(changes: &Changes, _: StageList) -> Result<Stages> {
    Ok(Stages::new(through_json::<Vec<_>>(changes.stages().map_err(of_kit)?)?))
}

pub fn apply(changes: &Changes, request: StageApply) -> Result<Restored> {
    let restore = restore(&request.paths, request.force)?;
    changes.apply(&request.stage, &restore).map(restored).map_err(of_kit)
}

pub fn discard(changes: &Changes, request: StageDiscard) -> Result<Done> {
    changes.discard(&request.stage).map(|()| Done::new()).map_err(of_kit)
}

pub fn fork(changes: &Changes, request: StageFork) -> Result<Done> {
    changes.fork(&request.stage, &request.name).map(|()| Done::new()).map_err(of_kit)
}

fn restore(paths: &Option<Vec<OsText>>, force: Option<bool>) -> Result<Restore> {
    // The library takes an empty list for every path, which a client whose filter matched nothing does not mean.
    if paths.as_ref().is_some_and(Vec::is_empty) {
        return Err(errors::invalid("paths is empty; leave it out to change every path"));
    }
    let mut restore = Restore::default();
    restore.paths = paths.iter().flatten().map(options::path).collect::<Result<_>>()?;
    restore.force = force == Some(true);
    Ok(restore)
}

fn restored(it: kit::Restored) -> Restored {
    let (changes, review) = (listed(&it.changes), review(&it.review));
    let mut reply = Restored::new(it.checkpoint, changes, counts(it.git), review, it.notes);
    reply.returned_to = it.returned_to;
    reply
}

fn listed(changes: &[kit::Change]) -> Vec<Change> {
    changes.iter().map(|it| Change::new(&it.path, it.kind.to_string())).collect()
}

fn review(review: &[kit::Review]) -> Vec<Remark> {
    review.iter().map(|it| Remark::new(&it.path, it.reason)).collect()
}

fn counts(it: kit::Counts) -> Counts {
    Counts::new(it.added, it.modified, it.deleted)
}

/// Converts to the protocol's type that has the same JSON.
fn through_json<T: serde::de::DeserializeOwned>(value: impl serde::Serialize) -> Result<T> {
    let converted = serde_json::to_value(value).and_then(serde_json::from_value);
    converted.map_err(|error| Error::new(ErrorKind::Other, error.to_string()))
}

/// Takes as much as a message can carry.
struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_DATA_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
