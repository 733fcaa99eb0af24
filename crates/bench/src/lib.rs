//! Measuring Spinpark: best-of-N timing, latency percentiles, and seeded problems that check
//! their own results. No kernel depends on this crate.
//!
//! ```
//! use spinpark_bench::{Format, Matrix, Problem, Timer};
//! use spinpark_pool::Serial;
//!
//! let matrix = Matrix::new(Format::F32, 64, 128);
//! let weights = matrix.pack(&Serial)?;
//! let mut trial = Problem::new(matrix, 4).trial(&weights);
//! trial.verify(&Serial)?;
//! let timing = Timer::new().time(|| trial.run(&Serial));
//! assert!(timing.best() <= timing.median());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod data;
mod latency;
mod machine;
mod matrix;
mod problem;
mod reference;
mod timer;

pub use data::Dtype;
pub use latency::Latency;
pub use machine::cpu_name;
pub use matrix::{Format, Matrix};
pub use problem::{Problem, Trial, VerifyError};
pub use timer::{Timer, Timing, mean_seconds};
