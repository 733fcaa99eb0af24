//! Best-of-N timing, latency percentiles, the machine's limits, and what a small job costs on any
//! [`Executor`](spinpark_pool::Executor). It does not depend on the kernels.

pub mod dispatch;
mod latency;
mod limits;
pub mod machine;
pub mod pause;
mod timer;

pub use latency::Latency;
pub use limits::Limit;
pub use machine::cpu_name;
pub use timer::{Timer, Timing, mean_seconds};
