//! What the machine can do at best.

mod loops;

use std::fmt;
use std::hint::black_box;

use spinpark_pool::Executor;

use crate::Timer;
use crate::machine::uncached_size;
use loops::Line;

/// Enough tasks that a slower core does not set the pace.
const TASKS_PER_THREAD: usize = 16;

/// A loop that does nothing but use one of the machine's resources.
///
/// ```
/// use spinpark_timing::{Limit, Timer};
///
/// let flops = Limit::float().rate(&spinpark_pool::Serial, &Timer::new().bursts(1));
/// assert!(flops > 0.0);
/// ```
pub struct Limit(Resource);

enum Resource {
    Multiplier(fn() -> usize),
    Memory { buffer: Vec<Line>, start: usize },
}

impl Limit {
    /// Fused multiply-adds of f32, which count as two operations.
    pub fn float() -> Self {
        Self(Resource::Multiplier(loops::multiply_floats))
    }

    /// Multiplying bytes and adding up the products, which counts as two operations.
    pub fn int8() -> Self {
        Self(Resource::Multiplier(loops::multiply_bytes))
    }

    /// Reading a buffer that no cache holds.
    pub fn memory() -> Self {
        Self::read(uncached_size())
    }

    /// Reading a buffer of `bytes` again and again, from whichever cache holds it.
    pub fn read(bytes: usize) -> Self {
        const HUGE_PAGE: usize = 2 << 20;
        let mut buffer = Vec::<Line>::with_capacity((bytes + HUGE_PAGE) / size_of::<Line>());
        let start = buffer.as_ptr().align_offset(HUGE_PAGE);
        // Packed weights get huge pages where they can, so the limit must too.
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies within the allocation, and the advice changes no contents.
        unsafe {
            libc::madvise(
                buffer.as_mut_ptr().add(start).cast(),
                bytes / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            );
        }
        buffer.resize(start + bytes / size_of::<Line>(), Line([1; 8]));
        Self(Resource::Memory { buffer, start })
    }

    /// Operations or bytes a second, in `timer`'s best burst. Reading takes the best of 2, 4 and
    /// 8 streams a thread, and so three times as long.
    pub fn rate(&self, executor: &dyn Executor, timer: &Timer) -> f64 {
        match &self.0 {
            Resource::Multiplier(multiply) => {
                let tasks = executor.concurrency() * TASKS_PER_THREAD;
                let timing = timer.time(|| executor.run(tasks, &|_, _| _ = multiply()));
                (tasks * multiply()) as f64 / timing.best()
            }
            Resource::Memory { buffer, start } => {
                let rates = [read_rate::<2>, read_rate::<4>, read_rate::<8>];
                rates
                    .iter()
                    .map(|rate| rate(executor, timer, &buffer[*start..]))
                    .fold(0.0, f64::max)
            }
        }
    }
}

fn read_rate<const STREAMS: usize>(executor: &dyn Executor, timer: &Timer, lines: &[Line]) -> f64 {
    // A task should be long enough to hide handing it over; in a small buffer it reads repeatedly.
    const TASK_LINES: usize = 1 << 14;
    let threads = executor.concurrency();
    let tasks = threads * (lines.len() / threads / TASK_LINES).clamp(1, TASKS_PER_THREAD);
    // Streams a power of two apart would compete for cache sets.
    let len = lines.len() / tasks / STREAMS * 63 / 64;
    let passes = TASK_LINES.div_ceil(len.max(1) * STREAMS);
    let read = |task: usize, _| {
        let streams: [_; STREAMS] =
            std::array::from_fn(|index| &lines[(STREAMS * task + index) * len..][..len]);
        (0..passes).for_each(|_| loops::read(black_box(streams)));
    };
    (tasks * passes * STREAMS * len * size_of::<Line>()) as f64
        / timer.time(|| executor.run(tasks, &read)).best()
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit").finish_non_exhaustive()
    }
}
