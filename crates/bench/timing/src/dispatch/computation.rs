//! Work of a chosen length.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Duration;

use crate::Timer;

static STEPS_PER_MICROSECOND: LazyLock<f64> = LazyLock::new(|| {
    let (timer, sample) =
        (Timer::new().burst_time(Duration::from_millis(5)), Computation { steps: 10_000 });
    sample.steps as f64 / (1e6 * timer.time(|| black_box(sample).run()).median())
});

/// A chain of dependent multiplications, which takes the same time on every thread.
#[derive(Clone, Copy, Debug)]
pub struct Computation {
    steps: usize,
}

impl Computation {
    /// One of about so many microseconds. The first call takes 30 ms to find the CPU's speed.
    pub fn lasting(microseconds: f64) -> Self {
        Self { steps: (microseconds * *STEPS_PER_MICROSECOND).round() as usize }
    }

    /// Computes it.
    #[inline]
    pub fn run(self) {
        black_box((0..self.steps).fold(black_box(3u64), |value, _| value.wrapping_mul(value) ^ 5));
    }
}
