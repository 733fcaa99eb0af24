//! Gathering a batch's rows of `x` into the form that tiles read.

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::Floats;
use spinpark_kernels::layout::{XRows, round_row, widen_row};
use spinpark_kernels::line::{LANES, Line, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_pool::{Executor, FloatMode, run_chunks};

use super::plan::Problem;
use super::tuning::{
    CROWDING_STRIDE, L1_CROWDING_STRIDE, L1_UNCROWDED_PANELS, UNCROWDED_PANELS, UNCROWDED_ROWS,
};
use super::{Method, Product};
use crate::weights::panels::Geometry;

impl Product<'_> {
    /// `x` itself, if tiles can read it and a copy is no faster.
    #[inline(always)]
    pub(super) fn x_in_place(&self) -> Option<XRows<'_>> {
        let (Floats::F32(x), Method::Float, None) = (self.x, &self.method, self.ids) else {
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

    #[inline(always)]
    pub(super) fn rows_of_x(&self) -> RowsOfX<'_> {
        let Self { x, x_stride: stride, ref method, weights, .. } = *self;
        RowsOfX { x, stride, method, geometry: weights.geometry }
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
        let x = self.rows_of_x();
        let prepare =
            move |first: usize, out: &mut [Line]| x.prepare((first..).map(source), out, stride);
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

/// All that a task needs to prepare rows.
#[derive(Clone, Copy)]
pub(super) struct RowsOfX<'a> {
    x: Floats<'a>,
    stride: usize,
    method: &'a Method,
    geometry: &'a Geometry,
}

impl RowsOfX<'_> {
    /// Converts or quantizes the `rows` of `x` into `out`, where each takes `lines` lines.
    #[inline(always)]
    pub(super) fn prepare(
        &self,
        rows: impl Iterator<Item = usize>,
        out: &mut [Line],
        lines: usize,
    ) {
        let (&Geometry { cpu, depth, shape, .. }, mut spare) = (self.geometry, None);
        for (lines, row) in ranges(0..out.len(), lines).zip(rows) {
            let start = row * self.stride;
            let (row, out) = (self.x.slice(start..start + shape.k), &mut out[lines]);
            match self.method {
                Method::Float => widen_row(cpu, row, out),
                Method::Rounded => round_row(cpu, row, false, out),
                Method::Pairs => round_row(cpu, row, true, out),
                Method::Integer(quantizing) => {
                    quantizing.quantize_row(cpu, row, depth, &mut spare, cast_slice_mut(out))
                }
            }
        }
    }
}
