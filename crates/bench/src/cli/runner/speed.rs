//! A timing, set against the problem's size and the machine's limits.

use std::fmt;

use crate::Timing;
use crate::cli::console::{significant, time};

pub(in crate::cli) struct Speed {
    pub(in crate::cli) timing: Timing,
    pub(in crate::cli) operations: f64,
    pub(in crate::cli) bytes: f64,
    pub(super) peak: Option<f64>,
    pub(super) bandwidth: Option<f64>,
}

impl Speed {
    /// In billions a second, in the best burst, as the limits are.
    pub(super) fn rate(&self, amount: f64) -> f64 {
        amount / self.timing.best() / 1e9
    }

    /// The percentage of the limit that binds, and that limit's name.
    pub(super) fn share_of_limit(&self) -> Option<(f64, &'static str)> {
        let (compute, memory) = (self.operations / self.peak?, self.bytes / self.bandwidth?);
        let limit = if compute >= memory { "multiplier peak" } else { "read bandwidth" };
        Some((100.0 * compute.max(memory) / self.timing.best(), limit))
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [best, median] = [self.timing.best(), self.timing.median()].map(time);
        let spread = self.timing.spread();
        let spread = spread.map_or("unknown".into(), |spread| format!("{:.1}%", 100.0 * spread));
        let [gflops, gbs] =
            [self.operations, self.bytes].map(|amount| significant(self.rate(amount), 3));
        write!(f, "best {best}, median {median}, spread {spread}; {gflops} GFLOP/s, {gbs} GB/s, ")?;
        match self.share_of_limit() {
            Some((percent, limit)) => write!(f, "{percent:.0}% of the {limit}"),
            None => f.write_str("too little memory to measure the limit"),
        }
    }
}
