//! Seeded values.

use spinpark_pool::{Executor, run_chunks};

/// Random bits that depend on the arguments alone, so that a reference can make any element again
/// without keeping the array.
pub(crate) fn bits(stream: Stream, index: usize) -> u64 {
    let state = (index as u64 ^ (stream as u64) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    fastrand::Rng::with_seed(state).u64(..)
}

/// Keeps each array's values apart from the others'.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub enum Stream {
    Weights,
    X,
    Y,
    Bias,
    Scales,
    Zeros,
    Checksum,
    Rows,
}

/// A bell-shaped value of variance 1.
pub fn noise(stream: Stream, index: usize) -> f32 {
    let bits = bits(stream, index);
    let sum: i32 = (0..4).map(|part| i32::from((bits >> (16 * part)) as i16)).sum();
    sum as f32 * (0.75f32.sqrt() / 32_768.0)
}

/// A whole number from `-limit` to `limit`.
pub(crate) fn whole(stream: Stream, index: usize, limit: i32) -> i32 {
    (((bits(stream, index) >> 32) * (2 * limit as u64 + 1)) >> 32) as i32 - limit
}

/// `element(row, column)` for a row-major table.
pub(crate) fn table<T: Copy + Default + Send>(
    executor: &dyn Executor,
    (rows, columns): (usize, usize),
    element: impl Fn(usize, usize) -> T + Sync,
) -> Vec<T> {
    let mut data = vec![T::default(); rows * columns];
    run_chunks(executor, &mut data, columns.max(1), |row, values| {
        values.iter_mut().enumerate().for_each(|(column, value)| *value = element(row, column));
    });
    data
}
