//! The distribution of single calls' times.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::pause;

/// With fewer calls beyond it, a percentile is mostly chance.
const CALLS_BEYOND_A_PERCENTILE: f64 = 10.0;

/// Single calls' times, less the cost of reading the clock.
///
/// ```
/// let pool = spinpark_pool::Pool::new(2);
/// let latency = spinpark_timing::Latency::measure(1000, std::time::Duration::ZERO, || pool.run(4, |_, _| ()));
/// assert!(latency.percentile(50.0) <= latency.percentile(99.0));
/// ```
#[derive(Clone, Debug)]
pub struct Latency {
    nanoseconds: Histogram<u64>,
}

impl Latency {
    /// Times each of `calls` calls, idling for `gap` before each. A call during which the process
    /// stood still is made again, if the program [watches](crate::pause::watch) for that.
    pub fn measure(calls: usize, gap: Duration, call: impl FnMut()) -> Self {
        Self::empty().record(calls, Duration::MAX, gap, Self::clock_nanoseconds(), call)
    }

    pub(crate) fn empty() -> Self {
        Self { nanoseconds: Histogram::new_with_max(u64::MAX >> 16, 3).expect("valid bounds") }
    }

    /// What timing an empty call reads.
    pub(crate) fn clock_nanoseconds() -> u64 {
        Self::empty()
            .record(1000, Duration::MAX, Duration::ZERO, 0, || ())
            .nanoseconds
            .value_at_quantile(0.5)
    }

    /// Stops early once the calls that count, with their gaps, have taken `time`.
    pub(crate) fn record(
        mut self,
        calls: usize,
        time: Duration,
        gap: Duration,
        clock: u64,
        mut call: impl FnMut(),
    ) -> Self {
        let (mut spent, mut last_end) = (Duration::ZERO, Instant::now());
        for _ in 0..calls {
            let (since, start, end) = pause::without(|| {
                idle(gap);
                let start = Instant::now();
                call();
                let end = Instant::now();
                (std::mem::replace(&mut last_end, end), start, end)
            });
            self.nanoseconds
                .saturating_record(((end - start).as_nanos() as u64).saturating_sub(clock));
            spent += end - since;
            if spent > time {
                break;
            }
        }
        self
    }

    pub(crate) fn merged(mut self, other: &Self) -> Self {
        self.nanoseconds.add(&other.nanoseconds).expect("the same bounds");
        self
    }

    /// How many calls were timed.
    pub fn calls(&self) -> usize {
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

    /// The same, if at least ten calls lie beyond it: p50 takes 20 calls, and p99 takes 1,000.
    /// 100 is the longest call, however few there are.
    pub fn supported_percentile(&self, percent: f64) -> Option<f64> {
        let needed = (100.0 * CALLS_BEYOND_A_PERCENTILE / (100.0 - percent)).round();
        (percent >= 100.0 || self.calls() as f64 >= needed).then(|| self.percentile(percent))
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

    #[test]
    fn a_percentile_needs_ten_calls_beyond_it() {
        for (percent, needed) in [(50.0, 20), (99.0, 1000), (99.9, 10_000), (99.99, 100_000)] {
            let [short, enough] =
                [needed - 1, needed].map(|calls| Latency::measure(calls, Duration::ZERO, || ()));
            assert_eq!(short.supported_percentile(percent), None);
            assert_eq!(enough.supported_percentile(percent), Some(enough.percentile(percent)));
            assert!(short.supported_percentile(100.0).is_some());
        }
    }
}
