//! The work that every pool is given.

use std::hint::black_box;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use spinpark_bench::Timer;
use spinpark_pool::Pool;

static STEPS_PER_MICROSECOND: LazyLock<f64> =
    LazyLock::new(|| 10_000.0 / (Timer::new().time(|| compute(black_box(10_000))).best() * 1e6));

#[inline(never)]
fn compute(steps: usize) {
    black_box((0..steps).fold(black_box(1.0f32), |value, _| value * 0.5 + 1.0));
}

pub struct Job {
    steps: Vec<usize>,
    /// One for each task, or one that all share.
    counters: Vec<CachePadded<AtomicUsize>>,
}

impl Job {
    /// Tasks that only add to one shared counter.
    pub fn tiny(tasks: usize) -> Self {
        Self { steps: vec![0; tasks], counters: vec![CachePadded::default()] }
    }

    /// Tasks that compute for this many microseconds each.
    pub fn lasting(microseconds: impl IntoIterator<Item = f64>) -> Self {
        let steps: Vec<_> = microseconds
            .into_iter()
            .map(|us| (us * *STEPS_PER_MICROSECOND).max(1.0) as usize)
            .collect();
        Self { counters: steps.iter().map(|_| CachePadded::default()).collect(), steps }
    }

    /// So many microseconds in all, in equal tasks.
    pub fn even(microseconds: f64, tasks: usize) -> Self {
        Self::lasting(vec![microseconds / tasks as f64; tasks])
    }

    pub fn run_on(&self, pool: &Pool) {
        pool.run(self.tasks(), |index, _| self.task(index));
    }

    pub fn run_as_loop(&self) {
        (0..self.tasks()).for_each(|index| self.task(index));
    }

    pub fn tasks(&self) -> usize {
        self.steps.len()
    }

    #[inline]
    pub fn task(&self, index: usize) {
        let counter = match self.steps[index] {
            0 => 0,
            steps => {
                compute(steps);
                index
            }
        };
        self.counters[counter].fetch_add(1, Relaxed);
    }

    /// Panics unless all tasks have run equally often.
    pub fn check(&self) {
        let counts: Vec<_> = self.counters.iter().map(|counter| counter.load(Relaxed)).collect();
        let whole_jobs = counts.iter().sum::<usize>().is_multiple_of(self.tasks());
        assert!(whole_jobs && counts.iter().all(|&count| count == counts[0]), "a pool lost tasks");
    }
}
