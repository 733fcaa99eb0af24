//! Refusing a problem that is too big, before anything is allocated for it.

#[cfg(target_os = "linux")]
mod linux;

use anyhow::{Result, ensure};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::console::significant;
use super::ranks::Ranks;
use crate::layout::Tensor;
use crate::{Problem, Trial};

/// The bytes that this process could still allocate, if the machine's other ranks do the same.
#[derive(Clone, Copy)]
pub(super) struct Budget(f64);

impl Budget {
    pub(super) fn new(ranks: Ranks) -> Self {
        let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let sharers = ranks.on_this_machine as u64;
        let bytes = System::new_with_specifics(memory).available_memory() / sharers;
        #[cfg(target_os = "linux")]
        let bytes = [linux::room_in_cgroups().map(|room| room / sharers), linux::room_in_ulimits()]
            .into_iter()
            .flatten()
            .fold(bytes, u64::min);
        Self(bytes as f64)
    }

    /// `problem` has no ids yet, since they take memory too. It will have `output_rows`.
    pub(super) fn admit(self, problem: &Problem, output_rows: usize) -> Result<()> {
        self.admit_estimate(estimate(problem, output_rows))
    }

    /// With copies of the operands that, without their padding, total `rotated` bytes.
    pub(super) fn admit_with_copies(self, problem: &Problem, rotated: usize) -> Result<()> {
        let matrix = &problem.matrix;
        let copies = Trial::copies(problem.bytes(), rotated) as f64;
        let padded_k = matrix.k as f64 + if matrix.format.dtype().is_some() { 0.0 } else { 63.0 };
        let expert = (matrix.n as f64 + 15.0) * padded_k * matrix.format.bytes();
        let copy = problem.x_and_y_bytes() + problem.experts_used() as f64 * expert;
        self.admit_estimate(estimate(problem, problem.output_rows()) + (copies - 1.0) * copy)
    }

    /// A buffer's size is exact, so it needs less of a margin than an estimate.
    pub(super) fn holds_buffer(self, bytes: usize) -> bool {
        bytes as f64 <= 0.75 * self.0
    }

    pub(super) fn admit_estimate(self, needed: f64) -> Result<()> {
        let limit = self.0 / 2.0;
        let [needed_gb, limit_gb] = [needed, limit].map(|bytes| significant(bytes / 1e9, 3));
        ensure!(
            needed <= limit,
            "it needs {needed_gb} GB of memory, over the limit of {limit_gb} GB, half of what is available"
        );
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn of(bytes: f64) -> Self {
        Self(bytes)
    }
}

fn estimate(problem: &Problem, output_rows: usize) -> f64 {
    let Problem { matrix, layouts, epilogue, .. } = problem;
    let [m, rows, n, k, experts] =
        [problem.m, output_rows, matrix.n, matrix.k, matrix.experts].map(|size| size as f64);
    let spans = [&layouts.x, &layouts.y, &layouts.weights].into_iter().flatten().map(Tensor::span);
    // Verification holds f32 copies of x and y, and packing two of the weights, with padding.
    let y_copies = 3 + usize::from(epilogue.accumulate) + usize::from(layouts.bias.is_some());
    let floats =
        spans.map(|span| span as f64).sum::<f64>() + 2.0 * m * k + y_copies as f64 * rows * n;
    let weights = experts * (n + 15.0) * (k + 63.0) * (2.0 * matrix.format.bytes()).max(4.0);
    let bookkeeping = 64.0 * (m + rows + experts * (n + k));
    4.0 * floats + weights + bookkeeping
}
