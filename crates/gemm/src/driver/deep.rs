//! Float products with few outputs and a long k, which are split over k.
//!
//! One output is one chain of multiply-adds, too slow to fill even one core. But the blocks of k
//! are summed from zero, so they can be computed side by side and then added in order.

use spinpark_pool::Executor;

use super::Product;
use super::method::one_tile_fetch;
use super::plan::{Problem, Task};
use super::routing::Order;
use crate::Precision;
use crate::format::{BLOCK, Format, with_format};
use crate::isa::Simd;
use crate::kernel::{
    BlockKernel, FloatKernel, Kernel, MAX_TILE_PANELS, NarrowRow, Strided, Strip, Sums, Targets,
};
use crate::lines::{Line, Lines};

/// More rows can be shared among the threads instead.
const MAX_ROWS: usize = 12;

/// Blocks take the place of a tile's panels.
const MAX_TASK_BLOCKS: usize = MAX_TILE_PANELS;

impl Product<'_> {
    pub(super) fn is_deep(&self, problem: &Problem) -> bool {
        let fits = self.precision == Precision::F32 && self.ids.is_none() && self.rows <= MAX_ROWS;
        let (panels, tile) =
            (problem.panels, problem.kernel.tiling.panels(self.rows.min(MAX_ROWS)));
        // On one thread, two panels of f32 already take all that L2 can give.
        let saturates =
            problem.threads == 1 && panels > 1 && self.weights.panel_lines >= problem.depth;
        let starves = self.weights.k() >= 2 * BLOCK
            && panels <= (tile * problem.threads - 1).min(2 * problem.threads);
        fits && (starves && !saturates || self.edge().is_some())
    }

    /// Only a single row waits for its weights rather than for the multiplier.
    fn edge(&self) -> Option<Strided<'_, u32>> {
        if self.rows == 1 { self.weights.edge() } else { None }
    }

    pub(super) fn run_deep<S: Simd>(
        &self,
        s: S,
        executor: &dyn Executor,
        threads: usize,
        x: Strided<'_, u32>,
        block_sums: &mut Lines,
    ) {
        let (rows, panels) = (self.rows, self.weights.panels());
        let (outputs, blocks) = (rows * panels, self.weights.k().div_ceil(BLOCK));
        let task_lines = blocks.div_ceil(threads).min(MAX_TASK_BLOCKS) * outputs;
        block_sums.fill(executor, blocks * outputs, task_lines, |first, lines| {
            let first = first / outputs;
            if let Some(edge) = self.edge() {
                let (x, weights) = (&x.data[..self.weights.k()], self.weights.panels_from(0, 0));
                NarrowRow { x, weights, edge }.skip(first).sum_blocks(s, panels, lines);
            } else {
                with_format!(format = self.weights.layout => self.sum_blocks(s, format, x, first, lines));
            }
        });
        let (totals, later) = block_sums.split_at_mut(outputs);
        s.enter(
            #[inline(always)]
            || {
                for block in later.chunks(outputs) {
                    for (total, sum) in totals.iter_mut().zip(block) {
                        *total =
                            s.to_line(s.add(s.as_float(s.words(total)), s.as_float(s.words(sum))));
                    }
                }
            },
        );
        // SAFETY: there is no other task.
        unsafe {
            self.finish(
                s,
                &Task { expert: 0, rows: 0..rows, panels: 0..panels },
                Order::PLAIN,
                totals,
            )
        };
    }

    /// Fills `lines` with the sums of the blocks from `first` on, each laid out as a task's.
    fn sum_blocks<S: Simd, F: Format>(
        &self,
        s: S,
        format: F,
        x: Strided<'_, u32>,
        first: usize,
        lines: &mut [Line],
    ) {
        let (format, rows, panels, k) = (
            format.scaled(self.weights.scale(0)),
            self.rows,
            self.weights.panels(),
            self.weights.k(),
        );
        let (blocks, stride) = (lines.len() / (rows * panels), format.lines(BLOCK));
        let side_by_side = rows <= BlockKernel::<S, F>::TILING.max_rows();
        let whole = if side_by_side { blocks.min(k / BLOCK - first) } else { 0 };
        let multiply = |block: usize, weights: Strided<'_, Line>, panels, sums: Sums<'_>| {
            let start = (first + block) * BLOCK;
            let strip = Strip {
                x: x.skip(0, start),
                rows,
                weights,
                panels,
                depth: BLOCK.min(k - start),
                targets: Targets::both(sums),
                resume: false,
                fetch: one_tile_fetch::<F>(self.weights, rows),
            };
            if block < whole {
                strip.multiply(BlockKernel(s, format))
            } else {
                strip.multiply(FloatKernel(s, format))
            }
        };
        let weights = self.weights.panels_from(0, 0).skip(0, first * stride);
        for panel in 0..if whole > 0 { panels } else { 0 } {
            let sums = Sums::in_lines(&mut lines[panel * rows..], rows, panels * rows, whole);
            multiply(0, Strided { stride, ..weights.skip(panel, 0) }, whole, sums);
        }
        for block in whole..blocks {
            let sums = Sums::in_lines(&mut lines[block * panels * rows..], rows, rows, panels);
            multiply(block, weights.skip(0, block * stride), panels, sums);
        }
    }
}
