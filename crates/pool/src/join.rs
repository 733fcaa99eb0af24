//! Two closures as a job of two tasks.

use std::cell::UnsafeCell;

use crate::Pool;

/// A closure, and then its result. Only one task touches it.
struct Half<F, R>(UnsafeCell<(Option<F>, Option<R>)>);

// SAFETY: the closure is sent to the thread that runs its task, and the result is sent back.
unsafe impl<F: Send, R: Send> Sync for Half<F, R> {}

impl<F: FnOnce() -> R, R> Half<F, R> {
    fn new(work: F) -> Self {
        Self((Some(work), None).into())
    }

    /// # Safety
    /// No other thread is using it.
    unsafe fn run(&self) {
        // SAFETY: as the caller promises.
        let (work, result) = unsafe { &mut *self.0.get() };
        *result = work.take().map(|work| work());
    }

    fn into_result(self) -> R {
        self.0.into_inner().1.expect("a job that returns has run all of its tasks")
    }
}

impl Pool {
    /// Calls `a` and `b`, at once if a worker is idle and they take long enough, and returns both
    /// results. Either may join again, so a recursion spreads over every thread. They are tasks, and
    /// must not wait for one another.
    ///
    /// ```
    /// use spinpark_pool::Pool;
    ///
    /// fn sum(pool: &Pool, values: &[u64]) -> u64 {
    ///     if values.len() <= 1000 {
    ///         return values.iter().sum();
    ///     }
    ///     let (left, right) = values.split_at(values.len() / 2);
    ///     let (left, right) = pool.join(|| sum(pool, left), || sum(pool, right));
    ///     left + right
    /// }
    ///
    /// assert_eq!(sum(Pool::global(), &vec![2; 100_000]), 200_000);
    /// ```
    ///
    /// # Panics
    /// As [`run`](Self::run) does. If one panics, the other may not be called.
    #[inline]
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let halves = (Half::new(a), Half::new(b));
        // SAFETY: the pool hands out each index once.
        self.run(2, |index, _| unsafe { if index == 0 { halves.0.run() } else { halves.1.run() } });
        (halves.0.into_result(), halves.1.into_result())
    }
}
