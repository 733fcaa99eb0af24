//! A buffer for each worker of any executor.

use std::collections::TryReserveError;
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
/// A buffer holds `T::default()` where it is new or has grown, and otherwise whatever earlier tasks
/// left. Room is reserved before a job starts, for the workers that can take part, so a second job
/// of that size allocates nothing. A worker's buffer becomes resident only when it runs a task. A
/// nested job needs a `Scratch` of its own, which the borrow checker enforces.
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
pub struct Scratch<T>(Vec<Buffer<T>>);

struct Buffer<T> {
    /// Only its spare capacity is used.
    blocks: Vec<Block>,
    /// How many elements are initialised.
    len: usize,
    element: PhantomData<T>,
}

impl<T: Copy + Default> Buffer<T> {
    const EMPTY: Self = Self { blocks: Vec::new(), len: 0, element: PhantomData };

    fn blocks_for(len: usize) -> usize {
        len.saturating_mul(size_of::<T>()).div_ceil(size_of::<Block>()).max(1)
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Result<(), TryReserveError> {
        const { assert!(align_of::<T>() <= align_of::<Block>(), "T is aligned above 128 bytes") };
        if Self::blocks_for(len) <= self.blocks.capacity() {
            return Ok(());
        }
        // The old blocks go first, since there may not be room for both.
        *self = Self::EMPTY;
        self.blocks.try_reserve_exact(Self::blocks_for(len))
    }

    #[inline]
    fn elements(&mut self, len: usize) -> &mut [T] {
        // There is room already, unless the executor uses workers beyond its concurrency.
        if self.reserve(len).is_err() {
            panic!("{}", OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) });
        }
        let start = self.blocks.as_mut_ptr().cast::<T>();
        if self.len < len {
            // SAFETY: the blocks are aligned for `T`, and have room for `len` of them.
            (self.len..len).for_each(|index| unsafe { start.add(index).write(T::default()) });
            self.len = len;
        }
        // SAFETY: so many are initialised.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

impl<T> Scratch<T> {
    /// An empty set of buffers. It allocates on first use.
    pub const fn new() -> Self {
        Self(Vec::new())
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
        self.reserve(workers, workers, len)
    }

    /// Makes room for a job of `len` elements on `executor`, as [`run`](Self::run) would.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    #[inline]
    pub fn try_reserve_for(
        &mut self,
        executor: &dyn Executor,
        len: usize,
    ) -> Result<(), OutOfMemory> {
        let threads = executor.threads();
        self.reserve(threads, executor.concurrency().min(threads), len)
    }

    /// Gives each of `threads` a buffer, of which the first `workers` have room for `len`.
    #[inline]
    fn reserve(&mut self, threads: usize, workers: usize, len: usize) -> Result<(), OutOfMemory> {
        let mut reserve = || {
            if self.0.len() < threads {
                self.0.try_reserve_exact(threads - self.0.len())?;
                self.0.resize_with(threads, || Buffer::EMPTY);
            }
            self.0[..workers].iter_mut().try_for_each(|buffer| buffer.reserve(len))
        };
        reserve().map_err(|_| {
            *self = Self::new();
            let blocks = Buffer::<T>::blocks_for(len).saturating_mul(workers);
            OutOfMemory { bytes: blocks.saturating_mul(size_of::<Block>()) }
        })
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
        self.run_keyed(executor, len, tasks, len, task);
    }

    /// As [`run`](Self::run), with a key for [`Executor::run_keyed`].
    #[track_caller]
    pub fn run_keyed(
        &mut self,
        executor: &dyn Executor,
        key: usize,
        tasks: usize,
        len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        if let Err(error) = self.try_reserve_for(executor, len) {
            panic!("{error}");
        }
        let buffers = Chunks::new(&mut self.0, 1);
        executor.run_keyed(key, tasks, &move |index, worker| {
            // SAFETY: the executor keeps `worker` in range and exclusive.
            task(index, unsafe { buffers.part(worker) }[0].elements(len));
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
        self.run_keyed(executor, chunk_len, chunks.count(), len, move |index, buffer| {
            // SAFETY: the executor hands out each index once.
            task(index, unsafe { chunks.part(index) }, buffer);
        });
    }
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Scratch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("workers", &self.0.len()).finish_non_exhaustive()
    }
}
