//! The size of job from which an executor beats a plain loop.

use std::time::Duration;

use spinpark_pool::Executor;

use super::burst::Job;

/// An executor pays where it takes at most this share of the serial time. One that keeps a small
/// job with its caller ties with the plain loop, so without a margin noise would decide.
const MARGIN: f64 = 0.9;

/// A win with a smaller share of tasks on the workers is noise too.
const LEAST_BY_WORKERS: f64 = 0.05;

/// Sizes rise in steps of √2, to 4 ms. Bisection takes five bursts.
const SMALLEST_US: f64 = 0.125;
const SIZES: u32 = 31;

/// One disturbed burst sends a search far astray, so the result is the median of several.
const SEARCHES: usize = 7;

/// A search's burst has at most so many jobs, and this part of the time of a row.
const JOBS: usize = 1000;
const PART_OF_A_ROW: u32 = 15;

/// The serial seconds of the smallest job that an executor finishes at least 10% sooner than a plain
/// loop, over seven searches. A search in which no job up to 4 ms pays gives infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PaysFrom {
    /// The second lowest.
    pub low: f64,
    /// The middle one.
    pub median: f64,
    /// The second highest.
    pub high: f64,
}

impl PaysFrom {
    /// For jobs with the tasks and the gap of `like`. The executors take turns at searching.
    pub(super) fn measure(
        executors: &[(&str, &dyn Executor)],
        like: Job,
        row_time: Duration,
    ) -> Vec<Self> {
        let mut found = vec![[f64::INFINITY; SEARCHES]; executors.len()];
        for round in 0..SEARCHES {
            for (&(_, executor), found) in executors.iter().zip(&mut found) {
                if executor.concurrency().min(like.tasks) > 1 {
                    found[round] = search(|job_us| {
                        let job = Job { task_us: job_us / like.tasks as f64, ..like };
                        let burst = job.burst(executor, JOBS, row_time / PART_OF_A_ROW);
                        let serial = burst.serial.percentile(50.0);
                        pays(serial, burst.latency.percentile(50.0), burst.by_workers)
                            .then_some(serial)
                    });
                }
            }
        }
        found.into_iter().map(Self::of).collect()
    }

    fn of(mut found: [f64; SEARCHES]) -> Self {
        found.sort_by(f64::total_cmp);
        Self { low: found[1], median: found[SEARCHES / 2], high: found[SEARCHES - 2] }
    }
}

fn pays(serial: f64, shared: f64, by_workers: f64) -> bool {
    shared <= MARGIN * serial && by_workers >= LEAST_BY_WORKERS
}

/// `serial_if_it_pays` tries a job of so many microseconds.
fn search(mut serial_if_it_pays: impl FnMut(f64) -> Option<f64>) -> f64 {
    let (mut sizes, mut smallest) = (0..SIZES, f64::INFINITY);
    while !sizes.is_empty() {
        let middle = sizes.start.midpoint(sizes.end);
        match serial_if_it_pays(SMALLEST_US * (f64::from(middle) / 2.0).exp2()) {
            Some(serial) => (sizes.end, smallest) = (middle, serial),
            None => sizes.start = middle + 1,
        }
    }
    smallest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two threads that share a job for `trip` µs, or keep it if that is faster. The `disturbed`
    /// bursts lose the worker, and jobs that are kept seem a fifth faster than the plain loop.
    fn simulate(trip: f64, disturbed: &[usize]) -> PaysFrom {
        let mut bursts = 0..;
        let mut try_job = |job: f64| {
            let shared = job / 2.0 + trip;
            let is_kept = disturbed.contains(&bursts.next().unwrap()) || shared > job;
            let (time, by_workers) = if is_kept { (0.8 * job, 0.0) } else { (shared, 0.5) };
            pays(job, time, by_workers).then_some(job)
        };
        PaysFrom::of(std::array::from_fn(|_| search(&mut try_job)))
    }

    #[test]
    fn three_disturbed_bursts_leave_the_median_within_a_step_of_the_truth() {
        for trip in [0.1, 0.7, 30.0, 900.0] {
            let truth = trip / (MARGIN - 0.5);
            for first in 0..35 {
                let PaysFrom { low, median, high } =
                    simulate(trip, &[first, first + 5, first + 11]);
                assert!((truth..truth * 1.42).contains(&median), "{trip}, {first}: {median}");
                assert!(low <= median && median <= high);
            }
        }
    }

    #[test]
    fn searches_that_disagree_show_in_the_range() {
        let PaysFrom { low, median, high } = simulate(0.7, &[0, 5]);
        assert!(low == median && high > 10.0 * median);
        assert_eq!(simulate(1e4, &[]).low, f64::INFINITY);
    }
}
