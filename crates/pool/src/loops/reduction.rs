//! Combines tasks' results in an order that no thread count changes.

use super::{Chunks, Parts, for_each};
use crate::Executor;

/// Room for one result from each task. Keep it, and a job with no more parts allocates nothing.
///
/// ```
/// use spinpark_pool::{Executor, Pool, Ranges, Reduction, Serial};
///
/// let mut reduction = Reduction::new();
/// let mut harmonic = |executor: &dyn Executor| {
///     let sum = |_index, range: std::ops::Range<usize>| range.map(|n| 1.0 / n as f32).sum::<f32>();
///     reduction.run(executor, Ranges::new(1..10_000, 100), sum, |a, b| a + b)
/// };
/// assert_eq!(harmonic(&Pool::new(3)), harmonic(&Serial));
/// ```
#[derive(Debug)]
pub struct Reduction<T>(Vec<Option<T>>);

impl<T> Reduction<T> {
    /// It allocates on first use.
    pub const fn new() -> Self {
        Self(Vec::new())
    }
}

impl<T: Send> Reduction<T> {
    /// Calls `task(index, part)` for each of `parts` on `executor`, and then folds the results
    /// from first to last on this thread. Without parts, it returns `None`.
    ///
    /// # Panics
    /// As [`for_each`] does.
    #[track_caller]
    pub fn run<P: Parts>(
        &mut self,
        executor: &dyn Executor,
        parts: P,
        task: impl Fn(usize, P::Part) -> T + Sync,
        combine: impl FnMut(T, T) -> T,
    ) -> Option<T> {
        self.0.resize_with(parts.count(), || None);
        for_each(executor, (parts, Chunks::new(&mut self.0, 1)), |index, (part, result)| {
            result[0] = Some(task(index, part));
        });
        self.0.drain(..).flatten().reduce(combine)
    }
}

impl<T> Default for Reduction<T> {
    fn default() -> Self {
        Self::new()
    }
}
