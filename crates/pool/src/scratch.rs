//! A buffer for each worker of any executor.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use crate::{Chunks, Executor, OutOfMemory, Parts};

/// Two cache lines, because CPUs fetch lines in pairs and neighbours must not share a pair.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Block([MaybeUninit<u8>; 128]);

/// One buffer of `T` for each worker: exclusive to the running task, 64-byte aligned and reused.
///
/// A buffer holds `T::default()` when it is new or has grown, and otherwise whatever earlier tasks
/// left. All buffers are sized before a job starts, so a second job of that size allocates
/// nothing. A nested job needs a `Scratch` of its own, which the borrow checker enforces.
///
/// ```
/// use spinpark_pool::{Pool, Scratch};
///
/// let rows = [[3.0, 1.0, 2.0], [9.0, 7.0, 8.0]];
/// let mut medians = [0.0; 2];
/// let mut scratch = Scratch::<f32>::new();
/// scratch.run_chunks(&Pool::new(2), &mut medians, 1, 3, |row, median, sorted| {
///     sorted.copy_from_slice(&rows[row]);
///     sorted.sort_by(f32::total_cmp);
///     median[0] = sorted[1];
/// });
/// assert_eq!(medians, [2.0, 8.0]);
/// ```
pub struct Scratch<T> {
    blocks: Vec<Block>,
    workers: usize,
    /// The initialised elements of each worker's buffer.
    len: usize,
    element: PhantomData<T>,
}

impl<T> Scratch<T> {
    /// An empty set of buffers. It allocates on first use.
    pub const fn new() -> Self {
        Self { blocks: Vec::new(), workers: 0, len: 0, element: PhantomData }
    }
}

impl<T: Copy + Default + Send> Scratch<T> {
    /// Makes room for `workers` buffers of `len` elements. A job with no more than that, on an
    /// executor with no more [`threads`](Executor::threads), then allocates nothing.
    ///
    /// ```
    /// let mut scratch = spinpark_pool::Scratch::<f32>::new();
    /// assert!(scratch.try_reserve(4, 1 << 60).is_err());
    /// assert!(scratch.try_reserve(4, 1024).is_ok());
    /// ```
    ///
    /// # Errors
    /// If there is not enough memory. The scratch is then empty, and can be used again.
    #[inline]
    pub fn try_reserve(&mut self, workers: usize, len: usize) -> Result<(), OutOfMemory> {
        if workers <= self.workers && len <= self.len {
            return Ok(());
        }
        self.grow(workers.max(self.workers), len.max(self.len))
    }

    /// Calls `task(index, buffer)` for each index in `0..tasks`, with a buffer of `len` elements.
    ///
    /// ```
    /// let mut scratch = spinpark_pool::Scratch::<u8>::new();
    /// scratch.run(&spinpark_pool::Pool::new(2), 8, 1024, |_task, buffer| {
    ///     assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (1024, 0));
    /// });
    /// ```
    ///
    /// # Panics
    /// Where [`try_reserve`](Self::try_reserve) returns an error, or if a task panics.
    pub fn run(
        &mut self,
        executor: &dyn Executor,
        tasks: usize,
        len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        if let Err(error) = self.try_reserve(executor.threads(), len) {
            panic!("{error}");
        }
        let buffers = Chunks::new(&mut self.blocks, Self::blocks_for(self.len));
        executor.run(tasks, &move |index, worker| {
            // SAFETY: the executor keeps `worker` in range and exclusive, and `try_reserve` has
            // initialised at least `len` elements at the aligned start of each chunk.
            let buffer = unsafe {
                std::slice::from_raw_parts_mut(buffers.part(worker).as_mut_ptr().cast(), len)
            };
            task(index, buffer);
        });
    }

    /// Calls `task(index, chunk, buffer)` for each chunk of `data`, as
    /// [`run_chunks`](crate::run_chunks) does, with a buffer of `len` elements.
    ///
    /// # Panics
    /// If `chunk_len` is 0, and as [`run`](Self::run) does.
    #[track_caller]
    pub fn run_chunks<D: Send>(
        &mut self,
        executor: &dyn Executor,
        data: &mut [D],
        chunk_len: usize,
        len: usize,
        task: impl Fn(usize, &mut [D], &mut [T]) + Sync,
    ) {
        let chunks = Chunks::new(data, chunk_len);
        self.run(executor, chunks.count(), len, move |index, buffer| {
            // SAFETY: the executor hands out each index once.
            task(index, unsafe { chunks.part(index) }, buffer);
        });
    }

    fn blocks_for(len: usize) -> usize {
        len.saturating_mul(size_of::<T>()).div_ceil(size_of::<Block>()).max(1)
    }

    #[cold]
    fn grow(&mut self, workers: usize, len: usize) -> Result<(), OutOfMemory> {
        const { assert!(align_of::<T>() <= align_of::<Block>(), "T is aligned above 128 bytes") };
        // The old buffers go first, since there may not be room for both.
        *self = Self::new();
        let each = Self::blocks_for(len);
        let count = each.saturating_mul(workers);
        let mut blocks = Vec::new();
        let refused = OutOfMemory { bytes: count.saturating_mul(size_of::<Block>()) };
        blocks.try_reserve_exact(count).map_err(|_| refused)?;
        blocks.resize(count, Block([MaybeUninit::uninit(); 128]));
        for buffer in blocks.chunks_mut(each) {
            let start = buffer.as_mut_ptr().cast::<MaybeUninit<T>>();
            // SAFETY: the chunk is aligned for `T` and has room for `len` of them.
            let elements = unsafe { std::slice::from_raw_parts_mut(start, len) };
            elements.fill(MaybeUninit::new(T::default()));
        }
        *self = Self { blocks, workers, len, element: PhantomData };
        Ok(())
    }
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Scratch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("workers", &self.workers).field("len", &self.len).finish()
    }
}
