//! The `serve` command: JSON-RPC on standard input and output, as `docs/protocol.md` describes it.
//!
//! One thread reads the requests. It looks names up, so that those follow the order of the messages, and
//! leaves all that can block to the workers.

#[cfg(unix)]
mod changes;
mod dispatch;
mod errors;
mod explain;
mod files;
mod heartbeat;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
mod mirror;
mod names;
mod options;
mod outbox;
mod output;
mod processes;
mod sessions;
mod system;
mod workers;

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use sandbox_kit::policy::printable;
use sandbox_protocol::framing::{Frame, Reader};
use sandbox_protocol::messages::{Call, Initialize, Initialized};
use sandbox_protocol::{Error, ErrorKind, VERSION};

use names::Names;
use outbox::Outbox;
use workers::Workers;

/// How long the clean-up may take. What is left then ends with this process.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_SILENCE: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, Error>;

struct Server {
    outbox: Outbox,
    workers: Workers,
    sessions: Names<sessions::Entry>,
    processes: Names<processes::Process>,
    files: Names<files::OpenFile>,
    #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
    mirror: mirror::Slot,
    parent: system::Parent,
    /// Whether the client has sent anything since the heartbeat thread last checked.
    has_heard: AtomicBool,
}

pub fn serve() -> std::result::Result<i32, sandbox_kit::Error> {
    let failed = |cause: io::Error| {
        sandbox_kit::Error::new(sandbox_kit::ErrorKind::Setup, format!("cannot serve: {cause}"))
    };
    let (input, output) = system::take_standard_streams().map_err(failed)?;
    #[cfg(unix)]
    system::name_process();
    let (hang_up, hung_up) = mpsc::channel();
    let server: &Server = Box::leak(Box::new(Server {
        outbox: Outbox::new(output, hang_up),
        workers: Workers::default(),
        sessions: Names::new("session"),
        processes: Names::new("process"),
        files: Names::new("file"),
        #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
        mirror: mirror::Slot::default(),
        parent: system::Parent::current(),
        has_heard: AtomicBool::new(false),
    }));
    let read = move || server.outbox.hang_up(server.read_requests(input));
    std::thread::Builder::new().name("serve-read".into()).spawn(read).map_err(failed)?;
    let ending = hung_up.recv().unwrap_or(Ok(()));

    server.kill_processes();
    server.close_sessions();
    let files = server.files.close();
    server.workers.run(move || drop(files));
    // No other connection may have the copy while these processes live.
    #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
    let _mirror = server.release_mirror();
    server.workers.wait_until_idle(SHUTDOWN_TIMEOUT);
    ending.map(|()| 0).map_err(failed)
}

impl Server {
    fn read_requests(&'static self, input: File) -> io::Result<()> {
        let input = heartbeat::Input(input, &self.has_heard);
        let (mut reader, mut is_initialized) = (Reader::new(input), false);
        let misplaced = |why| Error::new(ErrorKind::InvalidRequest, why);
        while let Some(frame) = reader.read()? {
            let (id, method, params) = match frame {
                Frame::Call { id, method, params } => (id, method, params),
                Frame::Invalid { id, error } => {
                    self.outbox.refuse(id, error);
                    continue;
                }
                _ => {
                    self.outbox.refuse(None, misplaced("the server has asked nothing"));
                    continue;
                }
            };
            let reply = self.outbox.responder(id, params.len());
            match (Call::parse(&method, params), is_initialized) {
                (None, _) => reply.fail(unknown_method(&method)),
                (Some(Err(error)), _) => reply.fail(error),
                (Some(Ok(Call::Initialize(request))), false) => {
                    let outcome = self.initialize(&request);
                    is_initialized = outcome.is_ok();
                    reply.send(outcome);
                }
                (Some(Ok(Call::Initialize(_))), true) => {
                    reply.fail(misplaced("initialize has already been called"));
                }
                (Some(Ok(_)), false) => reply.fail(misplaced("call initialize first")),
                (Some(Ok(call)), true) => match self.outbox.check_load() {
                    Err(error) if !dispatch::lightens_the_load(&call) => reply.fail(error),
                    _ => self.dispatch(call, reply),
                },
            }
        }
        Ok(())
    }

    fn initialize(&'static self, request: &Initialize) -> Result<Initialized> {
        let release = env!("CARGO_PKG_VERSION");
        if !request.versions.contains(&VERSION) {
            let message = format!(
                "sandbox-runner {release} speaks only version {VERSION} of the protocol; update it, or \
                 the client"
            );
            return Err(Error::new(ErrorKind::UnsupportedVersion, message));
        }
        if request.exit_with_parent == Some(true) {
            self.parent.on_death(|| self.outbox.hang_up(Ok(()))).map_err(|cause| {
                Error::new(ErrorKind::Setup, format!("cannot watch the parent process: {cause}"))
            })?;
        }
        if let Some(timeout) = request.silence_timeout_ms.map(Duration::from_millis) {
            if timeout < SHORTEST_SILENCE {
                return Err(errors::invalid("silence_timeout_ms must be at least 100"));
            }
            self.start_heartbeats(timeout).map_err(|it| errors::of_io("start a thread", it))?;
        }
        Ok(Initialized::new(VERSION, release, dispatch::methods()))
    }
}

fn unknown_method(method: &str) -> Error {
    let method = printable(method.chars().take(80).collect::<String>());
    let message = format!("there is no method {method}; the result of initialize lists them");
    Error::new(ErrorKind::UnknownMethod, message)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
