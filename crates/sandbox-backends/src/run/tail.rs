//! Holds back the last of a command's output under `on_max_output = "keep-tail"`, and writes it when
//! the command has ended.

use std::fs::File;
use std::io;

use super::capture::Capture;
use crate::sys::descriptor::write_all;

/// The most that is held in memory.
const MAX_SIZE: u64 = 1 << 20;

pub(super) struct Tail {
    held: Capture,
    /// Where standard output and standard error go.
    sinks: [Option<File>; 2],
    /// The first of those that is relayed from the command's PTY.
    terminal: Option<usize>,
}

impl Tail {
    /// Returns how much of the cap is reserved for the tail.
    pub fn size(cap: u64) -> u64 {
        (cap / 2).min(MAX_SIZE)
    }

    pub fn new(cap: u64) -> Self {
        Self {
            held: Capture::of_tails(Self::size(cap) as usize),
            sinks: [None, None],
            terminal: None,
        }
    }

    pub fn add_sink(&mut self, stream: usize, sink: File, is_terminal: bool) {
        self.sinks[stream] = Some(sink);
        self.terminal = self.terminal.or(is_terminal.then_some(stream));
    }

    /// Holds bytes of a stream or, for `None`, of the PTY.
    pub fn push(&mut self, stream: Option<usize>, bytes: &[u8]) {
        stream.or(self.terminal).into_iter().for_each(|stream| self.held.push(stream, bytes));
    }

    pub fn write(mut self) -> io::Result<()> {
        let streams = self.sinks.iter().zip(self.held.take());
        // One stream's reader may be gone, which must not cost the other its tail.
        let results =
            streams.map(|(sink, held)| sink.iter().try_for_each(|it| write_all(it, &held)));
        results.fold(Ok(()), Result::and)
    }
}
