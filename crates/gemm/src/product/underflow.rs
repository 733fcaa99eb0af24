//! Whether bf16 dot products, which flush subnormals, would give the bits of multiply-adds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spinpark_kernels::element::Floats;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::LANES;
use spinpark_kernels::ranges::ranges;
use spinpark_pool::Executor;

use super::Product;

/// 2⁻¹¹⁰. Any larger product of two bf16 is a multiple of the least normal f32, and so are their sums.
const LEAST_PRODUCT: f64 = f32::MIN_POSITIVE as f64 * 65_536.0;

/// A task looks at about this many activations, which takes some microseconds.
const TASK_LEN: usize = 1 << 16;

/// Of those that are not zero, or infinity. It compares bits, so no floating-point mode matters.
pub(crate) fn least_magnitude(cpu: Cpu, values: Floats<'_>) -> f32 {
    vectorised!(s = cpu => {
        let mut least = [f32::INFINITY.to_bits() - 1; LANES];
        for part in ranges(0..values.len(), LANES) {
            let magnitudes = s.to_line(s.abs(values.load(s, part.start, part.len()))).0;
            for lane in 0..LANES {
                least[lane] = least[lane].min(magnitudes[lane].wrapping_sub(1));
            }
        }
        f32::from_bits(least.into_iter().fold(u32::MAX, u32::min) + 1)
    })
}

impl Product<'_> {
    /// Whether a weight, an activation or a sum may be subnormal.
    pub(super) fn may_underflow(&self, executor: &dyn Executor) -> bool {
        let geometry = self.weights.geometry;
        let (k, weight) = (geometry.shape.k, geometry.least_weight);
        let (rows, per_task) = (self.rows / self.experts_per_row, TASK_LEN.div_ceil(k + 1));
        let found = AtomicBool::new(weight < f32::MIN_POSITIVE);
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
}
