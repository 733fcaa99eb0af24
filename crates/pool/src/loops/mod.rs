//! Safe loops on any executor. Data is cut into [`Parts`], and each task gets one.

mod chunks;
mod per_worker;
mod ranges;
mod reduction;
mod tiles;

pub use chunks::Chunks;
pub use per_worker::PerWorker;
pub use ranges::Ranges;
pub use reduction::Reduction;
pub use tiles::{Shape, Tile, Tiles};

use crate::Executor;

/// Something cut into one part for each task: [`Ranges`], [`Chunks`], [`Tiles`], or a tuple of two
/// to four that have equally many parts.
pub trait Parts: Sync {
    /// What one task gets.
    type Part;

    /// The number of parts.
    ///
    /// # Panics
    /// If the members of a tuple disagree.
    fn count(&self) -> usize;

    /// About how large a part is, in any unit. It is the loop's [key](Executor::run_keyed).
    fn part_size(&self) -> usize {
        0
    }

    /// Lends one part. The loops call this.
    ///
    /// # Safety
    /// `index` is below a result of `count`, and no earlier loan of that part is alive.
    unsafe fn part(&self, index: usize) -> Self::Part;
}

macro_rules! parts_together {
    ($($member:ident $position:tt),+) => {
        impl<A: Parts, $($member: Parts),+> Parts for (A, $($member),+) {
            type Part = (A::Part, $($member::Part),+);

            #[track_caller]
            fn count(&self) -> usize {
                let first = self.0.count();
                $(
                    let count = self.$position.count();
                    assert!(count == first, "parts.{} has {count} parts, expected {first}", $position);
                )+
                first
            }

            fn part_size(&self) -> usize {
                self.0.part_size()$(.max(self.$position.part_size()))+
            }

            unsafe fn part(&self, index: usize) -> Self::Part {
                // SAFETY: every member has the tuple's count, and is lent only through it.
                unsafe { (self.0.part(index), $(self.$position.part(index)),+) }
            }
        }
    };
}

parts_together!(B 1);
parts_together!(B 1, C 2);
parts_together!(B 1, C 2, D 3);

/// Calls `task(index, part)` for each of `parts` on `executor`.
///
/// ```
/// use spinpark_pool::{Chunks, Pool, for_each};
///
/// let (mut rows, mut sums) = ([1, 2, 3, 4, 5, 6], [0; 2]);
/// let parts = (Chunks::new(&mut rows, 3), Chunks::new(&mut sums, 1));
/// for_each(&Pool::new(2), parts, |_index, (row, sum)| {
///     row.reverse();
///     sum[0] = row.iter().sum();
/// });
/// assert_eq!((rows, sums), ([3, 2, 1, 6, 5, 4], [6, 15]));
/// ```
///
/// # Panics
/// As [`Parts::count`] does, or if a task panics.
#[track_caller]
pub fn for_each<P: Parts>(executor: &dyn Executor, parts: P, task: impl Fn(usize, P::Part) + Sync) {
    let (key, tasks) = (parts.part_size(), parts.count());
    // SAFETY: the executor hands out each index once.
    executor.run_keyed(key, tasks, &move |index, _| task(index, unsafe { parts.part(index) }));
}

/// Cuts `data` into chunks of `chunk_len`, the last perhaps shorter, and calls
/// `task(index, chunk)` for each on `executor`. It is short for [`for_each`] over [`Chunks`].
///
/// ```
/// let mut data = [0; 5];
/// spinpark_pool::run_chunks(&spinpark_pool::Serial, &mut data, 2, |task, chunk| chunk.fill(task));
/// assert_eq!(data, [0, 0, 1, 1, 2]);
/// ```
///
/// # Panics
/// If `chunk_len` is 0, or a task panics.
#[track_caller]
pub fn run_chunks<T: Send>(
    executor: &dyn Executor,
    data: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    for_each(executor, Chunks::new(data, chunk_len), task);
}
