//! Best-of-N timing.

use std::time::{Duration, Instant};

/// The mean time of `calls` calls in a row, in seconds.
pub fn mean_seconds(calls: usize, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..calls {
        call();
    }
    start.elapsed().as_secs_f64() / calls as f64
}

/// Times a call in bursts, after a warm-up as long as one burst.
#[derive(Clone, Debug)]
#[must_use]
pub struct Timer {
    bursts: usize,
    burst_time: Duration,
}

impl Default for Timer {
    fn default() -> Self {
        Self { bursts: 5, burst_time: Duration::from_millis(100) }
    }
}

impl Timer {
    /// Five bursts of 100 ms.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of bursts, at least one.
    pub fn bursts(self, bursts: usize) -> Self {
        Self { bursts: bursts.max(1), ..self }
    }

    /// About how long a burst lasts. It always has at least one call.
    pub fn burst_time(self, burst_time: Duration) -> Self {
        Self { burst_time, ..self }
    }

    /// Warms up, which also finds how many calls fill a burst, and then times the bursts.
    pub fn time(&self, mut call: impl FnMut()) -> Timing {
        let start = Instant::now();
        let mut calls = 0;
        while calls == 0 || start.elapsed() < self.burst_time {
            // Growing runs keep the clock's cost out of a short call's count.
            let more = calls / 8 + 1;
            mean_seconds(more, &mut call);
            calls += more;
        }
        let mut seconds: Vec<_> =
            (0..self.bursts).map(|_| mean_seconds(calls, &mut call)).collect();
        seconds.sort_by(f64::total_cmp);
        Timing { seconds }
    }
}

/// The seconds that one call took, in each burst.
#[derive(Clone, Debug)]
pub struct Timing {
    seconds: Vec<f64>,
}

impl Timing {
    /// In the fastest burst.
    pub fn best(&self) -> f64 {
        self.seconds[0]
    }

    /// In the middle burst.
    pub fn median(&self) -> f64 {
        self.seconds[self.seconds.len() / 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_call_runs_once_to_warm_up_and_once_in_each_burst() {
        let (mut calls, nap) = (0, Duration::from_millis(2));
        let timing = Timer::new().bursts(3).burst_time(nap / 2).time(|| {
            calls += 1;
            std::thread::sleep(nap);
        });
        assert_eq!(calls, 4);
        assert!(nap.as_secs_f64() <= timing.best() && timing.best() <= timing.median());
    }
}
