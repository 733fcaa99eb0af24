//! A product to be checked and timed.

use std::fmt;

use spinpark_gemm::{Error, Gemm, Precision, Weights};
use spinpark_pool::Executor;

use crate::data::{Float, Operands, typed, widen};
use crate::reference::{WeightRow, round_row};
use crate::{Dtype, Matrix};

/// Verification samples at least this many outputs, and at least one in every row.
const SAMPLES: usize = 256;

/// The description of a product on seeded data.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Problem {
    /// The weights.
    pub matrix: Matrix,
    /// The rows of `x`.
    pub m: usize,
    /// The type of `x` and `y`.
    pub dtype: Dtype,
    /// How activations enter the product.
    pub precision: Precision,
    /// Each output row's expert, the same number for each row of `x`.
    pub ids: Option<Vec<u32>>,
}

impl Problem {
    /// `m` rows of f32 by `matrix`.
    pub fn new(matrix: Matrix, m: usize) -> Self {
        Self { matrix, m, dtype: Dtype::default(), precision: Precision::default(), ids: None }
    }

    /// Sets the type of `x` and `y`.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    /// Sets the precision.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Makes it a gathered product.
    pub fn gather(self, ids: Vec<u32>) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Two for each weight that an output row meets: a multiplication and an addition.
    pub fn operations(&self) -> f64 {
        2.0 * self.output_rows() as f64 * self.matrix.n as f64 * self.matrix.k as f64
    }

    fn output_rows(&self) -> usize {
        self.ids.as_ref().map_or(self.m, Vec::len)
    }

    /// Makes `x` and `y`, to be run with the `weights` that [`Matrix::pack`] gave.
    pub fn trial<'w>(&self, weights: &'w Weights) -> Trial<'w> {
        let operands =
            Operands::new(self.dtype, self.m * self.matrix.k, self.output_rows() * self.matrix.n);
        Trial { problem: self.clone(), weights, operands }
    }
}

/// A [`Problem`] with its data.
pub struct Trial<'w> {
    problem: Problem,
    weights: &'w Weights,
    operands: Operands,
}

impl Trial<'_> {
    /// Computes the product once.
    ///
    /// # Panics
    /// If the kernels refuse the problem, which [`verify`](Self::verify) reports as an error.
    pub fn run(&mut self, executor: &dyn Executor) {
        self.try_run(executor).expect("a valid problem");
    }

    fn try_run(&mut self, executor: &dyn Executor) -> Result<(), Error> {
        let Problem { m, precision, ref ids, .. } = self.problem;
        typed!((x, y) = &mut self.operands => {
            let gemm = Gemm::new(x, m, self.weights).precision(precision);
            ids.as_ref().map_or(gemm, |ids| gemm.gather(ids, ids.len() / m.max(1))).run(executor, y)
        })
    }

    /// Computes the product, checks that every output was written, and compares a sample from
    /// every row with an f64 reference.
    pub fn verify(&mut self, executor: &dyn Executor) -> Result<(), VerifyError> {
        typed!((_, y) = &mut self.operands => y.fill(Float::round(f32::NAN)));
        self.try_run(executor)?;
        self.check(&self.y())
    }

    /// The input, as f32.
    pub fn x(&self) -> Vec<f32> {
        typed!((x, _) = &self.operands => widen(x))
    }

    /// The last run's output, as f32.
    pub fn y(&self) -> Vec<f32> {
        typed!((_, y) = &self.operands => widen(y))
    }

    fn check(&self, y: &[f32]) -> Result<(), VerifyError> {
        let Problem { matrix, m, dtype, precision, ref ids } = self.problem;
        let (x, rows, Matrix { n, k, .. }) = (self.x(), self.problem.output_rows(), matrix);
        let unwritten = y.iter().position(|value| !value.is_finite());
        let mut rng = fastrand::Rng::with_seed(0);
        for row in 0..if y.is_empty() { 0 } else { rows } {
            let x = &x[row / (rows / m) * k..][..k];
            let rounded = round_row(x, matrix.format, precision);
            let expert = ids.as_ref().map_or(0, |ids| ids[row] as usize);
            let sampled = std::iter::repeat_with(|| rng.usize(..n)).take(SAMPLES.div_ceil(rows));
            let suspect = unwritten.filter(|at| at / n == row).map(|at| at % n);
            for column in sampled.chain([n - 1]).chain(suspect) {
                let (expected, error) =
                    WeightRow::new(&matrix, expert * n + column)?.expect(x, &rounded);
                let bound = error + dtype.rounding_error(expected.abs() + error);
                let actual = y[row * n + column];
                if actual.is_nan() || (f64::from(actual) - expected).abs() > bound {
                    return Err(VerifyError::Wrong { row, column, actual, expected, bound });
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").field("problem", &self.problem).finish_non_exhaustive()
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
    use spinpark_pool::Serial;

    use super::*;
    use crate::Format;

    #[test]
    fn right_results_pass_and_wrong_ones_fail() {
        let affine = |bits, group| Format::Affine { bits, group };
        let dense = [Format::F32, Format::F16, Format::Bf16].map(|format| (format, Precision::F32));
        let coded = [affine(4, 32), affine(8, 128), Format::Ternary]
            .map(|format| [(format, Precision::F32), (format, Precision::Int8)]);
        for (format, precision) in dense.into_iter().chain(coded.concat()) {
            for dtype in [Dtype::F32, Dtype::F16, Dtype::Bf16] {
                let matrix = Matrix::new(format, 21, 300).experts(3).transposed();
                let weights = matrix.pack(&Serial).unwrap();
                let problem = Problem::new(matrix, 2).dtype(dtype).precision(precision);
                let mut trial = problem.gather(vec![2, 0, 1, 2]).trial(&weights);
                trial.verify(&Serial).unwrap();
                for damage in [0.05, f32::NAN] {
                    let mut y = trial.y();
                    y[41] += damage;
                    let error = trial.check(&y).unwrap_err().to_string();
                    assert!(error.starts_with("y[1, 20] is "), "{format:?}: {error}");
                }
            }
        }
    }
}
