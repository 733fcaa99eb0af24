//! Combines tasks' results in an order that no thread count changes.

use super::{Chunks, Parts, for_each};
use crate::{Executor, OutOfMemory};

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

    /// Makes room for the results of `parts`.
    ///
    /// # Errors
    /// If there is not enough memory.
    pub fn try_reserve(&mut self, parts: usize) -> Result<(), OutOfMemory> {
        self.0.clear();
        let refused = OutOfMemory { bytes: parts.saturating_mul(size_of::<Option<T>>()) };
        self.0.try_reserve(parts).map_err(|_| refused)
    }
}

impl<T: Send> Reduction<T> {
    /// Calls `task(index, part)` for each of `parts` on `executor`, and then folds the results
    /// from first to last on this thread. Without parts, it returns `None`.
    ///
    /// # Panics
    /// Where [`try_reserve`](Self::try_reserve) returns an error, and as [`for_each`] does.
    #[track_caller]
    pub fn run<P: Parts>(
        &mut self,
        executor: &dyn Executor,
        parts: P,
        task: impl Fn(usize, P::Part) -> T + Sync,
        combine: impl FnMut(T, T) -> T,
    ) -> Option<T> {
        if let Err(error) = self.try_reserve(parts.count()) {
            panic!("{error}");
        }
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
