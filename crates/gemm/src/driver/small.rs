//! Plain dense products so small that planning them would take as long as multiplying.

use super::Product;
use super::method::Float;
use super::plan::Task;
use crate::format::{BLOCK, Format};
use crate::isa::Simd;

/// Rows times panels times k: about a microsecond.
const MAX_WORK: usize = 4096;

impl Product<'_> {
    /// Runs the product without a workspace, or returns `false`.
    #[inline(always)]
    pub(super) fn run_if_small<S: Simd, F: Format>(&self, method: &Float<S, F>) -> bool {
        let (rows, panels, k) = (self.rows, self.weights.panels(), self.weights.k());
        if F::IS_DENSE
            && k <= BLOCK
            && (rows * panels).saturating_mul(k) <= MAX_WORK
            && let Some((x, y)) = self.x_in_place().zip(self.y_for_sums())
        {
            let task = Task { expert: 0, rows: 0..rows, panels: 0..panels };
            // SAFETY: there is no other task.
            let y = unsafe { y.as_sums(0..rows, 0..self.weights.n()) };
            method.multiply_small(self.weights, &task, x, y);
            return true;
        }
        false
    }
}
