//! What attention should give, in f64, and how far from it f32 arithmetic may land.

use std::sync::OnceLock;

use spinpark_pool::Executor;
use spinpark_problems::internals::{Estimate, ROUNDING};

use super::operands::Widened;
use super::problem::{BLOCK, Problem};
use crate::VerifyError;

/// The reference does about a second's work, unless it takes more to reach every query and head.
const OPERATIONS: f64 = 1e9;

/// What an `exp`, with the product and the sum that use it, is off by at most.
const ROUNDINGS_IN_EXP: usize = 8;

pub(super) fn check(
    executor: &dyn Executor,
    problem: &Problem,
    data: &Widened,
) -> Result<(), VerifyError> {
    let step = (problem.operations() / OPERATIONS).ceil() as usize;
    check_one_row_in(step, executor, problem, data)
}

/// A row is one query's result in one head. Those that are passed over need only be finite.
fn check_one_row_in(
    step: usize,
    executor: &dyn Executor,
    problem: &Problem,
    data: &Widened,
) -> Result<(), VerifyError> {
    let Problem { queries, heads, head_size, io_dtype, .. } = *problem;
    let step = step.clamp(1, queries.min(heads));
    let wrong = OnceLock::new();
    executor.run(queries * heads, &|row, _| {
        let y = &data.y[row * head_size..][..head_size];
        let is_sampled = (row / heads + row % heads).is_multiple_of(step);
        if wrong.get().is_some() || !is_sampled && y.iter().all(|value| value.is_finite()) {
            return;
        }
        for (column, (estimate, &actual)) in
            estimates(problem, data, row).into_iter().zip(y).enumerate()
        {
            if let Err(error) = estimate.check(actual, io_dtype, [row, column]) {
                wrong.get_or_init(|| error);
            }
        }
    });
    wrong.into_inner().map_or(Ok(()), Err)
}

fn estimates(problem: &Problem, data: &Widened, row: usize) -> Vec<Estimate> {
    let Problem { keys, heads, kv_heads, head_size: size, .. } = *problem;
    let (seen, first) = (problem.seen(row / heads), row % heads / (heads / kv_heads) * keys);
    let cached = (first + seen.start) * size..(first + seen.end) * size;
    let (query, scale) = (&data.queries[row * size..][..size], (size as f64).sqrt().recip());

    let (mut total, mut largest_magnitude, mut sums) = (0.0, 0f64, vec![[0.0; 2]; size]);
    for (key, value) in data.keys[cached.clone()].chunks(size).zip(data.values[cached].chunks(size))
    {
        let terms = query.iter().zip(key).map(|(&q, &k)| scale * f64::from(q) * f64::from(k));
        let (score, magnitude) =
            terms.fold((0.0, 0.0), |sums, term| (sums.0 + term, sums.1 + term.abs()));
        // These scores have a variance of 1, so nothing overflows.
        let weight = f64::exp(score);
        (total, largest_magnitude) = (total + weight, largest_magnitude.max(magnitude));
        for ([sum, magnitude], &element) in sums.iter_mut().zip(value) {
            *sum += weight * f64::from(element);
            *magnitude += weight * f64::from(element.abs());
        }
    }

    // A score's absolute error is its weight's relative error. All of it enters the total too.
    let in_score = (size + ROUNDINGS_IN_EXP) as f64 * largest_magnitude;
    let in_sums = seen.len().min(BLOCK) + ROUNDINGS_IN_EXP * (seen.len() / BLOCK + 3);
    let relative = 2.0 * ROUNDING * (in_score + in_sums as f64);
    let estimate = |[sum, magnitude]: [f64; 2]| {
        Estimate { value: sum / total, error: relative * magnitude / total }
            .rounded(problem.io_dtype)
    };
    sums.into_iter().map(estimate).collect()
}

#[cfg(test)]
mod tests {
    use spinpark_pool::Serial;

    use super::*;
    use crate::Dtype;

    const PROBLEM: Problem = Problem {
        queries: 3,
        keys: 300,
        heads: 4,
        kv_heads: 2,
        head_size: 32,
        dtype: Dtype::F16,
        io_dtype: Dtype::F32,
        causal: true,
        window: Some(200),
    };

    fn result_of(problem: Problem) -> Widened {
        let mut operands = super::super::operands::Operands::new(&problem).unwrap();
        operands.run(&Serial, &problem, None).unwrap();
        operands.widened(&problem)
    }

    #[test]
    fn one_key_too_many_or_one_wrong_output_fails() {
        let passes = |data: &Widened| check(&Serial, &PROBLEM, data).is_ok();
        let mut data = result_of(PROBLEM);
        assert!(passes(&data));
        assert!(!passes(&result_of(Problem { window: Some(201), ..PROBLEM })));
        assert!(!passes(&result_of(Problem { causal: false, ..PROBLEM })));
        for change in [1e-3, f32::NAN] {
            data.y[11 * 32 + 5] += change;
            let error = check(&Serial, &PROBLEM, &data).unwrap_err().to_string();
            assert!(error.starts_with("y[11, 5] is"), "{error}");
        }
    }

    #[test]
    fn the_sparsest_sample_reaches_every_query_every_head_and_any_nan() {
        let right = result_of(PROBLEM);
        let passes = |change: f32, is_changed: &dyn Fn(usize) -> bool| {
            let mut data = right.clone();
            (0..3 * 4).filter(|&row| is_changed(row)).for_each(|row| data.y[row * 32] += change);
            check_one_row_in(usize::MAX, &Serial, &PROBLEM, &data).is_ok()
        };
        assert!(passes(0.0, &|_| true));
        assert!((0..3).all(|query| !passes(0.1, &|row| row / 4 == query)));
        assert!((0..4).all(|head| !passes(0.1, &|row| row % 4 == head)));
        assert!((0..3 * 4).all(|only| !passes(f32::NAN, &|row| row == only)));
    }
}
