//! What a `pthreadpool_t` points to, and the one loop behind every function.

use std::num::NonZero;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use spinpark_pool::{Executor, FloatMode, Pool, Topology};

use crate::batches::Batches;
use crate::grid::{Grid, Tile, Tiling};
use crate::lender::Lender;
use crate::nesting::{self, Nesting, PoolId};
use crate::per_process::PerProcess;

const DISABLE_DENORMALS: u32 = 1;
const YIELD_WORKERS: u32 = 2;
const DONT_SPIN_WORKERS: u32 = 4;

pub(crate) struct Threadpool {
    /// It has no workers if the program gave an executor from the start.
    pool: Pool,
    most_threads: usize,
    /// Changes only between loops.
    threads: AtomicUsize,
    /// The interface promises that callers take turns, so they may share what a thread index picks.
    /// A forked child starts without the executor, whose threads and locks stayed in the parent.
    turn: PerProcess<Mutex<Option<Lender>>>,
}

impl Threadpool {
    pub(crate) fn new(threads: usize, lender: Option<Lender>) -> Option<Self> {
        let cpus = || Topology::current().cpus().len().clamp(1, Pool::MAX_THREADS);
        let asked = NonZero::new(threads).map_or_else(cpus, NonZero::get);
        let (most_threads, own_threads) =
            lender.as_ref().map_or((asked, asked), |lender| (asked.min(lender.threads()), 1));
        Some(Self {
            pool: Pool::builder().threads(own_threads).build().ok()?,
            most_threads,
            threads: AtomicUsize::new(most_threads),
            turn: PerProcess::new(Mutex::new(lender))?,
        })
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// Returns the count that now holds.
    pub(crate) fn set_threads(&self, threads: usize) -> usize {
        let Some(_turn) = self.between_loops() else { return self.threads() };
        let threads = if threads == 0 { self.most_threads } else { threads.min(self.most_threads) };
        self.threads.store(threads, Relaxed);
        threads
    }

    /// Returns whether that changed the executor.
    pub(crate) fn set_lender(&self, lender: Option<Lender>) -> bool {
        let changing = self.between_loops().filter(|current| **current != lender);
        changing.map(|mut current| *current = lender).is_some()
    }

    /// Waits for the running loop to end, unless this thread is part of it.
    fn between_loops(&self) -> Option<MutexGuard<'_, Option<Lender>>> {
        match Nesting::of(self.id()) {
            Nesting::InThisPool { .. } => None,
            _ => Some(self.take_turn()),
        }
    }

    #[inline]
    fn take_turn(&self) -> MutexGuard<'_, Option<Lender>> {
        self.turn.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn id(&self) -> PoolId {
        ptr::from_ref(self).addr()
    }

    /// Calls `walk(stretch, thread)` for stretches that together make `0..items`. `function` is the
    /// address of the program's, by which the pool tells long loops from short ones.
    #[inline(always)]
    fn run(
        &self,
        function: usize,
        items: usize,
        tiling: Tiling,
        walk: impl Fn(Range<usize>, usize) + Sync,
    ) {
        let id = self.id();
        let nesting = Nesting::of(id);
        if let Nesting::InThisPool { thread } = nesting {
            return walk(0..items, thread);
        }
        if items <= 1 || self.threads() == 1 {
            return walk(0..items, 0);
        }
        let (mut lender, key) = (self.take_turn(), function ^ items.rotate_right(16));
        // All by value: a worker waits for the caller's cache once more for each pointer that it follows.
        let walk = move |stretch, thread| nesting::inside(id, thread, || walk(stretch, thread));
        if nesting == Nesting::InOtherPool {
            // Another thread would not know of the outer pool's turn, and could wait for it.
            walk(0..items, 0);
        } else if lender.is_none() && self.threads() == self.pool.threads() {
            let batches = Batches::new(items, self.pool.concurrency(), tiling);
            self.pool.run_keyed(key, batches.count(), &move |batch, thread| {
                walk(batches.items_of(batch), thread);
            });
        } else {
            self.run_from_counter(lender.as_mut(), key, items, tiling, &walk);
        }
    }

    /// For borrowed threads, or only some of the pool's. Each that joins gets an index below the
    /// count, and takes batches until none is left.
    fn run_from_counter(
        &self,
        lender: Option<&mut Lender>,
        key: usize,
        items: usize,
        tiling: Tiling,
        walk: &(dyn Fn(Range<usize>, usize) + Sync),
    ) {
        let available = lender.as_deref().map_or_else(|| self.pool.concurrency(), Lender::threads);
        let threads = self.threads().min(available).min(items);
        let (batches, next) = (Batches::new(items, threads, tiling), AtomicUsize::new(0));
        let work = |thread| {
            while let batch = next.fetch_add(1, Relaxed)
                && batch < batches.count()
            {
                walk(batches.items_of(batch), thread);
            }
        };
        match lender {
            Some(lender) => lender.run(threads, &work),
            None => self.pool.run_keyed(key, threads, &|thread, _worker| work(thread)),
        }
    }
}

/// Calls `visit(thread, tile)` for each item of `grid`. Without a pool, the caller does it all.
#[inline(always)]
pub(crate) fn parallelize<const AXES: usize>(
    threadpool: Option<&Threadpool>,
    function: usize,
    grid: Grid<AXES>,
    tiling: Tiling,
    flags: u32,
    visit: impl Fn(usize, Tile<AXES>) + Sync,
) {
    let items = grid.items();
    let walk = move |stretch, thread| grid.walk(stretch, tiling, |tile| visit(thread, tile));
    let job = move || match threadpool {
        Some(threadpool) => threadpool.run(function, items, tiling, walk),
        None => walk(0..items, 0),
    };
    if flags & DISABLE_DENORMALS == 0 {
        job();
    } else {
        // SAFETY: the grid and the pool compute with integers, and the rest is the program's C.
        unsafe { FloatMode::current().flush_to_zero() }.run(job);
    }
    if flags & (YIELD_WORKERS | DONT_SPIN_WORKERS) != 0
        && let Some(threadpool) = threadpool
    {
        threadpool.pool.park();
    }
}
