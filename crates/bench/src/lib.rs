//! Measuring Spinpark: best-of-N timing, latency percentiles, and seeded problems that check
//! their own results. This crate is the `spinpark` command, and gathers the two libraries under it:
//! [`spinpark_timing`], which needs only the pool, and [`spinpark_problems`].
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

// Public only for `main.rs`, and no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use spinpark_problems::{Dtype, Format, Matrix, Problem, Trial, VerifyError};
pub use spinpark_timing::{Latency, Limit, Timer, Timing, cpu_name, dispatch, mean_seconds};
