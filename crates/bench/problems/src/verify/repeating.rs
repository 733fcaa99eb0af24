//! Checking every output of a large product on ggml's types, whose sums cannot be made exact.
//!
//! The weights' rows are drawn from a few, so a row of `x` has only that many sums to compute.

use spinpark_gemm::Packer;
use spinpark_pool::Executor;

use super::reference::WeightRow;
use super::{Outcome, VerifyError};
use crate::blocks::DISTINCT_ROWS;
use crate::matrix::Values;
use crate::{Matrix, Problem, Trial};

pub(super) fn check(
    executor: &dyn Executor,
    problem: &Problem,
    packer: &Packer,
) -> Result<(), VerifyError> {
    check_outcome(&Trial::new(executor, &repeating(problem), packer, 0)?.outcome(executor)?)
}

fn repeating(problem: &Problem) -> Problem {
    Problem { matrix: Matrix { values: Values::Repeating, ..problem.matrix }, ..problem.clone() }
}

fn check_outcome(outcome: &Outcome<'_>) -> Result<(), VerifyError> {
    let (problem, matrix) = (outcome.problem, outcome.problem.matrix);
    let originals = Matrix { values: Values::Noise, ..matrix };
    let originals = (0..DISTINCT_ROWS).map(|row| WeightRow::new(&originals, row));
    let originals = originals.collect::<Result<Vec<_>, _>>()?;
    for row in 0..problem.output_rows() {
        let (x, first) = (outcome.x_row(row), problem.expert(row) * matrix.n);
        let sums: Vec<_> = originals.iter().map(|weights| weights.dot(x, x)).collect();
        for column in 0..matrix.n {
            outcome.check(row, column, sums[matrix.original_row(first + column)])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use spinpark_gemm::{BlockType, Precision};
    use spinpark_pool::Serial;

    use super::*;
    use crate::Format;

    #[test]
    fn one_corrupted_output_is_caught_in_every_type() {
        let (n, mut rng) = (70, fastrand::Rng::with_seed(1));
        for &block_type in BlockType::ALL {
            for precision in [Precision::F32, Precision::Int8] {
                let matrix = Matrix::new(Format::Blocks(block_type), n, 768).experts(3);
                let problem = Problem::new(matrix, 2).precision(precision).gather(vec![2, 0, 1, 2]);
                let mut trial =
                    Trial::new(&Serial, &repeating(&problem), &Packer::new(), 0).unwrap();
                let mut outcome = trial.outcome(&Serial).unwrap();
                check_outcome(&outcome).unwrap();
                let power = outcome.y.iter().map(|y| y * y).sum::<f32>() / outcome.y.len() as f32;
                assert!((0.05..20.0).contains(&power), "{block_type}: {power}");

                let at = rng.usize(..outcome.y.len());
                outcome.y[at] += 0.01;
                let place = format!("y[{}, {}] is ", at / n, at % n);
                assert!(check_outcome(&outcome).unwrap_err().to_string().starts_with(&place));
            }
        }
    }
}
