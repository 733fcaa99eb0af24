//! Best-of-N timing.

use std::time::{Duration, Instant};

use crate::pause::{self, TRIES};

/// The mean time of `calls` calls in a row, in seconds.
///
/// ```
/// let nap = std::time::Duration::from_millis(1);
/// assert!(spinpark_timing::mean_seconds(3, || std::thread::sleep(nap)) >= 1e-3);
/// ```
pub fn mean_seconds(calls: usize, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..calls {
        call();
    }
    start.elapsed().as_secs_f64() / calls as f64
}

/// Times a call in bursts, after a warm-up as long as one burst. A burst in which the process
/// stood still is taken again.
///
/// ```
/// let timer = spinpark_timing::Timer::new().bursts(3).burst_time(std::time::Duration::from_millis(5));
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
    pub fn within(self, time: Duration, calls: usize) -> Self {
        let burst_time = time / u32::try_from(self.bursts + 1).unwrap_or(u32::MAX);
        Self { burst_time, time_limit: time, call_limit: calls.max(1), ..self }
    }

    /// Warms up, which also finds how many calls fill a burst, and then times the bursts.
    pub fn time(&self, mut call: impl FnMut()) -> Timing {
        self.time_runs(|calls| mean_seconds(calls, &mut call))
    }

    /// `run(calls)` makes so many calls, and gives their mean time.
    fn time_runs(&self, mut run: impl FnMut(usize) -> f64) -> Timing {
        let (timing, first_call) = self.attempt(&mut run);
        // Nothing comes before the first call, so a pause in it shows only now.
        if pause::shows_in(first_call, timing.median()) { self.attempt(&mut run).0 } else { timing }
    }

    /// Also returns the time of the first call.
    fn attempt(&self, run: impl FnMut(usize) -> f64) -> (Timing, f64) {
        let bursts = self.bursts.min(self.call_limit);
        let mut watch = Stopwatch { run, pace: f64::INFINITY, spent: 0.0 };
        let (first_call, mut calls, most) = (watch.take(1), 1, self.call_limit / bursts);
        while calls < most && watch.spent < self.burst_time.as_secs_f64() {
            // Growing runs keep the clock's cost out of a short call's count.
            let more = (calls / 8 + 1).min(most - calls);
            watch.take(more);
            calls += more;
        }
        let mut seconds = vec![watch.take(calls)];
        while seconds.len() < bursts && watch.spent < self.time_limit.as_secs_f64() {
            seconds.push(watch.take(calls));
        }
        seconds.sort_by(f64::total_cmp);
        (Timing { calls: calls * seconds.len(), seconds }, first_call)
    }
}

/// Times runs of calls, and leaves out those with a pause.
struct Stopwatch<F> {
    run: F,
    /// The seconds of one call in the last run.
    pace: f64,
    /// The seconds of all runs that count.
    spent: f64,
}

impl<F: FnMut(usize) -> f64> Stopwatch<F> {
    /// The mean time of `calls` calls.
    fn take(&mut self, calls: usize) -> f64 {
        let mut best = f64::INFINITY;
        for _ in 0..TRIES {
            let pauses = pause::count();
            best = best.min((self.run)(calls));
            let held_up = pause::shows_in(best * calls as f64, self.pace * calls as f64);
            if !held_up && pause::count() == pauses {
                break;
            }
        }
        (self.pace, self.spent) = (best, self.spent + best * calls as f64);
        best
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
    pub fn mean(&self) -> f64 {
        self.seconds.iter().sum::<f64>() / self.seconds.len() as f64
    }

    /// The range of the middle half of the bursts, as a share of the median. One has none.
    pub fn spread(&self) -> Option<f64> {
        let quarter = self.seconds.len() / 4;
        let range = self.seconds[self.seconds.len() - 1 - quarter] - self.seconds[quarter];
        (self.seconds.len() > 1).then(|| range / self.median())
    }

    /// How many calls were timed.
    pub fn calls(&self) -> usize {
        self.calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls that take `seconds` each, with 3 s of pause in the `paused` ones. Also counts them.
    fn simulate(timer: &Timer, seconds: f64, paused: &[usize]) -> (Timing, usize) {
        let mut made = 0;
        let timing = timer.time_runs(|calls| {
            let pauses = paused.iter().filter(|call| (made..made + calls).contains(call)).count();
            made += calls;
            seconds + 3.0 * pauses as f64 / calls as f64
        });
        (timing, made)
    }

    #[test]
    fn a_slow_call_runs_once_to_warm_up_and_once_in_each_burst() {
        let (timing, calls) = simulate(&Timer::new().bursts(3), 0.2, &[]);
        assert_eq!((timing.seconds, calls), (vec![0.2; 3], 4));
    }

    #[test]
    fn a_pause_changes_nothing_wherever_it_falls() {
        let timer = Timer::new().bursts(9).within(Duration::from_millis(500), usize::MAX);
        for seconds in [21e-6, 3e-3, 0.07, 2.0] {
            let (clean, calls) = simulate(&timer, seconds, &[]);
            for call in (0..calls).step_by(calls / 100 + 1) {
                for paused in [&[call][..], &[call, call + 2 + calls / 3]] {
                    let timing = simulate(&timer, seconds, paused).0;
                    assert_eq!(
                        (&timing.seconds, timing.calls),
                        (&clean.seconds, clean.calls),
                        "{paused:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_call_that_stays_slower_is_believed() {
        let mut runs = [0.2, 0.2].into_iter();
        let timing = Timer::new().bursts(3).time_runs(|_| runs.next().unwrap_or(0.9));
        assert_eq!(timing.seconds, [0.2, 0.9, 0.9]);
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
