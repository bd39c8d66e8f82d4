//! Ends a run that has written more than its cap while the caller is not reading. A caller that
//! does read notices that first.

use super::Verdict;
use crate::sys::{self, address, call};
use crate::wire::reason;

const INTERVAL: u64 = 50_000;

pub struct OutputWatch {
    cap: u64,
    /// An eventfd to which the caller adds the bytes that it has taken from the pipes.
    counter: usize,
    taken: u64,
    pipes: [usize; 2],
}

impl OutputWatch {
    pub fn new([cap, counter, first, second, _]: [usize; 5]) -> Self {
        Self { cap: cap as u64, counter, taken: 0, pipes: [first, second] }
    }

    pub fn check(&mut self) -> Verdict {
        const FIONREAD: usize = 0x541b;
        // The counter is read before the pipes, so that no byte counts twice.
        self.taken += sys::take_count(self.counter);
        let mut total = self.taken;
        for pipe in self.pipes {
            let mut waiting = 0_u32;
            // SAFETY: `waiting` is writable for the `int` that the call stores.
            unsafe { call(sys::IOCTL, [pipe, FIONREAD, address(&mut waiting)]) };
            total += u64::from(waiting);
        }
        if total > self.cap { Err(reason::OUTPUT) } else { Ok(INTERVAL) }
    }
}
