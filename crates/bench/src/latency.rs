//! The distribution of single calls' times.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

/// Single calls' times, less the cost of reading the clock.
#[derive(Clone, Debug)]
pub struct Latency {
    nanoseconds: Histogram<u64>,
}

impl Latency {
    /// Times each of `calls` calls, sleeping for `gap` before each.
    pub fn measure(calls: usize, gap: Duration, call: impl FnMut()) -> Self {
        let clock = Self::record(1000, Duration::ZERO, 0, || ()).nanoseconds.value_at_quantile(0.5);
        Self::record(calls, gap, clock, call)
    }

    fn record(calls: usize, gap: Duration, clock: u64, mut call: impl FnMut()) -> Self {
        let mut nanoseconds = Histogram::new_with_max(u64::MAX >> 16, 3).expect("valid bounds");
        for _ in 0..calls {
            if !gap.is_zero() {
                std::thread::sleep(gap);
            }
            let start = Instant::now();
            call();
            nanoseconds
                .saturating_record((start.elapsed().as_nanos() as u64).saturating_sub(clock));
        }
        Self { nanoseconds }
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
