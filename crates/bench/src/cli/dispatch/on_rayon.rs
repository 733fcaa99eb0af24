//! Jobs as rayon's own users run them: each is one parallel iterator.

use rayon::ThreadPool;
use rayon::prelude::*;
use spinpark_pool::Executor;

/// Only for tasks that do not call rayon.
pub(super) struct OnRayon<'a> {
    pool: &'a ThreadPool,
    splits_evenly: bool,
}

impl<'a> OnRayon<'a> {
    /// rayon's default, which splits a job further when a piece is stolen, and a piece for each thread.
    pub(super) fn schedules(pool: &'a ThreadPool) -> [Self; 2] {
        [false, true].map(|splits_evenly| Self { pool, splits_evenly })
    }
}

// SAFETY: the iterator yields each index once, and waits for all, even after a panic. A piece stays
// on its thread, which starts no other task inside one that does not call rayon.
unsafe impl Executor for OnRayon<'_> {
    fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let least = if self.splits_evenly { tasks / self.threads() } else { 1 };
        self.pool.install(|| {
            (0..tasks).into_par_iter().with_min_len(least).for_each_init(
                || rayon::current_thread_index().expect("one of the pool's threads"),
                |worker, index| task(index, *worker),
            );
        });
    }
}
