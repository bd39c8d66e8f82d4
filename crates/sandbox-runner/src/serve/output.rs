//! Sends one output stream of a command, no faster than the client takes it.

use std::io::{self, PipeReader, Read};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use sandbox_kit::Handle;
use sandbox_protocol::WINDOW_AFTER_KILL;
use sandbox_protocol::messages::{Output, Stream, StreamEnd};

use super::outbox::Outbox;
use super::{lock, system};

const CHUNK: usize = 64 << 10;
/// How often to check whether the command of a quiet pipe has ended. If it has passed the pipe to a process
/// outside its tree, the end of file never comes.
pub const END_CHECK: Duration = Duration::from_secs(1);
/// More than a pipe holds. What comes after this much was not written by a command that has ended.
const MAX_AFTER_END: usize = 4 << 20;

/// How much of a stream may be sent.
pub struct Window {
    state: Mutex<State>,
    moved: Condvar,
}

#[derive(Default)]
struct State {
    size: u64,
    sent: u64,
    acknowledged: u64,
    /// Whether the stream is aborted at the edge of the window, instead of waiting there.
    is_final: bool,
    is_closed: bool,
}

impl State {
    fn room(&self) -> u64 {
        if self.is_closed { 0 } else { self.size - (self.sent - self.acknowledged) }
    }
}

impl Window {
    pub fn new(size: u64) -> Self {
        Self { state: Mutex::new(State { size, ..State::default() }), moved: Condvar::new() }
    }

    pub fn acknowledge(&self, offset: u64) {
        self.change(|it| it.acknowledged = offset.clamp(it.acknowledged, it.sent));
    }

    pub fn close(&self) {
        self.change(|it| it.is_closed = true);
    }

    /// Makes room for what a killed command has left in its pipes.
    pub fn widen_for_the_last_time(&self) {
        self.change(|it| {
            if !std::mem::replace(&mut it.is_final, true) {
                it.size = it.size.saturating_add(WINDOW_AFTER_KILL);
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.moved.notify_all();
    }

    /// Waits for room, and takes up to `wanted` bytes of it. Zero means that there will be no more.
    fn reserve(&self, wanted: usize) -> usize {
        let is_full = |it: &mut State| it.room() == 0 && !it.is_final && !it.is_closed;
        let waited = self.moved.wait_while(lock(&self.state), is_full);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let granted = state.room().min(wanted as u64);
        state.sent += granted;
        granted as usize
    }
}

pub fn has_ended(command: &Handle) -> bool {
    command.wait_timeout(Duration::ZERO).is_some()
}

/// Sends all that `pipe` yields, and then the end of the stream.
pub fn relay(
    outbox: &Outbox,
    process: String,
    stream: Stream,
    window: &Window,
    pipe: Option<PipeReader>,
    command: &Handle,
) {
    let mut offset = 0;
    let send = |mut bytes: &[u8]| {
        while !bytes.is_empty() {
            let granted;
            (granted, bytes) = bytes.split_at(window.reserve(bytes.len()));
            if granted.is_empty() {
                return false;
            }
            outbox.notify(&Output::new(&process, stream, offset, granted));
            offset += granted.len() as u64;
        }
        true
    };
    let is_whole = pipe.is_none_or(|pipe| drain(pipe, command, send));
    outbox.notify(&StreamEnd::new(process, stream, offset, !is_whole));
}

/// Returns whether `send` has accepted all that the command wrote.
fn drain(mut pipe: PipeReader, command: &Handle, mut send: impl FnMut(&[u8]) -> bool) -> bool {
    let (mut buffer, mut is_over, mut after_end) = ([0; CHUNK], false, 0);
    while after_end <= MAX_AFTER_END {
        is_over = is_over || has_ended(command);
        if !system::wait_readable(&pipe, if is_over { Duration::ZERO } else { END_CHECK }) {
            if is_over {
                return true;
            }
            continue;
        }
        match pipe.read(&mut buffer) {
            Ok(0) => return true,
            Ok(read) if send(&buffer[..read]) => after_end += if is_over { read } else { 0 },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return false,
        }
    }
    false
}
