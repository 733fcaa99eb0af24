//! Best-of-N timing, latency percentiles, the machine's limits, and what a small job costs on any
//! [`Executor`](spinpark_pool::Executor). It does not depend on the kernels.
//!
//! ```
//! use spinpark_pool::Pool;
//! use spinpark_timing::Timer;
//!
//! let pool = Pool::new(2);
//! let timing = Timer::new().time(|| pool.run(4, |_, _| {}));
//! println!("a job of four empty tasks takes {:.2} µs", 1e6 * timing.median());
//! ```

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
