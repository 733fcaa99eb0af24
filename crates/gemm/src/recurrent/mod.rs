//! The two operations of a linear attention layer, which keep a state instead of a cache.

mod convolution;
mod delta;
mod delta_panel;

pub use convolution::CausalConv;
pub use delta::DeltaRule;
use spinpark_pool::{Executor, Serial};

/// Fewer multiplications take about as long as handing them to another thread.
const MIN_SHARED_WORK: usize = 1 << 14;

fn executor_for(executor: &dyn Executor, work: usize) -> &dyn Executor {
    if work < MIN_SHARED_WORK { &Serial } else { executor }
}
