//! The distribution of single calls' times.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

/// Single calls' times, less the cost of reading the clock.
///
/// ```
/// let pool = spinpark_pool::Pool::new(2);
/// let latency = spinpark_bench::Latency::measure(1000, std::time::Duration::ZERO, || pool.run(4, |_, _| ()));
/// assert!(latency.percentile(50.0) <= latency.percentile(99.0));
/// ```
#[derive(Clone, Debug)]
pub struct Latency {
    nanoseconds: Histogram<u64>,
}

impl Latency {
    /// Times each of `calls` calls, idling for `gap` before each.
    pub fn measure(calls: usize, gap: Duration, call: impl FnMut()) -> Self {
        Self::measure_within(calls, Duration::MAX, gap, call)
    }

    /// The same, but it stops early once `time` has passed.
    pub(crate) fn measure_within(
        calls: usize,
        time: Duration,
        gap: Duration,
        call: impl FnMut(),
    ) -> Self {
        Self::record(calls, time, gap, Self::clock_nanoseconds(), call)
    }

    /// What timing an empty call reads.
    pub(crate) fn clock_nanoseconds() -> u64 {
        Self::record(1000, Duration::MAX, Duration::ZERO, 0, || ())
            .nanoseconds
            .value_at_quantile(0.5)
    }

    fn record(
        calls: usize,
        time: Duration,
        gap: Duration,
        clock: u64,
        mut call: impl FnMut(),
    ) -> Self {
        let mut nanoseconds = Histogram::new_with_max(u64::MAX >> 16, 3).expect("valid bounds");
        let first = Instant::now();
        for _ in 0..calls {
            idle(gap);
            let start = Instant::now();
            call();
            let end = Instant::now();
            nanoseconds.saturating_record(((end - start).as_nanos() as u64).saturating_sub(clock));
            if end - first > time {
                break;
            }
        }
        Self { nanoseconds }
    }

    /// How many calls were timed.
    pub(crate) fn calls(&self) -> usize {
        self.nanoseconds.len() as usize
    }

    /// The mean, in seconds.
    pub fn mean(&self) -> f64 {
        self.nanoseconds.mean() * 1e-9
    }

    /// The seconds within which `percent` of the calls returned.
    pub fn percentile(&self, percent: f64) -> f64 {
        self.nanoseconds.value_at_percentile(percent) as f64 * 1e-9
    }
}

/// Sleeping overshoots by some tens of microseconds, so a short gap is spent spinning.
fn idle(gap: Duration) {
    if gap >= Duration::from_millis(1) {
        std::thread::sleep(gap);
    } else if !gap.is_zero() {
        let start = Instant::now();
        while start.elapsed() < gap {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_call_in_fifty_shows_only_in_the_tail() {
        let mut calls = 0;
        let latency = Latency::measure(50, Duration::ZERO, || {
            calls += 1;
            if calls == 7 {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        assert!(latency.percentile(99.0) > 0.019);
        assert!(latency.percentile(50.0) < latency.mean());
    }
}
