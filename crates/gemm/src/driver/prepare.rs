//! Gathering a batch's rows of `x` into the form that the kernel reads.

use std::ops::Range;

use spinpark_pool::Executor;

use super::Product;
use super::method::Method;
use super::plan::{KernelTraits, Problem};
use super::routing::Order;
use crate::Precision;
use crate::element::Floats;
use crate::isa::LANES;
use crate::kernel::Strided;
use crate::lines::{Line, Lines, float_bits};

/// Rows that are a multiple of this many floats apart crowd into few of L2's sets.
const CROWDING_STRIDE: usize = 2048;

/// A copy of such rows pays only if there are more than a set holds, and several panels reread them.
const UNCROWDED_ROWS: usize = 8;
const UNCROWDED_PANELS: usize = 4;

/// The same for L1, where a tall tile has more rows than a set. This costs less, and a copy needs
/// more panels to pay.
const L1_CROWDING_STRIDE: usize = 1024;
const L1_UNCROWDED_PANELS: usize = 24;

/// Some rows of `x`, and the zeroed lines that they go to.
pub(super) struct Unprepared<'a> {
    pub(super) product: &'a Product<'a>,
    order: Order<'a>,
    first: usize,
    out: &'a mut [Line],
    stride: usize,
}

impl<'a> Unprepared<'a> {
    /// Each row's elements in `x`, with its lines.
    #[inline(always)]
    pub(super) fn rows(self) -> impl Iterator<Item = (Range<usize>, &'a mut [Line])> {
        let Self { product, order, first, out, stride } = self;
        let (&Product { experts_per_row, x_stride, .. }, k) = (product, product.weights.k());
        (first..).zip(out.chunks_mut(stride)).map(move |(position, out)| {
            let start = order.row(position) / experts_per_row * x_stride;
            (start..start + k, out)
        })
    }
}

impl Product<'_> {
    /// `x` itself, if the kernel can read it.
    #[inline(always)]
    pub(super) fn x_in_place(&self) -> Option<Strided<'_, u32>> {
        let (Floats::F32(x), Precision::F32, None) = (self.x, self.precision, self.ids) else {
            return None;
        };
        Some(Strided { data: float_bits(x), stride: self.x_stride })
    }

    /// Whether `x` must be prepared, or is faster as a copy.
    pub(super) fn copies_x(&self, kernel: &KernelTraits) -> bool {
        let crowds = |stride: usize, panels: usize| {
            self.x_stride.is_multiple_of(stride) && self.weights.panels() > panels
        };
        let is_crowded = crowds(CROWDING_STRIDE, UNCROWDED_PANELS)
            || self.rows <= kernel.max_tall_rows && crowds(L1_CROWDING_STRIDE, L1_UNCROWDED_PANELS);
        self.x_in_place().is_none() || self.rows > UNCROWDED_ROWS && is_crowded
    }

    pub(super) fn prepare<'a>(
        &'a self,
        method: &dyn Method,
        executor: &dyn Executor,
        problem: &Problem,
        order: Order<'_>,
        rows: Range<usize>,
        prepared: &'a mut Lines,
    ) -> Strided<'a, u32> {
        // An odd stride spreads the rows over all of a cache's sets.
        let stride = problem.kernel.row_lines | 1;
        let task_lines = problem.rows_per_preparing_task() * stride;
        prepared.fill(executor, rows.len() * stride, task_lines, |first_line, out| {
            method.prepare(Unprepared {
                product: self,
                order,
                first: rows.start + first_line / stride,
                out,
                stride,
            });
        });
        Strided { data: Line::words(prepared), stride: stride * LANES }
    }
}
