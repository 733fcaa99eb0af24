//! Refusing a problem that is too big, before anything is allocated for it.

#[cfg(target_os = "linux")]
mod linux;

use anyhow::{Result, ensure};
use spinpark_problems::internals::{DISTINCT_ROWS, Tensor};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::console::significant;
use super::ranks::Ranks;
use crate::{Format, Problem, Trial};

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
    pub(super) fn admit_run(self, problem: &Problem, rotated: usize, verify: bool) -> Result<()> {
        let matrix = &problem.matrix;
        let copies = Trial::copies(problem.bytes(), rotated) as f64;
        let padded_k = matrix.k as f64 + if matrix.format.dtype().is_some() { 0.0 } else { 63.0 };
        let expert = (matrix.n as f64 + 15.0) * padded_k * matrix.format.bytes();
        let copy = problem.x_and_y_bytes() + problem.experts_used() as f64 * expert;
        // Verifying has ended before the copies are made.
        let more = ((copies - 1.0) * copy).max(if verify { for_verifying(problem) } else { 0.0 });
        self.admit_estimate(estimate(problem, problem.output_rows()) + more)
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

/// For one run, with the weights both as they are made and as they are packed.
fn estimate(problem: &Problem, output_rows: usize) -> f64 {
    let Problem { matrix, layouts, .. } = problem;
    let [m, rows, n, k, experts] =
        [problem.m, output_rows, matrix.n, matrix.k, matrix.experts].map(|size| size as f64);
    let tensors = [&layouts.x, &layouts.y, &layouts.weights, &layouts.bias];
    let spans = tensors.into_iter().flatten().map(Tensor::span);
    // The kernels may convert all of x.
    let floats = spans.map(|span| span as f64).sum::<f64>() + 2.0 * m * k + rows * n;
    // Affine weights are made from bf16, or from two tables of bytes.
    let source = if matches!(matrix.format, Format::Affine { .. }) { 2.0 } else { 0.0 };
    let weights = experts * (n + 15.0) * (k + 63.0) * (source + 2.0 * matrix.format.bytes());
    let bookkeeping = 64.0 * (m + rows + experts * (n + k));
    4.0 * floats + weights + bookkeeping
}

/// The f32 copies of x and y, and for ggml's types two f64 for each weight of the reference.
fn for_verifying(problem: &Problem) -> f64 {
    let Problem { matrix, layouts, epilogue, .. } = problem;
    let [m, rows, n, k] =
        [problem.m, problem.output_rows(), matrix.n, matrix.k].map(|size| size as f64);
    let y_copies = 2 + usize::from(epilogue.accumulate) + usize::from(layouts.bias.is_some());
    let weight_rows = if matches!(matrix.format, Format::Blocks(_)) { DISTINCT_ROWS } else { 0 };
    4.0 * (m * k + y_copies as f64 * rows * n) + 16.0 * weight_rows as f64 * k
}

#[cfg(test)]
mod tests {
    use spinpark_gemm::BlockType;

    use super::*;
    use crate::Matrix;

    #[test]
    fn weights_count_by_their_format_and_outputs_by_the_mode() {
        let fits = |format, [m, n, k]: [usize; 3], verify| {
            Budget::of(8e9)
                .admit_run(&Problem::new(Matrix::new(format, n, k), m), 0, verify)
                .is_ok()
        };
        for format in [
            Format::Blocks(BlockType::Q4_K),
            Format::Ternary,
            Format::Affine { bits: 4, group: 64 },
        ] {
            assert!(fits(format, [1, 262_144, 4096], true), "{format:?}");
            assert!(!fits(format, [1, 8 * 262_144, 4096], false), "{format:?}");
        }
        assert!(!fits(Format::F16, [1, 262_144, 4096], false));
        assert_eq!(
            [false, true].map(|verify| fits(Format::F32, [16_384, 32_768, 64], verify)),
            [true, false]
        );
    }
}
