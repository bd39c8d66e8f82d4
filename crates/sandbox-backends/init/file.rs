//! Reads the kernel's text files and directories, with no allocation.

use crate::sys::{self, address, call};

/// A file descriptor that is closed when it is dropped.
pub struct File(pub usize);

impl File {
    /// Opens `/proc/ID/NAME` for reading. `name` ends with a NUL.
    pub fn of_process(id: u32, name: &[u8]) -> Option<Self> {
        Self::in_proc(id, &[b"/proc/"], name)
    }

    /// Opens `/proc/ID/task/ID/NAME` for reading.
    pub fn of_thread(id: u32, name: &[u8]) -> Option<Self> {
        Self::in_proc(id, &[b"/proc/", b"task/"], name)
    }

    #[inline(never)]
    fn in_proc(id: u32, directories: &[&[u8]], name: &[u8]) -> Option<Self> {
        let (mut digits, mut first, mut rest) = ([b'/'; 11], 10, id);
        while rest > 0 {
            first -= 1;
            (*digits.get_mut(first)?, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        let mut path = [0; 64];
        let mut free = path.iter_mut();
        let mut append =
            |part: &[u8]| part.iter().zip(&mut free).for_each(|(from, to)| *to = *from);
        for directory in directories {
            append(directory);
            append(digits.get(first..)?);
        }
        append(name);
        Self::open(sys::CWD, &path, 0).ok()
    }

    /// `path` ends with a NUL. The error is a negated errno.
    pub fn open(directory: usize, path: &[u8], flags: usize) -> Result<Self, isize> {
        let args = [directory, path.as_ptr() as usize, flags | sys::CLOEXEC];
        // SAFETY: the kernel only reads the path, and fails the call if it is not mapped.
        let fd = unsafe { call(sys::OPENAT, args) };
        usize::try_from(fd).map(Self).or(Err(fd))
    }

    /// Reads the file from its start, and visits the first 48 bytes of each part that `separator`
    /// ends.
    pub fn split(&self, separator: u8, visit: &mut dyn FnMut(&[u8])) {
        let (mut buffer, mut offset) = ([0_u8; 4096], 0);
        let (mut part, mut length) = ([0; 48], 0);
        loop {
            let args = [self.0, address(&mut buffer), buffer.len(), offset];
            // SAFETY: the buffer is writable for its length.
            let read @ 1.. = (unsafe { call(sys::PREAD64, args) }) else { return };
            offset += read as usize;
            for byte in buffer.iter().take(read as usize) {
                if *byte == separator {
                    visit(part.get(..core::mem::take(&mut length)).unwrap_or_default());
                } else if let Some(free) = part.get_mut(length) {
                    (*free, length) = (*byte, length + 1);
                }
            }
        }
    }

    /// For each prefix, sums the numbers on the lines that start with it. Returns `None` unless
    /// every prefix starts a line.
    pub fn fields<const N: usize>(&self, prefixes: [&[u8]; N]) -> Option<[u64; N]> {
        let mut sums = [0; N];
        (self.sum_fields(&prefixes, &mut sums) == (1 << N) - 1).then_some(sums)
    }

    /// This is not generic, so that the init holds one copy of it.
    #[inline(never)]
    fn sum_fields(&self, prefixes: &[&[u8]], sums: &mut [u64]) -> u32 {
        let mut found = 0;
        self.split(b'\n', &mut |line| {
            for (index, (prefix, sum)) in prefixes.iter().zip(&mut *sums).enumerate() {
                if starts_with(line, prefix) {
                    let words = line.split(|byte| *byte <= b' ');
                    *sum += words.filter_map(number).next().unwrap_or(0);
                    found |= 1 << index;
                }
            }
        });
        found
    }

    /// Visits the name of each entry of this directory, with its NUL, except `.` and `..`.
    pub fn for_each_entry(&self, visit: &mut dyn FnMut(&[u8])) {
        const NAME_OFFSET: usize = 19;
        let mut buffer = [0_u8; 2048];
        loop {
            let args = [self.0, address(&mut buffer), buffer.len()];
            // SAFETY: the buffer is writable for its length.
            let read @ 1.. = (unsafe { call(sys::GETDENTS64, args) }) else { return };
            let mut rest = buffer.get(..read as usize).unwrap_or_default();
            while let Some(&[low, high]) = rest.get(16..18)
                && let Some((entry, next)) =
                    rest.split_at_checked(u16::from_le_bytes([low, high]).into())
                && let Some(name) = entry.get(NAME_OFFSET..)
            {
                if !starts_with(name, b".\0") && !starts_with(name, b"..\0") {
                    visit(name);
                }
                rest = next;
            }
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        sys::close(self.0);
    }
}

/// The slice method of this name would call `memcmp`, which the init does not have.
pub fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    text.len() >= prefix.len() && text.iter().zip(prefix).all(|(one, other)| one == other)
}

/// Parses the decimal digits with which `text` starts.
pub fn number(text: &[u8]) -> Option<u64> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.map(|digit| u64::from(digit - b'0')).reduce(|sum, digit| sum * 10 + digit)
}
