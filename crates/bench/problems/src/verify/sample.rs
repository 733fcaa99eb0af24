//! Choosing which outputs to compare with the f64 reference.

use super::reference::{WeightRow, round_row};
use super::{Outcome, VerifyError};

/// Any product gets this many multiplications of the reference, a millisecond or two.
const LEAST_EFFORT: usize = 1 << 20;

/// The reference is about this many times slower than the kernels.
const SLOWDOWN: usize = 256;

/// Making an output's weights costs as much as using them for this many rows.
const ROWS_PER_COLUMN: usize = 8;

/// Checks at least one output in every row, the last column, and the first that is not finite.
/// Returns whether that was every output.
pub(super) fn check_sample(outcome: &Outcome<'_>) -> Result<bool, VerifyError> {
    let problem = outcome.problem;
    let (matrix, n, outputs) = (&problem.matrix, problem.matrix.n, outcome.y.len());
    let samples = (LEAST_EFFORT / matrix.k.max(1)).max(outputs / SLOWDOWN);
    let check = |weights: &WeightRow, row, column| {
        let x = outcome.x_row(row);
        outcome.check(row, column, weights.dot(x, &round_row(x, matrix.format, problem.precision)))
    };
    let weights = |row, column| WeightRow::new(matrix, problem.expert(row) * n + column);

    if let Some(at) = outcome.y.iter().position(|value| !value.is_finite()) {
        check(&weights(at / n, at % n)?, at / n, at % n)?;
    }
    let mut rng = fastrand::Rng::with_seed(0);
    for rows in outcome.rows_by_expert() {
        let share =
            (samples as f64 * rows.len() as f64 / problem.output_rows() as f64).ceil() as usize;
        let columns = (share / rows.len().min(ROWS_PER_COLUMN)).max(2).min(n);
        let per_column = share.max(rows.len()).div_ceil(columns).min(rows.len());
        let mut next_rows = rows.iter().cycle();
        for part in 0..columns {
            let (start, end) = (part * n / columns, (part + 1) * n / columns);
            let column = if end == n { n - 1 } else { rng.usize(start..end) };
            let weights = weights(rows[0], column)?;
            next_rows
                .by_ref()
                .take(per_column)
                .try_for_each(|&row| check(&weights, row, column))?;
        }
    }
    Ok(samples >= outputs)
}

#[cfg(test)]
mod tests {
    use spinpark_pool::Serial;

    use super::*;
    use crate::verify::tests::problems;

    #[test]
    fn a_small_product_has_every_output_checked() {
        for (index, problem) in problems(2, 21, 300).enumerate() {
            let weights = problem.matrix.pack(&Serial).unwrap();
            let mut trial = problem.trial(&weights);
            let mut outcome = trial.outcome(&Serial).unwrap();
            assert!(check_sample(&outcome).unwrap());
            let at = 5 * index % outcome.y.len();
            for damage in [0.07, f32::NAN] {
                outcome.y[at] += damage;
                let error = check_sample(&outcome).unwrap_err().to_string();
                assert!(
                    error.starts_with(&format!("y[{}, {}] is ", at / 21, at % 21)),
                    "{problem:?}: {error}"
                );
            }
        }
    }
}
