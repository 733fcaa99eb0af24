//! What a `pthreadpool_t` points to, and the one loop behind every function.

use std::num::NonZero;
use std::sync::Mutex;

use spinpark_pool::{Executor, FloatMode, Pool, Topology};

use crate::grid::{Grid, Tile, Tiling};

const DISABLE_DENORMALS: u32 = 1;
const YIELD_WORKERS: u32 = 2;

/// What C tasks are used to: a thread's stack under Linux's usual limit.
const STACK_SIZE: usize = 8 << 20;

/// Items go to the pool in batches, of which a thread gets at least this many: enough for an even
/// finish, while tiny items share the cost of a task.
const FIXED_BATCHES_PER_THREAD: usize = 64;

/// A dynamic function pays for each call, so it gets fewer and longer ones.
const DYNAMIC_BATCHES_PER_THREAD: usize = 16;

pub(crate) struct Threadpool {
    pool: Pool,
    /// The interface promises that callers take turns, so they may share what a thread index picks.
    turn: Mutex<()>,
}

impl Threadpool {
    pub(crate) fn new(threads: usize) -> Option<Self> {
        let cpus = || Topology::current().cpus().len().clamp(1, Pool::MAX_THREADS);
        let threads = NonZero::new(threads).map_or_else(cpus, NonZero::get);
        let pool = Pool::builder().threads(threads).stack_size(STACK_SIZE).build().ok()?;
        Some(Self { pool, turn: Mutex::new(()) })
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool.threads()
    }
}

/// Calls `visit(thread, tile)` for each item of `grid`. Without a pool, the caller does it all.
#[inline(always)]
pub(crate) fn parallelize<const AXES: usize>(
    threadpool: Option<&Threadpool>,
    grid: Grid<AXES>,
    tiling: Tiling,
    flags: u32,
    visit: impl Fn(usize, Tile<AXES>) + Sync,
) {
    let items = grid.items();
    let job = move || match threadpool {
        Some(Threadpool { pool, turn }) if items > 1 && pool.threads() > 1 => {
            let _turn = turn.lock();
            let batch_log2 = batch_log2(items, pool.concurrency(), tiling);
            // The first item is a batch of its own, so that it can wait for all the others.
            let batches = ((items - 2) >> batch_log2) + 2;
            // All by value: a worker waits for the caller's cache once more for each pointer that it follows.
            pool.run(batches, move |batch, thread| {
                let start = batch.checked_sub(1).map_or(0, |before| (before << batch_log2) + 1);
                let end = ((batch << batch_log2) + 1).min(items);
                grid.walk(start..end, tiling, |tile| visit(thread, tile));
            });
            if flags & YIELD_WORKERS != 0 {
                pool.park();
            }
        }
        _ => grid.walk(0..items, tiling, |tile| visit(0, tile)),
    };
    if flags & DISABLE_DENORMALS == 0 {
        job()
    } else {
        // SAFETY: the grid and the pool compute with integers, and the rest is the program's C.
        unsafe { FloatMode::current().flush_to_zero() }.run(job)
    }
}

/// A batch's length is a power of two, which saves a tiny job every division.
#[inline]
fn batch_log2(items: usize, threads: usize, tiling: Tiling) -> u32 {
    let batches = match tiling {
        Tiling::Fixed => threads * FIXED_BATCHES_PER_THREAD,
        Tiling::Dynamic => threads * DYNAMIC_BATCHES_PER_THREAD,
    };
    items.ilog2().saturating_sub(batches.next_power_of_two().ilog2())
}
