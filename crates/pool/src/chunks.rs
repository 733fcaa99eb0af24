//! Gives each task its own part of a mutable slice.

use std::marker::PhantomData;

use crate::Executor;

/// Cuts `data` into chunks of `chunk_len`, the last perhaps shorter, and calls
/// `task(index, chunk)` for each on `executor`.
///
/// ```
/// let mut data = [0; 5];
/// spinpark_pool::run_chunks(&spinpark_pool::Serial, &mut data, 2, |task, chunk| chunk.fill(task));
/// assert_eq!(data, [0, 0, 1, 1, 2]);
/// ```
///
/// # Panics
/// If `chunk_len` is 0, or a task panics.
#[track_caller]
pub fn run_chunks<T: Send>(
    executor: &dyn Executor,
    data: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let chunks = Chunks::new(data, chunk_len);
    // SAFETY: the executor hands out each index once.
    executor.run(chunks.count(), &move |index, _| task(index, unsafe { chunks.get(index) }));
}

/// A mutable slice whose chunks different threads may borrow.
pub(crate) struct Chunks<'a, T> {
    start: *mut T,
    len: usize,
    chunk_len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing this only sends disjoint chunks to other threads.
unsafe impl<T: Send> Sync for Chunks<'_, T> {}

impl<'a, T> Chunks<'a, T> {
    #[track_caller]
    pub(crate) fn new(data: &'a mut [T], chunk_len: usize) -> Self {
        assert!(chunk_len > 0, "chunk_len is 0, expected at least 1");
        Self { start: data.as_mut_ptr(), len: data.len(), chunk_len, borrow: PhantomData }
    }

    pub(crate) fn count(&self) -> usize {
        self.len.div_ceil(self.chunk_len)
    }

    /// # Safety
    /// `index` is below `count`, and no other borrow of that chunk is alive.
    pub(crate) unsafe fn get(&self, index: usize) -> &'a mut [T] {
        debug_assert!(index < self.count());
        let offset = index * self.chunk_len;
        let len = self.chunk_len.min(self.len - offset);
        // SAFETY: the chunk lies within the slice, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}
