//! A task in `Precision::F32`: spans of k that keep `x` in L2, then strips, then blocks.

use std::ops::Range;

use super::{MAX_TASK_ROWS, Method, X_FLOATS_IN_L2, strip_width};
use crate::Weights;
use crate::driver::plan::{KernelTraits, Task};
use crate::driver::prepare::Unprepared;
use crate::driver::ranges::ranges;
use crate::element::{Floats, typed};
use crate::format::{BLOCK, DenseFormat, Format};
use crate::isa::{LANES, Simd};
use crate::kernel::{
    FloatKernel, Kernel, Strided, Strip, Sums, Targets, TrimmedKernel, Upcoming, decode_block,
    widen_row,
};
use crate::lines::Line;

/// Trimming the last half panel takes a strip of its own, which pays from this many rows times k.
const MIN_TRIMMED_WORK: usize = 1024;

/// Up to this many rows, decoding codes anew in each tile beats decoding them once into scratch.
const MAX_ROWS_IN_REGISTERS: usize = 6;

/// Decoding the weights takes more rows to hide, and so does starting a shallow task.
const MAX_LONG_TASK_ROWS: usize = 132;

/// The kernel for weights that have been decoded into scratch.
type Decoded<S> = FloatKernel<S, DenseFormat<f32>>;

#[derive(Clone, Copy)]
pub(crate) struct Float<S, F>(pub(crate) S, pub(crate) F);

impl<S: Simd, F: Format> Method for Float<S, F> {
    fn traits(&self, depth: usize) -> KernelTraits {
        KernelTraits {
            tiling: Decoded::<S>::TILING,
            row_lines: depth.div_ceil(LANES),
            max_rows: if F::IS_DENSE && depth > BLOCK / 4 {
                MAX_TASK_ROWS
            } else {
                MAX_LONG_TASK_ROWS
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
        targets: Targets<'_>,
        decoded: &mut [Line],
    ) {
        let (s, format) = (self.0, self.1.scaled(weights.scale(task.expert)));
        let (rows, panels, k) = (task.rows.len(), task.panels.len(), weights.k());
        let packed = weights.panels_from(task.expert, task.panels.start);
        let lines = |k: usize| format.lines(k.next_multiple_of(F::PER_LINE));
        let in_registers = F::IS_DENSE || rows <= MAX_ROWS_IN_REGISTERS;
        let tiling = if in_registers { FloatKernel::<S, F>::TILING } else { Decoded::<S>::TILING };
        let (width, is_one_tile) =
            (strip_width(tiling, task, weights.depth), in_registers && rows <= tiling.max_rows());
        let whole = Self::whole_panels(weights, task);
        let step = if is_one_tile { k } else { BLOCK };
        for span in ranges(0..k, span_len(rows, k)) {
            let mut set = 0..0;
            while set.end < panels {
                set = set.end..if set.end == whole { panels } else { whole.min(set.end + width) };
                for block in ranges(span.clone(), step) {
                    let upcoming = (!is_one_tile).then(|| {
                        let (next_panel, next_k) = upcoming(&set, &block, &span, (panels, k));
                        Upcoming {
                            start: packed
                                .data
                                .as_ptr()
                                .wrapping_add(next_panel * packed.stride + lines(next_k)),
                            panel_stride: packed.stride,
                            lines: lines(BLOCK.min(k - next_k)),
                            lines_read: lines(block.len()),
                        }
                    });
                    let targets =
                        if block.end == k { targets } else { Targets::both(targets.partial) };
                    let strip = Strip {
                        x: x.skip(0, block.start),
                        rows,
                        weights: packed.skip(set.start, lines(block.start)),
                        panels: set.len(),
                        depth: block.len(),
                        targets: targets.skip(set.start),
                        resume: block.start > 0,
                        upcoming,
                    };
                    if set.start == whole {
                        strip.multiply(TrimmedKernel(s, format));
                    } else if in_registers {
                        strip.multiply(FloatKernel(s, format));
                    } else {
                        decode_and_multiply(s, format, strip, decoded);
                    }
                }
            }
        }
    }
}

impl<S: Simd, F: Format> Float<S, F> {
    /// As `multiply`, for dense weights of one block.
    #[inline(always)]
    pub(crate) fn multiply_small(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        y: Sums<'_>,
    ) {
        let (Self(s, format), whole) = (*self, Self::whole_panels(weights, task));
        let strip = |panels: Range<usize>| Strip {
            x,
            rows: task.rows.len(),
            weights: weights.panels_from(0, panels.start),
            panels: panels.len(),
            depth: weights.k(),
            targets: Targets::both(y).skip(panels.start),
            resume: false,
            upcoming: None,
        };
        if whole > 0 {
            strip(0..whole).multiply(FloatKernel(s, format));
        }
        if whole < task.panels.end {
            strip(whole..task.panels.end).multiply(TrimmedKernel(s, format));
        }
    }

    /// The task's panels, less the last two if they are better taken as one and a half.
    #[inline(always)]
    fn whole_panels(weights: &Weights, task: &Task) -> usize {
        let (rows, panels) = (task.rows.len(), task.panels.len());
        let ends_short = task.panels.end * LANES >= weights.n() + LANES / 2;
        let pays =
            rows > 2 && (panels == 2 || panels > 2 && rows * weights.k() >= MIN_TRIMMED_WORK);
        if TrimmedKernel::<S, F>::TILING.max_rows() > 0 && ends_short && pays {
            panels - 2
        } else {
            panels
        }
    }
}

#[inline(always)]
fn span_len(rows: usize, k: usize) -> usize {
    if rows * k <= X_FLOATS_IN_L2 { k } else { (X_FLOATS_IN_L2 / rows / BLOCK).max(1) * BLOCK }
}

/// The panel and the k to prefetch during `block`. A short block leaves no time to fetch what
/// follows it, so the one before it does.
#[inline(always)]
fn upcoming(
    set: &Range<usize>,
    block: &Range<usize>,
    span: &Range<usize>,
    (panels, k): (usize, usize),
) -> (usize, usize) {
    if block.end + BLOCK / 2 <= span.end {
        (set.start, block.end)
    } else if set.end < panels || span.end == k {
        (set.end, span.start)
    } else {
        (0, span.end)
    }
}

fn decode_and_multiply<S: Simd, F: Format>(
    s: S,
    format: F,
    strip: Strip<'_>,
    decoded: &mut [Line],
) {
    let stride = strip.depth.next_multiple_of(F::PER_LINE);
    for panel in 0..strip.panels {
        decode_block(
            s,
            format,
            strip.weights.skip(panel, 0).data,
            &mut decoded[panel * stride..][..stride],
        );
    }
    let upcoming = strip.upcoming.map(|next| Upcoming { lines_read: strip.depth, ..next });
    Strip { weights: Strided { data: decoded, stride }, upcoming, ..strip }
        .multiply(FloatKernel(s, DenseFormat::<f32>::NEW));
}
