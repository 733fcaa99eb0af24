//! A task in `Precision::Int8`: each strip takes all of k at once.

use super::{L2_BYTES_PER_CYCLE, MAX_TASK_ROWS, Method, X_FLOATS_IN_L2, strips, whole_strip};
use crate::Weights;
use crate::driver::plan::{KernelTraits, Task};
use crate::driver::prepare::Unprepared;
use crate::element::{Floats, typed};
use crate::format::{Coded, XBlock};
use crate::isa::{LANES, Simd};
use crate::kernel::{
    Fetch, IntegerKernel, Kernel, Strided, Strip, Targets, Upcoming, quantize_row,
};
use crate::lines::Line;

/// However long the rows are, a task has enough of them to share the fetching of its weights.
const MIN_TASK_ROWS: usize = 12;

pub(crate) struct Integer<S, F, const BITS: u32, const STEP: usize>(pub(crate) S, pub(crate) F);

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> Method for Integer<S, F, BITS, STEP> {
    fn traits(&self, depth: usize) -> KernelTraits {
        let row_lines = XBlock::row_words(depth, self.1.block()).div_ceil(LANES);
        KernelTraits {
            tiling: IntegerKernel::<S, F, BITS, STEP>::TILING,
            row_lines,
            max_rows: (X_FLOATS_IN_L2 / LANES / row_lines.max(1))
                .clamp(MIN_TASK_ROWS, MAX_TASK_ROWS),
            max_tall_rows: 0,
            cycles_per_8_k: 3 / S::SPEED,
            bytes_per_cycle: L2_BYTES_PER_CYCLE * S::SPEED,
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
        targets: Targets<'_>,
        _: &mut [Line],
    ) {
        let kernel =
            IntegerKernel::<S, F, BITS, STEP>(self.0, self.1.scaled(weights.scale(task.expert)));
        let tiling = IntegerKernel::<S, F, BITS, STEP>::TILING;
        let all = whole_strip(weights, task, x, targets, weights.depth);
        let Strided { data, stride } = all.weights;
        for panels in strips(tiling, all.rows, all.panels, all.depth) {
            let start = data.as_ptr().wrapping_add(panels.end * stride);
            let next = Upcoming { start, panel_stride: stride, lines: stride, lines_read: stride };
            let fetch =
                if all.rows > tiling.max_rows() { Fetch::Upcoming(next) } else { Fetch::Own };
            Strip { fetch, ..all.across(panels) }.multiply(kernel);
        }
    }
}
