//! Best-of-N timing.

use std::time::{Duration, Instant};

/// The mean time of `calls` calls in a row, in seconds.
///
/// ```
/// let nap = std::time::Duration::from_millis(1);
/// assert!(spinpark_bench::mean_seconds(3, || std::thread::sleep(nap)) >= 1e-3);
/// ```
pub fn mean_seconds(calls: usize, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..calls {
        call();
    }
    start.elapsed().as_secs_f64() / calls as f64
}

/// Times a call in bursts, after a warm-up as long as one burst.
///
/// ```
/// let timer = spinpark_bench::Timer::new().bursts(3).burst_time(std::time::Duration::from_millis(5));
/// let timing = timer.time(|| _ = std::hint::black_box(2f64).sqrt());
/// assert!(timing.best() <= timing.median());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Timer {
    bursts: usize,
    burst_time: Duration,
    time_limit: Duration,
    call_limit: usize,
}

impl Default for Timer {
    fn default() -> Self {
        Self {
            bursts: 5,
            burst_time: Duration::from_millis(100),
            time_limit: Duration::MAX,
            call_limit: usize::MAX,
        }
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

    /// Stops after about `time` in all, or `calls` timed calls, though never before the first.
    pub(crate) fn within(self, time: Duration, calls: usize) -> Self {
        let burst_time = time / u32::try_from(self.bursts + 1).unwrap_or(u32::MAX);
        Self { burst_time, time_limit: time, call_limit: calls.max(1), ..self }
    }

    /// Warms up, which also finds how many calls fill a burst, and then times the bursts.
    pub fn time(&self, mut call: impl FnMut()) -> Timing {
        let bursts = self.bursts.min(self.call_limit);
        let (start, most) = (Instant::now(), self.call_limit / bursts);
        let mut calls = 0;
        while calls == 0 || calls < most && start.elapsed() < self.burst_time {
            // Growing runs keep the clock's cost out of a short call's count.
            let more = (calls / 8 + 1).min(most - calls);
            mean_seconds(more, &mut call);
            calls += more;
        }
        let in_time =
            (0..bursts).take_while(|&burst| burst == 0 || start.elapsed() < self.time_limit);
        let mut seconds: Vec<_> = in_time.map(|_| mean_seconds(calls, &mut call)).collect();
        seconds.sort_by(f64::total_cmp);
        Timing { calls: calls * seconds.len(), seconds }
    }
}

/// The seconds that one call took in each burst, as [`Timer::time`] gives them.
#[derive(Clone, Debug)]
pub struct Timing {
    seconds: Vec<f64>,
    calls: usize,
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

    /// Over all bursts.
    pub(crate) fn mean(&self) -> f64 {
        self.seconds.iter().sum::<f64>() / self.seconds.len() as f64
    }

    /// The range of the middle half of the bursts, as a share of the median. One has none.
    pub(crate) fn spread(&self) -> Option<f64> {
        let quarter = self.seconds.len() / 4;
        let range = self.seconds[self.seconds.len() - 1 - quarter] - self.seconds[quarter];
        (self.seconds.len() > 1).then(|| range / self.median())
    }

    /// How many calls were timed.
    pub(crate) fn calls(&self) -> usize {
        self.calls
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

    #[test]
    fn either_limit_ends_the_timing() {
        for limit in [1, 3, 5, 100] {
            assert_eq!(
                Timer::new().within(Duration::from_secs(600), limit).time(|| ()).calls(),
                limit
            );
        }
        let nap = Duration::from_millis(2);
        let timing = Timer::new().within(nap, 100).time(|| std::thread::sleep(nap));
        assert_eq!((timing.calls(), timing.spread()), (1, None));
    }
}
