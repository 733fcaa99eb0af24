//! Gives each task the state of the worker that runs it.

use crossbeam_utils::CachePadded;

use super::{Chunks, Parts};
use crate::Executor;

/// One value of any type for each worker, kept from job to job. Which tasks meet which value
/// varies, so sum floats with a [`Reduction`](crate::Reduction) instead.
///
/// ```
/// use spinpark_pool::{PerWorker, Pool, Ranges};
///
/// let pool = Pool::new(2);
/// let mut found = PerWorker::new(&pool, |_worker| Vec::new());
/// found.for_each(&pool, Ranges::new(0..100, 10), |_index, range, found| {
///     found.extend(range.filter(|number| number % 7 == 0));
/// });
/// assert_eq!(found.iter_mut().map(|found| found.len()).sum::<usize>(), 15);
/// ```
#[derive(Clone, Debug)]
pub struct PerWorker<T>(Box<[CachePadded<T>]>);

impl<T: Send> PerWorker<T> {
    /// Calls `make(worker)`, on this thread, for each worker of `executor`.
    pub fn new(executor: &dyn Executor, make: impl FnMut(usize) -> T) -> Self {
        Self((0..executor.threads()).map(make).map(CachePadded::new).collect())
    }

    /// Calls `task(index, part, state)` for each of `parts` on `executor`.
    ///
    /// # Panics
    /// If `executor` has more threads than this was made for, and as
    /// [`for_each`](crate::for_each) does.
    #[track_caller]
    pub fn for_each<P: Parts>(
        &mut self,
        executor: &dyn Executor,
        parts: P,
        task: impl Fn(usize, P::Part, &mut T) + Sync,
    ) {
        let (threads, most) = (executor.threads(), self.0.len());
        assert!(threads <= most, "executor has {threads} threads, expected at most {most}");
        let states = Chunks::new(&mut self.0, 1);
        executor.run_keyed(parts.part_size(), parts.count(), &move |index, worker| {
            // SAFETY: the executor hands out each index once, and keeps `worker` in range and
            // exclusive. The signature of `task` keeps the state from outliving the call.
            let (part, state) = unsafe { (parts.part(index), states.part(worker)) };
            task(index, part, &mut state[0]);
        });
    }

    /// The values, in the order of their workers.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        self.0.iter_mut().map(|state| &mut **state)
    }
}
