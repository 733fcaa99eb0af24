//! What kernels need from whoever owns the threads.

/// Something that runs a job's tasks: a [`Pool`](crate::Pool), [`Serial`], or a host's threads
/// through [`Hosted`](crate::Hosted), [`Lent`](crate::Lent) or an implementation of your own.
/// Functions take it as `&dyn Executor`, so pass an `Arc<Pool>` as `&*pool`.
///
/// ```
/// use spinpark_pool::Executor;
///
/// /// Starts its threads anew for every job.
/// struct Scoped(usize);
///
/// // SAFETY: each thread has its own index and its own tasks, and the scope waits for all.
/// unsafe impl Executor for Scoped {
///     fn threads(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
///         std::thread::scope(|scope| {
///             for worker in 0..self.0 {
///                 scope.spawn(move || (worker..tasks).step_by(self.0).for_each(|i| task(i, worker)));
///             }
///         });
///     }
/// }
///
/// let mut data = [0; 5];
/// spinpark_pool::run_chunks(&Scoped(2), &mut data, 2, |task, chunk| chunk.fill(task));
/// assert_eq!(data, [0, 0, 1, 1, 2]);
/// ```
///
/// # Safety
/// Kernels write to memory without locks on the strength of these promises:
///
/// - `threads` is at least 1 and never changes.
/// - `run` calls `task(index, worker)` exactly once for each index in `0..tasks`. If it panics,
///   it may skip some.
/// - `worker` is below `threads`, and two tasks of one job never run at once with the same
///   `worker`. The second sees the first's writes.
/// - Tasks see the caller's earlier writes. When `run` returns or unwinds, no task is running,
///   and the caller sees their writes.
pub unsafe trait Executor: Sync {
    /// The number of worker indices.
    fn threads(&self) -> usize;

    /// How many tasks of a job started here and now could run at once. It only guides splitting.
    fn concurrency(&self) -> usize {
        self.threads()
    }

    /// Calls `task(index, worker)` for each index in `0..tasks`, and waits for all.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync));

    /// As [`run`](Self::run), with the same promises, for a closure that does many kinds of work. A
    /// [`Pool`](crate::Pool) expects a job to take as long as the last with the same closure type,
    /// number of tasks and `key`. A size or a C function's address makes a good one.
    fn run_keyed(&self, key: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        _ = key;
        self.run(tasks, task);
    }
}

/// Runs every task on the caller, in order.
///
/// ```
/// use spinpark_pool::{Executor, Serial};
///
/// Serial.run(3, &|_task, worker| assert_eq!(worker, 0));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

// SAFETY: one thread runs each task once.
unsafe impl Executor for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        (0..tasks).for_each(|index| task(index, 0));
    }
}
