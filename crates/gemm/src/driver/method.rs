//! One task's loops, for each precision: which strips it multiplies, and in what order.

use super::plan::{KernelTraits, MAX_TASK_SUMS, Task};
use super::prepare::Unprepared;
use super::ranges::{PanelSet, ranges};
use crate::Weights;
use crate::element::{Floats, typed};
use crate::format::{BLOCK, Coded, DenseFormat, Format, XBlock};
use crate::isa::{LANES, Simd};
use crate::kernel::{
    FloatKernel, IntegerKernel, Kernel, MAX_TILE_PANELS, Strided, Strip, Sums, TrimmedKernel,
    Upcoming, decode_block, quantize_row, widen_row,
};
use crate::lines::Line;

/// A worker's scratch: a task's sums, and one decoded block of weights.
pub(super) const SCRATCH_LINES: usize = MAX_TASK_SUMS + BLOCK * MAX_TILE_PANELS;

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
const X_FLOATS_IN_L2: usize = 64 << 10;

/// The k, summed over its tiles, that a strip of shallow panels aims for. At most `BLOCK`.
const SHALLOW_STRIP_DEPTH: usize = 512;

/// Trimming the last half panel takes a strip of its own, which pays from this many rows times k.
const MIN_TRIMMED_WORK: usize = 1024;

/// Up to this many rows, decoding codes anew in each tile beats decoding them once into scratch.
const MAX_ROWS_IN_REGISTERS: usize = 6;

/// Enough to hide fetching the weights; more would push `x` out of L2.
const MAX_TASK_ROWS: usize = 48;

/// Decoding the weights takes more rows to hide, and so does starting a shallow task.
const MAX_DECODED_ROWS: usize = 132;

/// An instruction set, a format and a precision, behind an interface that the rest can share.
pub(super) trait Method: Sync {
    fn traits(&self, depth: usize) -> KernelTraits;

    /// Writes rows of `x` as `multiply` reads them.
    fn prepare(&self, rows: Unprepared<'_>);

    /// Writes all of the task's sums. `k` is not 0.
    fn multiply(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        sums: Sums<'_>,
        decoded: &mut [Line],
    );
}

/// The kernel for weights that have been decoded into scratch.
type Decoded<S> = FloatKernel<S, DenseFormat<f32>>;

pub(super) struct Float<S, F>(pub(super) S, pub(super) F);

impl<S: Simd, F: Format> Method for Float<S, F> {
    fn traits(&self, depth: usize) -> KernelTraits {
        KernelTraits {
            tiling: Decoded::<S>::TILING,
            row_lines: depth.div_ceil(LANES),
            max_rows: if F::IS_DENSE && depth > BLOCK / 4 {
                MAX_TASK_ROWS
            } else {
                MAX_DECODED_ROWS
            },
            cycles_per_8_k: 8,
        }
    }

    fn prepare(&self, rows: Unprepared<'_>) {
        let s = self.0;
        typed!(Floats(x) = rows.product.x => s.enter(#[inline(always)] || for (row, out) in rows.rows() {
            widen_row(s, &x[row], out);
        }));
    }

    fn multiply(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        mut sums: Sums<'_>,
        decoded: &mut [Line],
    ) {
        let (s, format) = (self.0, self.1.scaled(weights.scale(task.expert)));
        let (rows, panels, k) = (task.rows.len(), task.panels.len(), weights.k());
        let packed = weights.panels_from(task.expert, task.panels.start);
        let lines = |k: usize| format.lines(k.next_multiple_of(F::PER_LINE));
        let in_registers = F::IS_DENSE || rows <= MAX_ROWS_IN_REGISTERS;
        let tile_width =
            if in_registers { FloatKernel::<S, F>::TILING } else { Decoded::<S>::TILING }
                .panels(rows);
        let decoded_stride = BLOCK.min(weights.depth);
        let width = strip_width(tile_width, decoded_stride);
        let span = if rows * k <= X_FLOATS_IN_L2 {
            k
        } else {
            (X_FLOATS_IN_L2 / rows / BLOCK).max(1) * BLOCK
        };
        let ends_short = task.panels.end * LANES >= weights.n() + LANES / 2;
        let pays = rows > 2 && (panels == 2 || rows * k >= MIN_TRIMMED_WORK);
        let trims =
            TrimmedKernel::<S, F>::TILING.max_rows() > 0 && ends_short && panels >= 2 && pays;
        let whole = if trims { panels - 2 } else { panels };
        let trimmed =
            trims.then_some(PanelSet { first: whole, spacing: 1, count: 2, next: panels });
        for span in ranges(0..k, span) {
            for set in PanelSet::all(whole, width, width == tile_width).chain(trimmed) {
                for block in ranges(span.clone(), BLOCK) {
                    // A short block leaves no time to prefetch what follows it, so this one does.
                    let (next_panel, next_k) = match block.end + BLOCK / 2 <= span.end {
                        true => (set.first, block.end),
                        false if set.next < panels || span.end == k => (set.next, span.start),
                        false => (0, span.end),
                    };
                    let next = next_panel * packed.stride + format.lines(next_k);
                    let mut strip = Strip {
                        x: x.skip(0, block.start),
                        rows,
                        weights: set.of(packed, format.lines(block.start)),
                        panels: set.count,
                        depth: block.len(),
                        sums: sums.skip(0, set.first).spaced(set.spacing),
                        resume: block.start > 0,
                        upcoming: Upcoming {
                            start: packed.data.as_ptr().wrapping_add(next),
                            panel_stride: set.spacing * packed.stride,
                            lines: lines(BLOCK.min(k - next_k)),
                            lines_read: lines(block.len()),
                        },
                    };
                    if set.first == whole {
                        strip.multiply(TrimmedKernel(s, format));
                    } else if in_registers {
                        strip.multiply(FloatKernel(s, format));
                    } else {
                        for panel in 0..strip.panels {
                            let out = &mut decoded[panel * decoded_stride..]
                                [..strip.depth.next_multiple_of(F::PER_LINE)];
                            decode_block(s, format, strip.weights.skip(panel, 0).data, out);
                        }
                        strip.weights = Strided { data: decoded, stride: decoded_stride };
                        strip.upcoming.lines_read = strip.depth;
                        strip.multiply(FloatKernel(s, DenseFormat::<f32>::NEW));
                    }
                }
            }
        }
    }
}

/// A strip of shallow panels takes several tiles' width: about as many weights as a deep one.
#[inline(always)]
fn strip_width(tile_width: usize, depth: usize) -> usize {
    tile_width * (SHALLOW_STRIP_DEPTH >> depth.next_power_of_two().ilog2()).max(1)
}

pub(super) struct Integer<S, F, const BITS: u32, const STEP: usize>(pub(super) S, pub(super) F);

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> Method for Integer<S, F, BITS, STEP> {
    fn traits(&self, depth: usize) -> KernelTraits {
        let row_lines = XBlock::row_words(depth, self.1.block()).div_ceil(LANES);
        KernelTraits {
            tiling: IntegerKernel::<S, F, BITS, STEP>::TILING,
            row_lines,
            max_rows: (X_FLOATS_IN_L2 / LANES / row_lines.max(1)).clamp(12, MAX_TASK_ROWS),
            cycles_per_8_k: 3,
        }
    }

    fn prepare(&self, rows: Unprepared<'_>) {
        let Self(s, format) = *self;
        typed!(Floats(x) = rows.product.x => s.enter(#[inline(always)] || for (row, out) in rows.rows() {
            quantize_row::<S, F, _, BITS, STEP>(s, format, &x[row], Line::words_mut(out));
        }));
    }

    fn multiply(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        mut sums: Sums<'_>,
        _: &mut [Line],
    ) {
        let kernel =
            IntegerKernel::<S, F, BITS, STEP>(self.0, self.1.scaled(weights.scale(task.expert)));
        let (rows, depth) = (task.rows.len(), weights.depth);
        let packed = weights.panels_from(task.expert, task.panels.start);
        let tile_width = IntegerKernel::<S, F, BITS, STEP>::TILING.panels(rows);
        let width = strip_width(tile_width, depth);
        for set in PanelSet::all(task.panels.len(), width, width == tile_width) {
            let strip = Strip {
                x,
                rows,
                weights: set.of(packed, 0),
                panels: set.count,
                depth,
                sums: sums.skip(0, set.first).spaced(set.spacing),
                resume: false,
                upcoming: Upcoming {
                    start: packed.data.as_ptr().wrapping_add(set.next * packed.stride),
                    panel_stride: set.spacing * packed.stride,
                    lines: packed.stride,
                    lines_read: packed.stride,
                },
            };
            strip.multiply(kernel);
        }
    }
}
