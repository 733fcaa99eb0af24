//! Counting the tasks that leave their caller.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use spinpark_pool::Executor;

/// Counts the tasks that run on other threads than the one that made it, for one job at a time.
///
/// It is cheap enough to stay in a job that is timed: the caller writes nothing, and a worker only
/// to a cache line of its own.
///
/// ```
/// let pool = spinpark_pool::Pool::new(4);
/// let tally = spinpark_timing::dispatch::Tally::new(&pool);
/// pool.broadcast(|worker| tally.count(worker));
/// assert_eq!(tally.take_share(4), 0.75);
/// ```
// Every task reads the fields, so they share no cache line with the caller's other variables.
#[repr(align(128))]
#[derive(Debug)]
pub struct Tally {
    caller: usize,
    counts: Box<[CachePadded<AtomicUsize>]>,
}

impl Tally {
    /// For jobs that this thread starts on `executor`.
    pub fn new(executor: &dyn Executor) -> Self {
        let counts = (0..executor.threads()).map(|_| CachePadded::default()).collect();
        Self { caller: this_thread(), counts }
    }

    /// Call it in each task, with the task's worker index.
    #[inline]
    pub fn count(&self, worker: usize) {
        // The index does not tell: not every executor makes its caller worker 0.
        if this_thread() != self.caller {
            let count = &self.counts[worker];
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    /// The share, from 0 to 1, that workers ran of the `tasks` tasks since the last call.
    pub fn take_share(&self, tasks: usize) -> f64 {
        let by_workers: usize = self.counts.iter().map(|count| count.swap(0, Relaxed)).sum();
        by_workers as f64 / tasks.max(1) as f64
    }
}

/// `thread::current().id()` would count a reference up and down, which takes longer than a tiny task.
#[inline]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
