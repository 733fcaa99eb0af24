//! Checking every output of a large product, on data whose sums are exact.
//!
//! With small whole numbers, the plain f32 product has one right answer. For random odd `v`, each
//! row of it must then have `y · v = x · (Wᵀ v)` in wrapping integers, which takes no product of
//! matrices and which no single wrong output passes. The real epilogue is checked against that `y`.

use spinpark_gemm::Packer;
use spinpark_pool::{Executor, run_chunks};

use super::reference::Estimate;
use super::{Outcome, VerifyError};
use crate::data::{Stream, bits};
use crate::matrix::Values;
use crate::problem::Epilogue;
use crate::{Dtype, Matrix, Problem, Trial};

const K_PER_TASK: usize = 256;

pub(super) fn check(
    executor: &dyn Executor,
    problem: &Problem,
    packer: &Packer,
) -> Result<(), VerifyError> {
    let (whole, plain) = variants(problem);
    let sums = {
        let mut trial = Trial::new(executor, &plain, packer, 0)?;
        let outcome = trial.outcome(executor)?;
        check_sums(executor, &outcome)?;
        outcome.y
    };
    if (&whole.epilogue, whole.y_dtype) == (&plain.epilogue, plain.y_dtype) {
        return Ok(());
    }
    check_epilogue(&Trial::new(executor, &whole, packer, 0)?.outcome(executor)?, &sums)
}

/// The problem on whole numbers, and the same with nothing after the sums.
fn variants(problem: &Problem) -> (Problem, Problem) {
    let whole =
        Problem { matrix: Matrix { values: Values::Whole, ..problem.matrix }, ..problem.clone() };
    (whole.clone(), Problem { epilogue: Epilogue::default(), y_dtype: Dtype::F32, ..whole })
}

fn check_sums(executor: &dyn Executor, outcome: &Outcome<'_>) -> Result<(), VerifyError> {
    let matrix = &outcome.problem.matrix;
    let (n, per_unit) = (matrix.n, matrix.unit().recip());
    let units = |value: f32| (value * per_unit) as i64;
    let v: Vec<_> = (0..n).map(|column| bits(Stream::Checksum, column) as i64 | 1).collect();
    for rows in outcome.rows_by_expert() {
        let first = outcome.problem.expert(rows[0]) * n;
        let mut weighted = vec![0i64; matrix.k];
        run_chunks(executor, &mut weighted, K_PER_TASK, |task, sums| {
            for (row, v) in (first..).zip(&v) {
                for (k, sum) in (task * K_PER_TASK..).zip(&mut *sums) {
                    *sum = sum.wrapping_add(v.wrapping_mul(units(matrix.weight(row, k))));
                }
            }
        });
        for row in rows {
            let (x, y) = (outcome.x_row(row), &outcome.y[row * n..][..n]);
            let all_whole = y.iter().all(|&sum| units(sum) as f32 == sum * per_unit);
            let expected = checksum(x.iter().map(|&x| x as i64), &weighted);
            if !all_whole || checksum(y.iter().map(|&sum| units(sum)), &v) != expected {
                return Err(first_wrong(outcome, row, first));
            }
        }
    }
    Ok(())
}

fn checksum(values: impl Iterator<Item = i64>, weights: &[i64]) -> i64 {
    values
        .zip(weights)
        .fold(0, |sum, (value, &weight)| sum.wrapping_add(value.wrapping_mul(weight)))
}

/// Finds the output that spoiled a row's checksum.
fn first_wrong(outcome: &Outcome<'_>, row: usize, first_weight_row: usize) -> VerifyError {
    let matrix = &outcome.problem.matrix;
    let wrong = |column| {
        let terms = outcome.x_row(row).iter().enumerate();
        let expected =
            terms.map(|(k, &x)| f64::from(x * matrix.weight(first_weight_row + column, k))).sum();
        let actual = outcome.y[row * matrix.n + column];
        (f64::from(actual) != expected).then_some(VerifyError::Wrong {
            row,
            column,
            actual,
            expected,
            bound: 0.0,
        })
    };
    (0..matrix.n).find_map(wrong).expect("right outputs have the right checksum")
}

fn check_epilogue(outcome: &Outcome<'_>, sums: &[f32]) -> Result<(), VerifyError> {
    for (row, sums) in sums.chunks(outcome.problem.matrix.n).enumerate() {
        for (column, &sum) in sums.iter().enumerate() {
            outcome.check(row, column, Estimate { value: sum.into(), error: 0.0 })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use spinpark_pool::Serial;

    use super::*;
    use crate::verify::tests::problems;

    #[test]
    fn one_corrupted_output_is_caught_wherever_it_is() {
        let (n, mut rng) = (150, fastrand::Rng::with_seed(1));
        for problem in problems(20, n, 700) {
            check(&Serial, &problem, &Packer::new()).unwrap();
            let (whole, plain) = variants(&problem);
            let mut trials = [plain, whole]
                .map(|problem| Trial::new(&Serial, &problem, &Packer::new(), 0).unwrap());
            let [mut sums, mut outputs] =
                trials.each_mut().map(|trial| trial.outcome(&Serial).unwrap());
            let at = rng.usize(..sums.y.len());
            let place = format!("y[{}, {}] is ", at / n, at % n);

            outputs.y[at] = 1.02 * outputs.y[at] + 0.001f32.copysign(outputs.y[at]);
            assert!(check_epilogue(&outputs, &sums.y).unwrap_err().to_string().starts_with(&place));
            let right = sums.y[at];
            for wrong in [right.next_up(), right + sums.problem.matrix.unit(), f32::NAN] {
                sums.y[at] = wrong;
                assert!(check_sums(&Serial, &sums).unwrap_err().to_string().starts_with(&place));
            }
        }
    }
}
