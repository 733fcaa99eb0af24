//! Seeded matrix products that check their own results. Start at [`Problem`].
//!
//! ```
//! use spinpark_pool::Serial;
//! use spinpark_problems::{Format, Matrix, Problem};
//!
//! let matrix = Matrix::new(Format::F32, 64, 128);
//! let weights = matrix.pack(&Serial)?;
//! Problem::new(matrix, 4).trial(&weights).verify(&Serial)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
mod blocks;
mod call;
mod data;
mod layout;
mod matrix;
mod problem;
mod stored;
mod trial;
mod verify;

pub use matrix::Matrix;
pub use problem::Problem;
pub use spinpark_gemm::{Dtype, Format};
pub use trial::Trial;
pub use verify::VerifyError;

/// For the `spinpark` command. Like the hidden fields and methods, these are no part of the API.
#[doc(hidden)]
pub mod internals {
    pub use crate::array::{Array, round, widen};
    pub use crate::blocks::DISTINCT_ROWS;
    pub use crate::call::Operands;
    pub use crate::data::{Stream, noise};
    pub use crate::layout::Tensor;
    pub use crate::matrix::{Parameter, Values};
    pub use crate::problem::{Epilogue, Layouts};
    pub use crate::verify::{Estimate, ROUNDING, check_every_output};
}
