//! Gives each task its own part of a mutable slice.

use std::marker::PhantomData;

use super::Parts;

/// A mutable slice in chunks, for [`for_each`](crate::for_each).
#[derive(Debug)]
pub struct Chunks<'a, T> {
    start: *mut T,
    len: usize,
    chunk_len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing this only sends disjoint chunks to other threads.
unsafe impl<T: Send> Sync for Chunks<'_, T> {}

impl<'a, T> Chunks<'a, T> {
    /// Cuts `data` into chunks of `chunk_len`, the last perhaps shorter.
    ///
    /// # Panics
    /// If `chunk_len` is 0.
    #[track_caller]
    pub fn new(data: &'a mut [T], chunk_len: usize) -> Self {
        assert!(chunk_len > 0, "chunk_len is 0, expected at least 1");
        Self { start: data.as_mut_ptr(), len: data.len(), chunk_len, borrow: PhantomData }
    }
}

impl<'a, T: Send> Parts for Chunks<'a, T> {
    type Part = &'a mut [T];

    fn count(&self) -> usize {
        self.len.div_ceil(self.chunk_len)
    }

    fn part_size(&self) -> usize {
        self.chunk_len
    }

    unsafe fn part(&self, index: usize) -> &'a mut [T] {
        debug_assert!(index < self.count());
        let offset = index * self.chunk_len;
        let len = self.chunk_len.min(self.len - offset);
        // SAFETY: the chunk lies within the slice, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}
