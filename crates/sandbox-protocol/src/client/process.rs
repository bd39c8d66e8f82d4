//! A client's view of one command.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::{Client, lock};
use crate::messages::{
    Event, Exit, ProcessAck, ProcessClose, ProcessResize, ProcessSignal, ProcessWrite, Request,
    Signal, Stream, TerminalSize,
};
use crate::{Error, ErrorKind, MAX_MESSAGE_BYTES, WINDOW_AFTER_KILL};

const INPUT_CHUNK: usize = 1 << 20;

/// A command that has started. One thread can read its events while others write or signal. Dropping it
/// kills the command.
#[derive(Debug)]
pub struct Process {
    client: Client,
    name: String,
    inbox: Arc<Inbox>,
    command_id: Option<u64>,
    written: Mutex<u64>,
}

/// The output and the exit of a command.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// What had not been read of its standard output.
    pub stdout: Vec<u8>,
    /// What had not been read of its standard error.
    pub stderr: Vec<u8>,
    /// How it ended.
    pub exit: Exit,
}

/// The events that have arrived and not been read.
#[derive(Debug)]
pub(super) struct Inbox {
    window: u64,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each event, and what it adds to `notice_bytes`.
    events: VecDeque<(Event, usize)>,
    /// The length of the denials and notices among them, which no window bounds.
    notice_bytes: usize,
    streams: [Progress; 2],
    is_killed: bool,
    /// What follows the last event: the exit, or why none will come.
    ending: Option<Result<Exit, Error>>,
}

#[derive(Debug, Default)]
struct Progress {
    received: u64,
    acknowledged: u64,
    has_ended: bool,
    /// Whether this client has asked the server to stop reading the stream.
    is_closed: bool,
}

impl Process {
    pub(super) fn new(
        client: Client,
        name: &str,
        inbox: Arc<Inbox>,
        command_id: Option<u64>,
    ) -> Self {
        Self { client, name: name.into(), inbox, command_id, written: Mutex::new(0) }
    }

    /// Returns the exit, or why none will come, if that is known. Events may still be unread.
    pub fn try_wait(&self) -> Option<Result<Exit, Error>> {
        lock(&self.inbox.queue).ending.clone()
    }

    /// Returns the command's id, if it runs in a session.
    pub fn command_id(&self) -> Option<u64> {
        self.command_id
    }

    /// Waits for the next event, and acknowledges it if it is output. The last is [`Event::Exit`], which
    /// later calls return again. Unread denials and notices past 16 MiB are dropped.
    ///
    /// # Errors
    /// The connection was lost before the exit.
    pub fn next_event(&self) -> Result<Event, Error> {
        let is_empty = |queue: &mut Queue| queue.events.is_empty() && queue.ending.is_none();
        let waited = self.inbox.changed.wait_while(lock(&self.inbox.queue), is_empty);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        let Some((event, length)) = queue.events.pop_front() else {
            let ending = queue.ending.clone();
            drop(queue);
            return ending.ok_or_else(|| self.client.router.why_ended())?.map(Event::Exit);
        };
        queue.notice_bytes -= length;
        if let Event::Output(output) = &event {
            let progress = &mut queue.streams[output.stream as usize];
            let consumed = output.offset + output.data.len() as u64;
            if !progress.has_ended && consumed - progress.acknowledged >= self.inbox.window / 2 {
                progress.acknowledged = consumed;
                drop(queue);
                // A lost connection shows once the events have been read.
                drop(
                    self.client.write(None, &ProcessAck::new(&self.name, output.stream, consumed)),
                );
            }
        }
        Ok(event)
    }

    /// Collects the rest of the output in memory, and waits for the exit.
    ///
    /// # Errors
    /// The connection was lost before the exit, or the server has cut off a stream that this client had not
    /// [closed](Self::close_output).
    pub fn wait_with_output(&self) -> Result<Output, Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let is_closed = |stream| lock(&self.inbox.queue).streams[stream as usize].is_closed;
        loop {
            match self.next_event()? {
                Event::Output(it) if it.stream == Stream::Stdout => stdout.extend(it.data.0),
                Event::Output(it) => stderr.extend(it.data.0),
                Event::StreamEnd(it) if it.aborted && !is_closed(it.stream) => {
                    return Err(Error::new(ErrorKind::Io, "the output was cut off before its end"));
                }
                Event::Exit(exit) => return Ok(Output { stdout, stderr, exit }),
                _ => {}
            }
        }
    }

    /// Writes to the command's standard input, and blocks while that is full.
    ///
    /// # Errors
    /// The input is not open, or the command has stopped reading it.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        let mut written = lock(&self.written);
        bytes.chunks(INPUT_CHUNK).try_for_each(|chunk| {
            self.client.call(&ProcessWrite::new(&self.name, *written, chunk))?;
            *written += chunk.len() as u64;
            Ok(())
        })
    }

    /// Closes the command's standard input.
    ///
    /// # Errors
    /// It is not open. It is not an error if the command has ended.
    pub fn close_stdin(&self) -> Result<(), Error> {
        self.control(&ProcessWrite::new(&self.name, *lock(&self.written), Vec::new()).end(true))
    }

    /// Sends a signal.
    ///
    /// # Errors
    /// The backend cannot send it. It is not an error if the command has ended.
    pub fn signal(&self, signal: Signal) -> Result<(), Error> {
        lock(&self.inbox.queue).is_killed |= signal == Signal::Kill;
        self.control(&ProcessSignal::new(&self.name, signal))
    }

    /// Sends a signal without waiting for the server. A lost connection shows in the events.
    pub fn signal_without_waiting(&self, signal: Signal) {
        lock(&self.inbox.queue).is_killed |= signal == Signal::Kill;
        self.notify(&ProcessSignal::new(&self.name, signal));
    }

    /// Stops reading a stream, so that the command's writes to it fail. This does not wait for the server.
    pub fn close_output(&self, stream: Stream) {
        lock(&self.inbox.queue).streams[stream as usize].is_closed = true;
        self.notify(&ProcessClose::new(&self.name, stream));
    }

    /// Sets the size of the command's terminal.
    ///
    /// # Errors
    /// It has none. It is not an error if the command has ended.
    pub fn resize(&self, rows: u16, columns: u16) -> Result<(), Error> {
        self.control(&ProcessResize::new(&self.name, TerminalSize::new(rows, columns)))
    }

    fn notify(&self, request: &impl Request) {
        if lock(&self.inbox.queue).ending.is_none() {
            drop(self.client.write(None, request));
        }
    }

    fn control(&self, request: &impl Request) -> Result<(), Error> {
        // By now the name may be another process's.
        if matches!(lock(&self.inbox.queue).ending, Some(Ok(_))) {
            return Ok(());
        }
        match self.client.call(request) {
            Err(error) if error.kind() != ErrorKind::UnknownName => Err(error),
            _ => Ok(()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal_without_waiting(Signal::Kill);
    }
}

impl Inbox {
    pub(super) fn new(window: u64) -> Self {
        Self { window, queue: Mutex::default(), changed: Condvar::new() }
    }

    /// `length` is that of the event's JSON. The error says how the event breaks the protocol.
    pub(super) fn push(&self, event: Event, length: usize) -> Result<(), &'static str> {
        let queue = &mut *lock(&self.queue);
        let window = self.window.saturating_add(u64::from(queue.is_killed) * WINDOW_AFTER_KILL);
        match event {
            Event::Output(ref output) => {
                let progress = &mut queue.streams[output.stream as usize];
                let is_next = !progress.has_ended && output.offset == progress.received;
                progress.received += output.data.len() as u64;
                if !is_next || output.data.is_empty() {
                    return Err("output is missing or out of order");
                } else if progress.received - progress.acknowledged > window {
                    return Err("output ran past its window");
                }
                queue.events.push_back((event, 0));
            }
            Event::StreamEnd(ref end) => {
                let progress = &mut queue.streams[end.stream as usize];
                if std::mem::replace(&mut progress.has_ended, true) || end.size != progress.received
                {
                    return Err("the end of a stream does not match its output");
                }
                queue.events.push_back((event, 0));
            }
            Event::Exit(_) if queue.streams.iter().any(|it| !it.has_ended) => {
                return Err("an exit came before the end of a stream");
            }
            Event::Exit(exit) => queue.ending = Some(Ok(exit)),
            _ if queue.notice_bytes + length > MAX_MESSAGE_BYTES => {}
            _ => {
                queue.notice_bytes += length;
                queue.events.push_back((event, length));
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    pub(super) fn fail(&self, error: Error) {
        lock(&self.queue).ending.get_or_insert(Err(error));
        self.changed.notify_all();
    }
}
