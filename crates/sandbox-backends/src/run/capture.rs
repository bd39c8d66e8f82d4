//! Captures standard output and standard error within one shared cap, keeping their heads and
//! tails.

use std::collections::VecDeque;

pub(super) struct Capture {
    heads: [Vec<u8>; 2],
    tails: [VecDeque<u8>; 2],
    head_room: usize,
    tail_room: usize,
}

impl Capture {
    pub fn new(cap: Option<u64>) -> Self {
        let cap = cap.and_then(|cap| usize::try_from(cap).ok());
        Self {
            heads: Default::default(),
            tails: Default::default(),
            head_room: cap.map_or(usize::MAX, |cap| cap - cap / 2),
            tail_room: cap.map_or(0, |cap| cap / 2),
        }
    }

    /// Keeps only the last bytes, up to this many.
    pub fn of_tails(tail_room: usize) -> Self {
        Self { head_room: 0, tail_room, ..Self::new(None) }
    }

    pub fn push(&mut self, stream: usize, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.head_room));
        self.head_room -= head.len();
        self.heads[stream].extend_from_slice(head);
        let tail = &tail[tail.len().saturating_sub(self.tail_room)..];

        // Each stream is entitled to half of the space for tails, so that a flood on one stream
        // does not push out the other's last output.
        let other = self.tails[1 - stream].len();
        let wanted = self.tails[stream].len() + tail.len();
        let own_room = wanted.min(self.tail_room - other.min(self.tail_room / 2));
        self.tails[1 - stream].drain(..other.saturating_sub(self.tail_room - own_room));
        let tail = &tail[tail.len().saturating_sub(own_room)..];
        let own = &mut self.tails[stream];
        own.drain(..own.len() + tail.len() - own_room);
        own.extend(tail);
    }

    pub fn take(&mut self) -> [Vec<u8>; 2] {
        [0, 1].map(|stream| {
            let mut bytes = std::mem::take(&mut self.heads[stream]);
            let tail = std::mem::take(&mut self.tails[stream]);
            bytes.extend_from_slice(tail.as_slices().0);
            bytes.extend_from_slice(tail.as_slices().1);
            bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cap: Option<u64>, writes: &[(usize, &str)], expected: [&str; 2]) {
        let mut capture = Capture::new(cap);
        writes.iter().for_each(|(stream, text)| capture.push(*stream, text.as_bytes()));
        assert_eq!(capture.take().map(|bytes| String::from_utf8(bytes).unwrap()), expected);
    }

    #[test]
    fn keeps_what_fits_and_else_head_and_tail() {
        check(None, &[(0, "abc"), (1, "x"), (0, "def")], ["abcdef", "x"]);
        check(Some(7), &[(0, "abc"), (1, "x"), (0, "def")], ["abcdef", "x"]);
        check(Some(4), &[(0, "abcdefgh")], ["abgh", ""]);
        check(Some(4), &[(0, "a"), (0, "bcd"), (0, "efg"), (0, "h")], ["abgh", ""]);
        check(Some(1), &[(0, "abc"), (1, "x")], ["a", ""]);
    }

    #[test]
    fn a_flood_leaves_the_other_streams_last_words() {
        check(Some(8), &[(0, "0123"), (1, "no"), (0, "456789abcdef")], ["0123ef", "no"]);
        check(Some(8), &[(0, "0123456789"), (1, "oh no")], ["012389", "no"]);
    }
}
