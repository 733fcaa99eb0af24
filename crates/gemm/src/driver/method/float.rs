//! A task in `Precision::F32`: spans of k that keep `x` in L2, then strips, then blocks.

use std::cell::Cell;

use super::fetch::{MAX_SHALLOW_DEPTH, is_shallow, one_tile_fetch, upcoming};
use super::{L2_BYTES_PER_CYCLE, MAX_TASK_ROWS, Method, X_FLOATS_IN_L2, strips, whole_strip};
use crate::Weights;
use crate::driver::plan::{KernelTraits, Task};
use crate::driver::prepare::Unprepared;
use crate::driver::ranges::ranges;
use crate::element::{Floats, typed};
use crate::format::{BLOCK, DenseFormat, Format};
use crate::isa::{LANES, Simd};
use crate::kernel::{
    DecodingKernel, Fetch, FloatKernel, Kernel, ShallowKernel, Strided, Strip, Sums, Targets,
    TrimmedKernel, widen_row,
};
use crate::lines::Line;
use crate::weights::panel_stride;

/// Trimming the last half panel takes a strip of its own, which pays from this many rows times k.
const MIN_TRIMMED_WORK: usize = 1024;

/// Fewer rows wait for the multiplier's latency, which trimming does not shorten.
const MIN_TRIMMED_ROWS: usize = 3;

/// Decoding the weights takes more rows to hide, and so does starting a shallow task.
const MAX_LONG_TASK_ROWS: usize = 132;

/// The kernel for weights that have been decoded into scratch.
type Decoded<S> = FloatKernel<S, DenseFormat<f32>>;

#[derive(Clone, Copy)]
pub(crate) struct Float<S, F>(pub(crate) S, pub(crate) F);

impl<S: Simd, F: Format> Method for Float<S, F> {
    fn traits(&self, depth: usize) -> KernelTraits {
        let may_use_scratch = F::max_decoding_rows::<S>() < MAX_LONG_TASK_ROWS;
        KernelTraits {
            tiling: Decoded::<S>::TILING.short(),
            row_lines: depth.div_ceil(LANES),
            max_rows: if may_use_scratch || depth <= MAX_SHALLOW_DEPTH {
                MAX_LONG_TASK_ROWS
            } else {
                MAX_TASK_ROWS * S::SPEED
            },
            max_tall_rows: FloatKernel::<S, F>::TILING
                .max_tall_rows()
                .min(F::max_decoding_rows::<S>()),
            cycles_per_8_k: 8 / S::SPEED,
            bytes_per_cycle: L2_BYTES_PER_CYCLE * S::SPEED,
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
        let all = whole_strip(weights, task, x, targets, weights.k());
        let is_shallow = is_shallow::<F>(weights, all.rows);
        // With a short k, halves gain from scratch at half as many rows.
        let in_registers =
            all.rows <= F::max_decoding_rows::<S>() >> usize::from(F::IS_DENSE && is_shallow);
        let tiling = if in_registers { FloatKernel::<S, F>::TILING } else { Decoded::<S>::TILING };
        let tiling = tiling.suiting(all.rows, all.panels, all.depth);
        let is_one_tile = in_registers && all.rows <= tiling.max_rows();
        let whole = Self::whole_panels(weights, task);
        let panels_left = weights.panels() - task.panels.start;
        for span in ranges(0..all.depth, span_len(all.rows, all.depth)) {
            for panels in
                strips(tiling, all.rows, whole, weights.depth).chain(ranges(whole..all.panels, 2))
            {
                for ks in ranges(span.clone(), if is_one_tile { span.len() } else { BLOCK }) {
                    let fetch = if is_one_tile {
                        one_tile_fetch::<F>(weights, all.rows)
                    } else {
                        Fetch::Upcoming(upcoming(format, &all, panels_left, &panels, &ks, &span))
                    };
                    let strip = Strip {
                        fetch,
                        ..all.across(panels.clone()).along(ks.clone(), format.lines(ks.start))
                    };
                    if panels.start == whole {
                        strip.multiply(TrimmedKernel(s, format));
                    } else if F::max_decoding_rows::<S>() < usize::MAX && !in_registers {
                        let below = decode_in_first_rows(s, format, strip, decoded);
                        multiply_strip(s, DenseFormat::<f32>::NEW, &below, is_shallow);
                    } else {
                        multiply_strip(s, format, &strip, is_shallow);
                    }
                }
            }
        }
    }
}

impl<S: Simd, F: Format> Float<S, F> {
    /// As `multiply`, for dense weights of one block, which need no scratch.
    #[inline(always)]
    pub(crate) fn multiply_small(
        self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        y: Sums<'_>,
    ) {
        let (Self(s, format), whole) = (self, Self::whole_panels(weights, task));
        let all = whole_strip(weights, task, x, Targets::both(y), weights.k());
        if whole > 0 {
            all.across(0..whole).multiply(ShallowKernel(s, format));
        }
        if whole < all.panels {
            all.across(whole..all.panels).multiply(TrimmedKernel(s, format));
        }
    }

    /// The task's panels, less the last two if they are better taken as one and a half.
    #[inline(always)]
    fn whole_panels(weights: &Weights, task: &Task) -> usize {
        let (rows, panels) = (task.rows.len(), task.panels.len());
        let ends_short = task.panels.end * LANES >= weights.n() + LANES / 2;
        let pays = rows >= MIN_TRIMMED_ROWS
            && (panels == 2 || panels > 2 && rows * weights.k() >= MIN_TRIMMED_WORK);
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

/// Multiplies the strip's first rows, and returns the others, with their weights `decoded` to f32.
#[inline(always)]
fn decode_in_first_rows<'a, S: Simd, F: Format>(
    s: S,
    format: F,
    strip: Strip<'a>,
    decoded: &'a mut [Line],
) -> Strip<'a> {
    let stride = panel_stride(strip.depth);
    let (first, mut others) = strip.split(DecodingKernel::<S, F>::TILING.max_rows());
    let data = Cell::from_mut(&mut *decoded).as_slice_of_cells();
    first.multiply(DecodingKernel(s, format, Strided { data, stride }));
    if let Fetch::Upcoming(next) = &mut others.fetch {
        next.lines_read = strip.depth;
    }
    Strip { weights: Strided { data: decoded, stride }, ..others }
}

#[inline(always)]
fn multiply_strip<S: Simd, F: Format>(s: S, format: F, strip: &Strip<'_>, is_shallow: bool) {
    if F::IS_DENSE && is_shallow {
        strip.multiply(ShallowKernel(s, format));
    } else {
        strip.multiply(FloatKernel(s, format));
    }
}
