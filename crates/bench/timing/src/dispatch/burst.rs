//! Timing one kind of job for a short while: first as a plain loop, and then on an executor.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use spinpark_pool::{Executor, Serial};

use super::computation::Computation;
use super::tally::Tally;
use crate::{Latency, pause};

/// Long enough for an executor's workers to wake, and for it to learn how long the job takes.
/// During the plain loop's, the last executor's workers go to sleep.
const WARM_UP: Duration = Duration::from_millis(2);

pub(super) static CLOCK_NANOSECONDS: LazyLock<u64> = LazyLock::new(Latency::clock_nanoseconds);

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) tasks: usize,
    pub(super) task_us: f64,
    pub(super) gap_us: f64,
}

pub(super) struct Burst {
    pub(super) serial: Latency,
    pub(super) latency: Latency,
    pub(super) by_workers: f64,
    /// Of the executor's timed jobs, with their gaps.
    pub(super) elapsed: Duration,
}

impl Job {
    /// Times at most so many `jobs`, for about `time`, and always one.
    pub(super) fn burst(self, executor: &dyn Executor, jobs: usize, time: Duration) -> Burst {
        // Another thread may take the signal, and count a pause too late for its own sample.
        pause::without(|| {
            let serial = self.time_on(&Serial, jobs, time / 2).0;
            let (latency, by_workers, elapsed) = self.time_on(executor, jobs, time);
            Burst { serial, latency, by_workers, elapsed }
        })
    }

    fn time_on(
        self,
        executor: &dyn Executor,
        jobs: usize,
        time: Duration,
    ) -> (Latency, f64, Duration) {
        let (computation, tally) = (Computation::lasting(self.task_us), &Tally::new(executor));
        // Workers read the closure, so it shares no cache line with what the caller writes.
        let task = CachePadded::new(move |_, worker| {
            computation.run();
            tally.count(worker);
        });
        let (key, gap) = (self.key(), Duration::from_secs_f64(self.gap_us / 1e6));
        let record = |empty: Latency, jobs, time| {
            let mut made = 0;
            let latency = empty.record(jobs, time, gap, *CLOCK_NANOSECONDS, || {
                made += 1;
                executor.run_keyed(key, self.tasks, &*task);
            });
            (latency, tally.take_share(made * self.tasks))
        };
        // Making or freeing a histogram after the warm-up could let the workers fall asleep again.
        let empty = Latency::empty();
        let _warm_up = record(Latency::empty(), usize::MAX, WARM_UP);
        let start = Instant::now();
        let (latency, by_workers) = record(empty, jobs, time);
        (latency, by_workers, start.elapsed())
    }

    /// All jobs have one closure type, so without a key a pool would judge each by the last row's.
    fn key(self) -> usize {
        let mut hasher = DefaultHasher::new();
        [self.task_us, self.gap_us].map(f64::to_bits).hash(&mut hasher);
        hasher.finish() as usize
    }
}
