//! Using only some of an executor's threads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use spinpark_pool::Executor;

/// Gives `executor` only `threads` tasks, each of which draws real tasks from a counter.
pub(super) struct Capped<'a> {
    pub(super) executor: &'a dyn Executor,
    pub(super) threads: usize,
}

// SAFETY: the counter hands out each task once. A worker index is the number of an outer task,
// which runs once and so on one thread.
unsafe impl Executor for Capped<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let next = AtomicUsize::new(0);
        self.executor.run(self.threads.min(tasks), &|worker, _| {
            while let index = next.fetch_add(1, Relaxed)
                && index < tasks
            {
                task(index, worker);
            }
        });
    }
}
