//! Timing several contenders fairly on a machine whose speed drifts.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use spinpark_bench::Timer;

const BURST_TIME: Duration = Duration::from_millis(25);
/// Cold runs rotate through this much, many times an L3 cache.
pub const COLD_BYTES: usize = 256 << 20;

/// A name, and a function that warms up, times one burst and returns the seconds of one call.
pub struct Contender<'a> {
    name: String,
    burst: Box<dyn FnMut() -> f64 + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: &str, mut call: impl FnMut() + 'a) -> Self {
        Self::with_burst(name, move || burst(&mut call))
    }

    pub fn with_burst(name: &str, burst: impl FnMut() -> f64 + 'a) -> Self {
        Self { name: name.into(), burst: Box::new(burst) }
    }
}

pub fn timer() -> Timer {
    Timer::new().bursts(1).burst_time(BURST_TIME)
}

pub fn burst(call: impl FnMut()) -> f64 {
    timer().time(call).best()
}

/// One contender's seconds in each round.
pub struct Laps {
    pub name: String,
    seconds: Vec<f64>,
}

impl Laps {
    pub fn median(&self) -> f64 {
        median(self.seconds.clone())
    }

    /// The median over the rounds of `other`'s time divided by this one's.
    pub fn speed_up_over(&self, other: &Self) -> f64 {
        median(
            other.seconds.iter().zip(&self.seconds).map(|(theirs, ours)| theirs / ours).collect(),
        )
    }
}

pub fn race(rounds: u16, contenders: Vec<Contender<'_>>) -> Vec<Laps> {
    race_until(contenders, |round, _| round == rounds)
}

/// Runs rounds until `enough(rounds so far, laps)`.
pub fn race_until(
    mut contenders: Vec<Contender<'_>>,
    enough: impl Fn(u16, &[Laps]) -> bool,
) -> Vec<Laps> {
    let mut laps: Vec<_> =
        contenders.iter().map(|c| Laps { name: c.name.clone(), seconds: Vec::new() }).collect();
    for round in 1.. {
        for (contender, laps) in contenders.iter_mut().zip(&mut laps) {
            let_workers_sleep();
            laps.seconds.push((contender.burst)());
        }
        if enough(round, &laps) {
            break;
        }
    }
    laps
}

/// The peer that does best against us, round by round.
pub fn fastest<'a>(ours: &Laps, peers: impl IntoIterator<Item = &'a Laps>) -> &'a Laps {
    let closest =
        peers.into_iter().min_by(|a, b| ours.speed_up_over(a).total_cmp(&ours.speed_up_over(b)));
    closest.expect("at least one peer")
}

/// Waits until the last contender's workers have stopped spinning.
pub fn let_workers_sleep() {
    let start = Instant::now();
    while cores_used(|| std::thread::sleep(Duration::from_millis(10))) > 0.05 {
        assert!(start.elapsed() < Duration::from_secs(10), "some library's workers never sleep");
    }
}

/// The process's CPU time during `work`, as a share of the time that passed.
pub fn cores_used(work: impl FnOnce()) -> f64 {
    let (cpu, wall) = (ProcessTime::now(), Instant::now());
    work();
    cpu.elapsed().as_secs_f64() / wall.elapsed().as_secs_f64()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn least(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
