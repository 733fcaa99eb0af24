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

// Part of the problem model is reached only from the command.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod array;
mod blocks;
mod call;
// Public only for `main.rs`, and no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod data;
mod latency;
mod layout;
mod limits;
mod machine;
mod matrix;
mod pause;
mod problem;
mod stored;
mod timer;
mod trial;
mod verify;

pub use latency::Latency;
pub use limits::Limit;
pub use machine::cpu_name;
pub use matrix::Matrix;
pub use problem::Problem;
pub use spinpark_gemm::{Dtype, Format};
pub use timer::{Timer, Timing, mean_seconds};
pub use trial::Trial;
pub use verify::VerifyError;
