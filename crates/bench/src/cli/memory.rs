//! Refusing a problem that is too big, before anything is allocated for it.

use anyhow::{Result, ensure};

use super::console::significant;
use super::ranks::Ranks;
use crate::Problem;
use crate::layout::Tensor;
use crate::machine::available_memory;

/// What one problem may use: half of the available memory, shared among this machine's ranks.
#[derive(Clone, Copy)]
pub(super) struct Budget(f64);

impl Budget {
    pub(super) fn new(ranks: Ranks) -> Self {
        Self(available_memory() as f64 / 2.0 / ranks.on_this_machine as f64)
    }

    /// `problem` has no ids yet, since they take memory too. It will have `output_rows`.
    pub(super) fn admit(self, problem: &Problem, output_rows: usize) -> Result<()> {
        let Problem { matrix, layouts, epilogue, .. } = problem;
        let [m, rows, n, k, experts] =
            [problem.m, output_rows, matrix.n, matrix.k, matrix.experts].map(|size| size as f64);
        let spans =
            [&layouts.x, &layouts.y, &layouts.weights].into_iter().flatten().map(Tensor::span);
        // Verification holds f32 copies of x and y, and packing two of the weights, with padding.
        let y_copies = 3 + usize::from(epilogue.accumulate) + usize::from(layouts.bias.is_some());
        let floats =
            spans.map(|span| span as f64).sum::<f64>() + 2.0 * m * k + y_copies as f64 * rows * n;
        let weights = experts * (n + 15.0) * (k + 63.0) * (2.0 * matrix.format.bytes()).max(4.0);
        let bookkeeping = 64.0 * (m + rows + experts * (n + k));
        let needed = 4.0 * floats + weights + bookkeeping;
        let [needed_gb, limit_gb] = [needed, self.0].map(|bytes| significant(bytes / 1e9, 3));
        ensure!(
            needed <= self.0,
            "it needs {needed_gb} GB of memory, over the limit of {limit_gb} GB, half of what is available"
        );
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn of(bytes: f64) -> Self {
        Self(bytes)
    }
}
