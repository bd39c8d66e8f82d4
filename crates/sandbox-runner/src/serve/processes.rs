//! The `process/` methods.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use sandbox_kit::internal::{CommandLimits, limits_in_session, limits_of_run, never_suspend};
use sandbox_kit::{Child, Handle, Report, Stdio};
use sandbox_protocol::messages::{
    Done, Exit, ProcessAck, ProcessClose, ProcessResize, ProcessSignal, ProcessStart, ProcessWrite,
    Started, Stream, StreamEnd,
};
use sandbox_protocol::{DEFAULT_WINDOW, documents, framing};

use super::outbox::{Responder, Subject};
use super::output::{self, Window};
use super::workers::{Guard, Queue};
use super::{Result, Server, errors, lock, options, sessions, system};

pub struct Process {
    /// Requests that come before the start wait for it.
    running: OnceLock<Result<Running>>,
    /// Those of standard output and standard error.
    windows: [Window; 2],
    /// Input has a queue of its own, so that a write that blocks holds up no signal.
    input: Queue,
    control: Queue,
}

struct Running {
    handle: Handle,
    /// With the number of bytes written.
    stdin: Mutex<Option<(PipeWriter, u64)>>,
}

/// A command that has started.
struct Spawned {
    child: Child,
    /// Finds its limits, which only the summary of a command that has reached one needs.
    limits: Box<dyn Fn() -> Option<CommandLimits>>,
}

impl Process {
    fn running(&self) -> Result<&Running> {
        self.running.wait().as_ref().map_err(Clone::clone)
    }

    fn window(&self, stream: Stream) -> &Window {
        &self.windows[usize::from(stream == Stream::Stderr)]
    }

    fn kill(&self) -> Result<Done> {
        self.windows.iter().for_each(Window::widen_for_the_last_time);
        self.running().map(|it| it.handle.kill()).map(|()| Done::new())
    }
}

impl Server {
    pub(super) fn start_process(&'static self, request: ProcessStart, reply: Responder) {
        let window = request.window.unwrap_or(DEFAULT_WINDOW);
        let added = check(&request).and_then(|()| {
            let session = request.session.as_ref().map(|it| self.sessions.get(it)).transpose()?;
            let process = Process {
                running: OnceLock::new(),
                windows: [Window::new(window), Window::new(window)],
                input: Queue::default(),
                control: Queue::default(),
            };
            Ok((session, self.processes.insert(&request.process, process)?))
        });
        let (session, process) = match added {
            Ok(added) => added,
            Err(error) => return reply.fail(error),
        };
        let name = request.process.clone();
        let subject = Subject { session: request.session.clone(), process: Some(name.clone()) };
        let subject = Arc::new(Mutex::new(subject));
        let free_name = Guard::new({
            let (name, process, subject) = (name.clone(), process.clone(), subject.clone());
            move || {
                process.running.get_or_init(|| Err(errors::abandoned()));
                // What the command has left in the background may still be denied something.
                lock(&subject).process = None;
                self.processes.free(&name, &process);
            }
        });
        self.workers.run(move || match self.spawn(request, session.as_deref(), subject) {
            Ok(mut spawned) => {
                let (handle, mut started) = (spawned.child.handle(), Started::new());
                started.command_id = handle.command_id();
                let stdin = Mutex::new(spawned.child.stdin.take().map(|pipe| (pipe, 0)));
                drop(process.running.set(Ok(Running { handle, stdin })));
                reply.send(Ok(started));
                self.relay_both(&name, &process, &mut spawned.child);
                let report = spawned.child.wait();
                drop(free_name);
                self.outbox.notify_or_fail(exit(name, &report, spawned.limits));
            }
            Err(error) => {
                drop(process.running.set(Err(error.clone())));
                drop(free_name);
                reply.fail(error);
            }
        });
    }

    fn spawn(
        &'static self,
        request: ProcessStart,
        session: Option<&sessions::Entry>,
        subject: Arc<Mutex<Subject>>,
    ) -> Result<Spawned> {
        let failed = |error| errors::of_io("open the command's streams", error);
        let stdin = match (request.input, request.open_stdin) {
            (Some(input), _) => Stdio::bytes(input.0),
            (None, Some(true)) => Stdio::piped(),
            (None, _) => Stdio::null(),
        };
        let merged = (request.merge_stderr == Some(true)).then(system::pipe).transpose();
        let (merged, output) = merged.map_err(failed)?.unzip();
        let output = output.map_or_else(Stdio::piped, Stdio::from);

        // The two builders have these methods in common, and no trait.
        macro_rules! spawn {
            ($command:ident) => {{
                let same = subject.clone();
                $command.on_denial(move |denial| self.outbox.denial(&lock(&same), denial));
                $command.on_notice(move |line| self.outbox.notice(&lock(&subject), line));
                let child = $command.stdin(stdin).stdout(output.clone()).stderr(output).spawn();
                // The builder lives on, and must not keep a pipe open.
                $command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                child.map_err(errors::not_started)?
            }};
        }
        let mut spawned = match (session, &request.sandbox) {
            (Some(entry), None) => {
                let mut command = options::in_session(entry.session()?, &request.command)?;
                if let Some(size) = request.terminal {
                    command.terminal(size.rows, size.columns);
                }
                if request.no_suspend == Some(true) {
                    never_suspend(&mut command);
                }
                Spawned {
                    child: spawn!(command),
                    limits: Box::new(move || limits_in_session(&command)),
                }
            }
            (None, Some(sandbox)) => {
                let mut command = options::run(sandbox, &request.command)?;
                command.read_files_once();
                Spawned {
                    child: spawn!(command),
                    limits: Box::new(move || limits_of_run(&command)),
                }
            }
            _ => return Err(errors::invalid("give either session or sandbox")),
        };
        spawned.child.stdout = merged.or(spawned.child.stdout.take());
        spawned.child.stdin.iter().try_for_each(system::set_nonblocking).map_err(failed)?;
        Ok(spawned)
    }

    /// Sends both output streams and their ends. Each has a thread, so that neither holds up the other.
    fn relay_both(&'static self, name: &str, process: &Arc<Process>, child: &mut Child) {
        let relay = |stream, pipe: Option<PipeReader>, handle: Handle| {
            let (name, process) = (name.to_owned(), process.clone());
            move || output::relay(&self.outbox, name, stream, process.window(stream), pipe, &handle)
        };
        let errors = relay(Stream::Stderr, child.stderr.take(), child.handle());
        let (sender, errors_relayed) = mpsc::sync_channel(1);
        self.workers.run(move || {
            errors();
            sender.send(()).unwrap_or_default();
        });
        relay(Stream::Stdout, child.stdout.take(), child.handle())();
        if errors_relayed.recv().is_err() {
            self.outbox.notify(&StreamEnd::new(name, Stream::Stderr, 0_u64, true));
        }
    }

    pub(super) fn write_to_process(&'static self, request: ProcessWrite, reply: Responder) {
        self.on_process(
            &request.process,
            reply,
            |it| &it.input,
            move |process| {
                let Running { handle, stdin } = process.running()?;
                let mut stdin = lock(stdin);
                let closed = || errors::invalid("the input is not open; start it with open_stdin");
                let (pipe, written) = stdin.as_mut().ok_or_else(closed)?;
                errors::check_offset(request.offset, *written)?;
                // After a failure the later writes fail as this one did, and not for their offsets.
                *written += request.data.len() as u64;
                let outcome = write_all(pipe, &request.data, handle);
                stdin.take_if(|_| request.end == Some(true));
                outcome
                    .map(|()| Done::new())
                    .map_err(|it| errors::of_io("write to the command", it))
            },
        );
    }

    pub(super) fn acknowledge(&self, request: &ProcessAck) -> Result<Done> {
        self.processes.get(&request.process)?.window(request.stream).acknowledge(request.offset);
        Ok(Done::new())
    }

    pub(super) fn close_output(&self, request: &ProcessClose) -> Result<Done> {
        self.processes.get(&request.process)?.window(request.stream).close();
        Ok(Done::new())
    }

    pub(super) fn signal_process(&'static self, request: &ProcessSignal, reply: Responder) {
        let signal = options::signal(request.signal);
        self.on_process(
            &request.process,
            reply,
            |it| &it.control,
            |process| {
                let Some(signal) = signal? else { return process.kill() };
                let sent = process.running()?.handle.signal(signal);
                sent.map(|()| Done::new()).map_err(|error| errors::of_io("send the signal", error))
            },
        );
    }

    pub(super) fn resize_process(&'static self, request: ProcessResize, reply: Responder) {
        let size = request.terminal;
        self.on_process(
            &request.process,
            reply,
            |it| &it.control,
            move |process| {
                let resized = process.running()?.handle.resize(size.rows, size.columns);
                resized
                    .map(|()| Done::new())
                    .map_err(|error| errors::of_io("resize the terminal", error))
            },
        );
    }

    pub(super) fn kill_processes(&'static self) {
        for process in self.processes.close() {
            self.workers.run(move || drop(process.kill()));
        }
    }

    fn on_process(
        &'static self,
        name: &str,
        reply: Responder,
        queue: fn(&Process) -> &Queue,
        work: impl FnOnce(&Process) -> Result<Done> + Send + 'static,
    ) {
        match self.processes.get(name) {
            Ok(process) => {
                queue(&process.clone()).push(&self.workers, reply, move || work(&process))
            }
            Err(error) => reply.fail(error),
        }
    }
}

fn check(request: &ProcessStart) -> Result<()> {
    Err(errors::invalid(if request.input.is_some() && request.open_stdin == Some(true) {
        "give input or open_stdin, not both"
    } else if request.terminal.is_some() && request.session.is_none() {
        "only a command in a session can have a terminal; start one"
    } else if request.window == Some(0) {
        "window must be at least 1"
    } else {
        return Ok(());
    }))
}

/// Gives up once the command has ended, since what it left in the background may hold the pipe unread.
fn write_all(pipe: &mut PipeWriter, mut bytes: &[u8], command: &Handle) -> io::Result<()> {
    while !bytes.is_empty() {
        match pipe.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if output::has_ended(command) => return Err(system::broken_pipe()),
            Err(_) => system::wait_writable(pipe, output::END_CHECK),
        }
    }
    Ok(())
}

fn exit(
    name: String,
    report: &Report,
    limits: impl Fn() -> Option<CommandLimits>,
) -> Result<Vec<u8>> {
    let summary = crate::summary::lines(report, limits);
    let exit = Exit::new(name, report.exit_status(), documents::Report::of(report)?, summary);
    framing::encode_call(None, &exit)
}
