//! From a task's sums, still in cache, to `y`: bias, activation, the old `y`, and one rounding.

use super::Product;
use super::plan::Task;
use super::routing::Routing;
use crate::element::{Float, FloatsMut, typed};
use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// A task's rows of `y` are too short for the hardware to prefetch.
const ROWS_AHEAD: usize = 2;

impl Product<'_> {
    /// # Safety
    /// `task` comes from the running job's plan, and no other thread has the same one.
    pub(super) unsafe fn write<S: Simd>(
        &self,
        s: S,
        task: &Task,
        routing: &Routing,
        sums: &[Line],
    ) {
        let n = self.weights.n();
        let columns = task.panels.start * LANES..n.min(task.panels.end * LANES);
        let first_bias = task.expert * n + columns.start;
        s.enter(
            #[inline(always)]
            || {
                for (index, position) in task.rows.clone().enumerate() {
                    if position + ROWS_AHEAD < task.rows.end {
                        for column in columns.clone().step_by(LANES) {
                            s.prefetch(self.y.address(routing.row(position + ROWS_AHEAD), column));
                        }
                    }
                    // SAFETY: tasks share no output, and positions no row.
                    let y = unsafe { self.y.part(routing.row(position), columns.clone()) };
                    let sums = sums[index..].iter().step_by(task.rows.len());
                    typed!(FloatsMut(y) = y => self.write_row(s, sums, first_bias, y));
                }
            },
        );
    }

    #[inline(always)]
    fn write_row<'s, S: Simd, T: Float>(
        &self,
        s: S,
        sums: impl Iterator<Item = &'s Line>,
        first_bias: usize,
        y: &mut [T],
    ) {
        let (bias, activation, accumulate) = (self.bias, self.activation, self.y.accumulate);
        for (panel, (y, sums)) in y.chunks_mut(LANES).zip(sums).enumerate() {
            let mut value = s.as_float(s.words(sums));
            if let Some(bias) = bias {
                value = s.add(value, bias.load(s, first_bias + panel * LANES, y.len()));
            }
            value = activation.apply(s, value);
            if accumulate {
                value = s.add(value, T::load_padded(s, y));
            }
            T::store_clipped(s, value, y);
        }
    }
}
