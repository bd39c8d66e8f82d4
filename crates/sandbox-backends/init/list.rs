//! A growable array on an anonymous mapping, since the init has no allocator.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::sys::{self, call};

/// It maps nothing until the first push, and is never freed.
pub struct List<T> {
    start: NonNull<T>,
    length: usize,
    mapped_bytes: usize,
}

impl<T: Copy> List<T> {
    pub const fn new() -> Self {
        Self { start: NonNull::dangling(), length: 0, mapped_bytes: 0 }
    }

    /// Returns `None` if the kernel has no memory for the item.
    pub fn push(&mut self, item: T) -> Option<()> {
        if (self.length + 1) * size_of::<T>() > self.mapped_bytes {
            let (start, bytes) = grow(self.start.cast(), self.mapped_bytes)?;
            (self.start, self.mapped_bytes) = (start.cast(), bytes);
        }
        // SAFETY: the mapping is page-aligned, and has room for one more item.
        unsafe { self.start.add(self.length).write(item) };
        self.length += 1;
        Some(())
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }
}

fn grow(start: NonNull<u8>, bytes: usize) -> Option<(NonNull<u8>, usize)> {
    const MREMAP_MAYMOVE: usize = 1;
    let wanted = (bytes * 2).max(64 << 10);
    let address = match bytes {
        0 => sys::map_anonymous(wanted, 0),
        // SAFETY: the list owns this mapping and is borrowed mutably, so nothing refers into it.
        _ => unsafe { call(sys::MREMAP, [start.as_ptr() as usize, bytes, wanted, MREMAP_MAYMOVE]) },
    };
    Some((NonNull::new(usize::try_from(address).ok()? as *mut u8)?, wanted))
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `push` has written the first `length` items.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `push` has written the first `length` items, and the list is borrowed mutably.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}
