//! Checking a product's outputs, at about the cost of computing them.

mod exact;
mod reference;
mod repeating;
mod sample;

use std::fmt;

use spinpark_gemm::{Error, Packer};
use spinpark_pool::Executor;

use crate::trial::Outcome;
use crate::{Dtype, Format, Problem, Trial};
pub use reference::{Estimate, ROUNDING};
use sample::check_sample;

impl Outcome<'_> {
    fn x_row(&self, output_row: usize) -> &[f32] {
        let k = self.problem.matrix.k;
        &self.x[output_row / self.problem.experts_per_row() * k..][..k]
    }

    /// The output rows, grouped by expert.
    fn rows_by_expert(&self) -> Vec<Vec<usize>> {
        let mut rows: Vec<_> =
            (0..if self.y.is_empty() { 0 } else { self.problem.output_rows() }).collect();
        rows.sort_by_key(|&row| self.problem.expert(row));
        rows.chunk_by(|&a, &b| self.problem.expert(a) == self.problem.expert(b))
            .map(Vec::from)
            .collect()
    }

    /// Takes an output's `sum` through the epilogue, and compares.
    fn check(&self, row: usize, column: usize, mut sum: Estimate) -> Result<(), VerifyError> {
        let (problem, n) = (self.problem, self.problem.matrix.n);
        if let Some(bias) = &self.bias {
            let bias_row = if problem.layouts.bias.is_some() { row } else { problem.expert(row) };
            sum = sum.plus(bias[bias_row * n + column]);
        }
        sum = sum.activated(problem.epilogue.activation);
        if let Some(old_y) = &self.old_y {
            sum = sum.plus(old_y[row * n + column]);
        }
        sum.rounded(problem.y_dtype).check(self.y[row * n + column], problem.y_dtype, [row, column])
    }
}

impl Estimate {
    /// Whether the output at this place, of type `dtype`, may be `actual`.
    pub fn check(
        self,
        actual: f32,
        dtype: Dtype,
        [row, column]: [usize; 2],
    ) -> Result<(), VerifyError> {
        if self.allows(actual, dtype) {
            return Ok(());
        }
        Err(VerifyError::Wrong { row, column, actual, expected: self.value, bound: self.error })
    }
}

impl Trial<'_> {
    /// Computes the product, checks that every output was written, and compares with an f64
    /// reference: every output of a small product, and some in every row of a large one.
    pub fn verify(&mut self, executor: &dyn Executor) -> Result<(), VerifyError> {
        check_sample(&self.outcome(executor)?).map(drop)
    }
}

/// Covers every output: where [`Trial::verify`] only samples, products on special weights do the rest.
pub fn check_every_output(
    executor: &dyn Executor,
    problem: &Problem,
    packer: &Packer,
) -> Result<(), VerifyError> {
    let complete = check_sample(&Trial::new(executor, problem, packer, 0)?.outcome(executor)?)?;
    match problem.matrix.format {
        _ if complete => Ok(()),
        Format::Blocks(_) => repeating::check(executor, problem, packer),
        _ => exact::check(executor, problem, packer),
    }
}

/// Why [`Trial::verify`] failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VerifyError {
    /// The kernels refused the problem.
    Refused(Error),
    /// An output is further from the reference than rounding explains.
    #[non_exhaustive]
    Wrong {
        /// The output's row.
        row: usize,
        /// The output's column.
        column: usize,
        /// What the kernels gave.
        actual: f32,
        /// The reference.
        expected: f64,
        /// The difference that rounding explains.
        bound: f64,
    },
}

impl From<Error> for VerifyError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(error) => error.fmt(f),
            Self::Wrong { row, column, actual, expected, bound } => {
                write!(f, "y[{row}, {column}] is {actual}, expected {expected} ± {bound:.1e}")
            }
        }
    }
}

impl std::error::Error for VerifyError {}

#[cfg(test)]
mod tests {
    use spinpark_gemm::{Activation, Precision};

    use crate::problem::Epilogue;
    use crate::{Dtype, Format, Matrix, Problem};

    /// Every format and precision, each with other types and another epilogue.
    pub(super) fn problems(m: usize, n: usize, k: usize) -> impl Iterator<Item = Problem> {
        use Activation::*;
        let affine = |bits, group| Format::Affine { bits, group };
        let dense = [Format::F32, Format::F16, Format::Bf16].map(|format| (format, Precision::F32));
        let coded = [
            affine(2, 64),
            affine(4, 32),
            affine(5, 64),
            affine(6, 64),
            affine(8, 128),
            Format::Ternary,
        ]
        .map(|format| [(format, Precision::F32), (format, Precision::Int8)]);
        dense
            .into_iter()
            .chain(coded.concat())
            .chain([(Format::Bf16, Precision::Bf16)])
            .enumerate()
            .map(move |(i, (format, precision))| {
                let dtype = [Dtype::F32, Dtype::F16, Dtype::Bf16][i % 3];
                let matrix = Matrix::new(format, n, k).experts(3).transposed();
                let ids = (0..2 * m as u32).map(|row| row * row % 3).collect();
                let epilogue = Epilogue {
                    bias: (i % 2 == 0).then_some(dtype),
                    activation: [Identity, Relu, Gelu, GeluTanh, Silu][i % 5],
                    accumulate: i % 4 == 1,
                };
                Problem {
                    epilogue,
                    ..Problem::new(matrix, m).dtype(dtype).precision(precision).gather(ids)
                }
            })
    }
}
