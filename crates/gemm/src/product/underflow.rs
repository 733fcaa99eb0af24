//! Whether bf16 dot products, which flush subnormals, would give the bits of multiply-adds.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use spinpark_kernels::layout::LEAST_E4M3;
use spinpark_kernels::least::{least_bf16, least_magnitude};
use spinpark_pool::Executor;

use super::Product;
use super::tuning::{MIN_SEARCHED_ROWS, SEARCHED_PER_TASK};
use crate::weights::panels::Storage;

/// 2⁻¹¹⁰. Any larger product of two bf16 is a multiple of the least normal f32, and so are their
/// sums.
const LEAST_PRODUCT: f64 = f32::MIN_POSITIVE as f64 * 65_536.0;

impl Product<'_> {
    /// Whether a weight, an activation or a sum may be subnormal.
    pub(super) fn may_underflow(&self, executor: &dyn Executor) -> bool {
        let geometry = self.weights.geometry;
        let (k, weight) = (geometry.shape.k, self.least_weight(executor));
        if weight < f32::MIN_POSITIVE {
            return true;
        }
        let (rows, per_task) =
            (self.rows / self.experts_per_row, SEARCHED_PER_TASK.div_ceil(k + 1));
        let found = AtomicBool::new(false);
        executor.run(rows.div_ceil(per_task), &|task, _| {
            for row in task * per_task..rows.min((task + 1) * per_task) {
                let x = least_magnitude(geometry.cpu, self.x.skip(row * self.x_stride).slice(0..k));
                if x < f32::MIN_POSITIVE || f64::from(x) * f64::from(weight) < LEAST_PRODUCT {
                    found.store(true, Relaxed);
                }
            }
        });
        found.into_inner()
    }

    /// A lower bound on the magnitudes of the weights that are not zero. It is 0 if they are not
    /// scanned.
    fn least_weight(&self, executor: &dyn Executor) -> f32 {
        let geometry = self.weights.geometry;
        let Storage::Borrowed(source) = self.weights.storage else { return geometry.least_weight };
        if self.weights.are_e4m3() {
            return LEAST_E4M3;
        }
        if self.rows / geometry.shape.experts < MIN_SEARCHED_ROWS || geometry.shape.k == 0 {
            return 0.0;
        }
        let (rows, row_bytes) = source.extent(geometry);
        // Positive floats are in the order of their bits.
        let (least, per_task) =
            (AtomicU32::new(f32::INFINITY.to_bits()), (2 * SEARCHED_PER_TASK).div_ceil(row_bytes));
        executor.run(rows.div_ceil(per_task), &|task, _| {
            let of_row = |row: usize| {
                least_bf16(geometry.cpu, &source.bytes[row * source.stride..][..row_bytes])
            };
            let rows = task * per_task..rows.min((task + 1) * per_task);
            least
                .fetch_min(rows.map(|row| of_row(row).to_bits()).fold(u32::MAX, u32::min), Relaxed);
        });
        f32::from_bits(least.into_inner())
    }
}
