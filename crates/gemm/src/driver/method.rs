//! One task's loops, for each precision: which strips it multiplies, and in what order.

use std::ops::Range;

use super::plan::{KernelTraits, MAX_TASK_SUMS, Task};
use super::ranges::{PanelSet, ranges};
use crate::Weights;
use crate::element::{Floats, typed};
use crate::format::{BLOCK, Coded, DenseFormat, Format, XBlock};
use crate::isa::{LANES, Simd};
use crate::kernel::{
    FloatKernel, IntegerKernel, Kernel, MAX_TILE_PANELS, Strided, Strip, Upcoming, decode_block,
    quantize_row, widen_row,
};
use crate::lines::Line;

/// A worker's scratch: a task's sums, and one decoded block of weights.
pub(super) const SCRATCH_LINES: usize = MAX_TASK_SUMS + BLOCK * MAX_TILE_PANELS;

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
const X_BYTES_IN_L2: usize = 256 << 10;

/// Enough to hide fetching the weights; more would push `x` out of L2.
const MAX_TASK_ROWS: usize = 48;

/// Decoding the weights takes more rows to hide.
const MAX_DECODED_ROWS: usize = 132;

/// An instruction set, a format and a precision, behind an interface that the rest can share.
pub(super) trait Method: Sync {
    fn traits(&self, depth: usize) -> KernelTraits;

    /// Writes the elements `row` of `x` to the zeroed `out`, as `multiply` reads them.
    fn prepare_row(&self, x: Floats<'_>, row: Range<usize>, out: &mut [Line]);

    /// Returns the task's sums, with row `r` of panel `p` at `p * rows + r`.
    fn multiply<'s>(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        scratch: &'s mut [Line],
    ) -> &'s mut [Line];
}

/// The kernel for weights that have been decoded into scratch.
type Decoded<S> = FloatKernel<S, DenseFormat<f32>>;

pub(super) struct Float<S, F>(pub(super) S, pub(super) F);

impl<S: Simd, F: Format> Method for Float<S, F> {
    fn traits(&self, depth: usize) -> KernelTraits {
        KernelTraits {
            tiling: Decoded::<S>::TILING,
            row_lines: depth.div_ceil(LANES),
            max_rows: if F::PER_LINE == 1 { MAX_TASK_ROWS } else { MAX_DECODED_ROWS },
            k_per_cycle: 1,
        }
    }

    fn prepare_row(&self, x: Floats<'_>, row: Range<usize>, out: &mut [Line]) {
        let s = self.0;
        typed!(Floats(x) = x => s.enter(#[inline(always)] || widen_row(s, &x[row], out)));
    }

    fn multiply<'s>(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        scratch: &'s mut [Line],
    ) -> &'s mut [Line] {
        let (s, format) = (self.0, self.1.scaled(weights.scale(task.expert)));
        let (rows, panels, depth) = (task.rows.len(), task.panels.len(), weights.depth);
        let (sums, decoded) = scratch.split_at_mut(MAX_TASK_SUMS);
        let packed = weights.panels_from(task.expert, task.panels.start);
        let in_registers = rows <= F::ROWS_IN_REGISTERS;
        let width = if in_registers { FloatKernel::<S, F>::TILING } else { Decoded::<S>::TILING }
            .panels(rows);
        let span = (X_BYTES_IN_L2 / size_of::<f32>() / rows / BLOCK).max(1) * BLOCK;
        for span in ranges(0..depth, span) {
            for set in PanelSet::all(panels, width) {
                for block in ranges(span.clone(), BLOCK) {
                    let (next_panel, next_k) = match block.end < span.end {
                        true => (set.first, block.end),
                        false if !set.is_last || span.end == depth => (set.first + 1, span.start),
                        false => (0, span.end),
                    };
                    let next = next_panel * packed.stride + format.lines(next_k);
                    let mut strip = Strip {
                        x: x.skip(0, block.start),
                        rows,
                        weights: set.of(packed, format.lines(block.start)),
                        panels: set.count,
                        depth: block.len(),
                        sums: &mut sums[set.first * rows..],
                        sums_stride: set.spacing * rows,
                        resume: block.start > 0,
                        upcoming: Upcoming {
                            start: packed.data.as_ptr().wrapping_add(next),
                            panel_stride: set.spacing * packed.stride,
                            lines: format.lines(BLOCK.min(depth - next_k)),
                            lines_read: format.lines(block.len()),
                        },
                    };
                    if in_registers {
                        strip.multiply(FloatKernel(s, format));
                        continue;
                    }
                    for (panel, out) in decoded.chunks_mut(BLOCK).take(strip.panels).enumerate() {
                        let packed = strip.weights.skip(panel, 0).data;
                        decode_block(s, format, packed, &mut out[..strip.depth]);
                    }
                    strip.weights = Strided { data: decoded, stride: BLOCK };
                    strip.upcoming.lines_read = strip.depth;
                    strip.multiply(FloatKernel(s, DenseFormat::<f32>::NEW));
                }
            }
        }
        finished(sums, task, depth)
    }
}

pub(super) struct Integer<S, F, const BITS: u32, const STEP: usize>(pub(super) S, pub(super) F);

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> Method for Integer<S, F, BITS, STEP> {
    fn traits(&self, depth: usize) -> KernelTraits {
        let row_lines = XBlock::row_words(depth, self.1.block()).div_ceil(LANES);
        KernelTraits {
            tiling: IntegerKernel::<S, F, BITS, STEP>::TILING,
            row_lines,
            max_rows: (X_BYTES_IN_L2 / size_of::<Line>() / row_lines.max(1))
                .clamp(12, MAX_TASK_ROWS),
            k_per_cycle: 3,
        }
    }

    fn prepare_row(&self, x: Floats<'_>, row: Range<usize>, out: &mut [Line]) {
        let (Self(s, format), out) = (self, Line::words_mut(out));
        typed!(Floats(x) = x => s.enter(#[inline(always)] || quantize_row::<S, F, _, BITS>(*s, *format, &x[row], out)));
    }

    fn multiply<'s>(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        sums: &'s mut [Line],
    ) -> &'s mut [Line] {
        let kernel =
            IntegerKernel::<S, F, BITS, STEP>(self.0, self.1.scaled(weights.scale(task.expert)));
        let (rows, depth) = (task.rows.len(), weights.depth);
        let packed = weights.panels_from(task.expert, task.panels.start);
        let panels = if depth == 0 { 0 } else { task.panels.len() };
        for set in PanelSet::all(panels, IntegerKernel::<S, F, BITS, STEP>::TILING.panels(rows)) {
            let strip = Strip {
                x,
                rows,
                weights: set.of(packed, 0),
                panels: set.count,
                depth,
                sums: &mut sums[set.first * rows..],
                sums_stride: set.spacing * rows,
                resume: false,
                upcoming: Upcoming {
                    start: packed.data.as_ptr().wrapping_add((set.first + 1) * packed.stride),
                    panel_stride: set.spacing * packed.stride,
                    lines: packed.stride,
                    lines_read: packed.stride,
                },
            };
            strip.multiply(kernel);
        }
        finished(sums, task, depth)
    }
}

/// With no k, no kernel has written the sums.
fn finished<'s>(sums: &'s mut [Line], task: &Task, depth: usize) -> &'s mut [Line] {
    let sums = &mut sums[..task.rows.len() * task.panels.len()];
    if depth == 0 {
        sums.fill(Line::default());
    }
    sums
}
