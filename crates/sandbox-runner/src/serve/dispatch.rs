//! Hands each request to its handler.

use sandbox_protocol::messages::{Call, Done};

#[cfg(unix)]
use super::changes;
use super::outbox::Responder;
use super::{Server, errors, explain, files, sessions};

/// Returns the methods that this build has a handler for.
pub fn methods() -> Vec<String> {
    let has_mirrors = cfg!(all(feature = "remote", any(target_os = "linux", target_os = "macos")));
    let optional = [("changes/", cfg!(unix)), ("stage/", cfg!(unix)), ("mirror/", has_mirrors)];
    let is_built = |method: &&&str| {
        optional.iter().all(|(prefix, is_built)| *is_built || !method.starts_with(prefix))
    };
    Call::METHODS.iter().filter(is_built).map(ToString::to_string).collect()
}

impl Server {
    pub(super) fn dispatch(&'static self, call: Call, reply: Responder) {
        /// Runs a handler on a worker, once the request's session has started.
        macro_rules! in_session {
            ($request:ident, $handler:path) => {
                self.in_session(self.sessions.get(&$request.session), $request, reply, $handler)
            };
        }
        #[cfg(unix)]
        macro_rules! with_changes {
            ($request:ident, $handler:path) => {{
                let place = ($request.session.clone(), $request.workspace.clone());
                self.with_changes(place, $request, reply, $handler)
            }};
        }
        match call {
            Call::Ping(_) => reply.send(Ok(Done::new())),
            Call::Explain(it) => self.workers.run(move || reply.send(explain::explain(&it))),
            Call::ProcessStart(it) => self.start_process(it, reply),
            Call::ProcessWrite(it) => self.write_to_process(it, reply),
            Call::ProcessAck(it) => reply.send(self.acknowledge(&it)),
            Call::ProcessClose(it) => reply.send(self.close_output(&it)),
            Call::ProcessSignal(it) => self.signal_process(&it, reply),
            Call::ProcessResize(it) => self.resize_process(it, reply),
            Call::SessionStart(it) => self.start_session(it, reply),
            Call::SessionConnect(it) => self.connect_session(it, reply),
            Call::SessionList(_) => self.workers.run(move || reply.send(sessions::list())),
            Call::SessionDescribe(it) => in_session!(it, sessions::describe),
            Call::SessionAllow(it) => in_session!(it, sessions::allow),
            Call::SessionDetach(it) => in_session!(it, sessions::detach),
            Call::SessionLog(it) => in_session!(it, sessions::log),
            Call::SessionKill(it) => in_session!(it, sessions::kill),
            Call::SessionCheckpoint(it) => in_session!(it, sessions::checkpoint),
            Call::SessionStop(it) => self.release_session(&it.session, true, reply),
            Call::SessionClose(it) => self.release_session(&it.session, false, reply),
            Call::FsRead(it) => in_session!(it, files::read),
            Call::FsWrite(it) => in_session!(it, files::write),
            Call::FsStat(it) => in_session!(it, files::stat),
            Call::FsList(it) => in_session!(it, files::list),
            Call::FsMkdir(it) => in_session!(it, files::mkdir),
            Call::FsRename(it) => in_session!(it, files::rename),
            Call::FsRemove(it) => in_session!(it, files::remove),
            Call::FileOpen(it) => self.open_file(it, reply),
            Call::FileRead(it) => self.read_file(&it, reply),
            Call::FileWrite(it) => self.write_file(it, reply),
            Call::FileClose(it) => self.close_file(&it, reply),
            #[cfg(unix)]
            Call::ChangesCheckpoints(it) => with_changes!(it, changes::checkpoints),
            #[cfg(unix)]
            Call::ChangesDiff(it) => with_changes!(it, changes::diff),
            #[cfg(unix)]
            Call::ChangesUndo(it) => with_changes!(it, changes::undo),
            #[cfg(unix)]
            Call::StageList(it) => with_changes!(it, changes::stages),
            #[cfg(unix)]
            Call::StageApply(it) => with_changes!(it, changes::apply),
            #[cfg(unix)]
            Call::StageDiscard(it) => with_changes!(it, changes::discard),
            #[cfg(unix)]
            Call::StageFork(it) => with_changes!(it, changes::fork),
            #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
            Call::MirrorOpen(it) => self.open_mirror(it, reply),
            #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
            Call::MirrorChanges(it) => self.send_changes(it, reply),
            #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
            Call::MirrorRead(_) => self.read_mirror(reply),
            #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
            Call::MirrorWrite(it) => self.write_mirror(it, reply),
            _ => reply.fail(errors::unsupported("method")),
        }
    }
}

/// These must get through to a server that is at its limits, since they are how a client relieves it.
pub fn lightens_the_load(call: &Call) -> bool {
    matches!(
        call,
        Call::Ping(_)
            | Call::ProcessAck(_)
            | Call::ProcessClose(_)
            | Call::ProcessSignal(_)
            | Call::SessionStop(_)
            | Call::SessionClose(_)
            | Call::FileClose(_)
    )
}
