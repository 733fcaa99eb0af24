//! Gathering a batch's rows of `x` into the form that tiles read.

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::Floats;
use spinpark_kernels::layout::{XRows, round_row, widen_row};
use spinpark_kernels::line::{LANES, Line, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_pool::{Executor, FloatMode, run_chunks};

use super::plan::Problem;
use super::{Method, Product};

/// Rows that are a multiple of this many floats apart crowd into few of L2's sets.
const CROWDING_STRIDE: usize = 2048;

/// A copy of such rows pays only if there are more than a set holds, and several panels reread them.
const UNCROWDED_ROWS: usize = 8;
const UNCROWDED_PANELS: usize = 4;

/// The same for L1, where a tall tile has more rows than a set. This costs less, and a copy needs
/// more panels to pay.
const L1_CROWDING_STRIDE: usize = 1024;
const L1_UNCROWDED_PANELS: usize = 24;

impl Product<'_> {
    /// `x` itself, if tiles can read it and a copy is no faster.
    #[inline(always)]
    pub(super) fn x_in_place(&self) -> Option<XRows<'_>> {
        let (Floats::F32(x), Method::Float, None) = (self.x, self.method, self.ids) else {
            return None;
        };
        let words = Strided { data: cast_slice(x), stride: self.x_stride };
        (self.rows <= UNCROWDED_ROWS || !self.is_crowded()).then_some(XRows { words, runs: None })
    }

    fn is_crowded(&self) -> bool {
        let geometry = self.weights.geometry;
        let crowds = |stride: usize, panels: usize| {
            self.x_stride.is_multiple_of(stride) && geometry.panels > panels
        };
        crowds(CROWDING_STRIDE, UNCROWDED_PANELS)
            || crowds(L1_CROWDING_STRIDE, L1_UNCROWDED_PANELS)
                && self.tiles(self.rows).max_rows() > UNCROWDED_ROWS
    }

    /// Whether a row of `x` is prepared once for all of its experts. Float tiles need their rows
    /// evenly spaced, and copying those costs little.
    pub(super) fn shares_rows(&self) -> bool {
        self.method.quantizing().is_some() && self.experts_per_row > 1
    }

    /// Prepares `count` rows, of which the `index`-th is `x`'s row `source(index)`.
    pub(super) fn prepare<'a>(
        &self,
        executor: &dyn Executor,
        problem: &Problem,
        count: usize,
        source: &(dyn Fn(usize) -> usize + Sync),
        prepared: &'a mut [Line],
    ) -> Strided<'a, u32> {
        let (stride, per_task) = (problem.prepared_stride(), problem.rows_per_preparing_task());
        let (&Self { x, x_stride, method, .. }, geometry) = (self, self.weights.geometry);
        let prepare = move |first: usize, out: &mut [Line]| {
            let mut spare = None;
            for (index, lines) in (first..).zip(ranges(0..out.len(), stride)) {
                let start = source(index) * x_stride;
                let (row, out) = (x.slice(start..start + geometry.shape.k), &mut out[lines]);
                match method {
                    Method::Float => widen_row(geometry.cpu, row, out),
                    Method::Rounded => round_row(geometry.cpu, row, false, out),
                    Method::Pairs => round_row(geometry.cpu, row, true, out),
                    Method::Integer(quantizing) => quantizing.quantize_row(
                        geometry.cpu,
                        row,
                        geometry.depth,
                        &mut spare,
                        cast_slice_mut(out),
                    ),
                }
            }
        };
        let lines = &mut prepared[..count * stride];
        if problem.threads == 1 || count <= per_task {
            prepare(0, lines);
        } else {
            let mode = FloatMode::current();
            run_chunks(executor, lines, per_task * stride, move |task, out| {
                mode.run(|| prepare(task * per_task, out))
            });
        }
        Strided { data: cast_slice(prepared), stride: stride * LANES }
    }
}
