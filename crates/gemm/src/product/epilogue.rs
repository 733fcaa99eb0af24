//! From a task's sums, still in cache, to `y`: bias, activation, the old `y`, and one rounding.

use std::ops::Range;

use spinpark_kernels::element::{Float, typed};
use spinpark_kernels::isa::{Simd, vectorised};
use spinpark_kernels::line::{LANES, Line};

use super::Product;
use super::plan::Task;
use super::routing::Order;
use super::tuning::ROWS_AHEAD;
use crate::activation::Activation;
use crate::memory::{Output, SharedRows};

impl<'a> Product<'a> {
    pub(super) fn columns(&self, task: &Task) -> Range<usize> {
        task.panels.start * LANES..self.weights.geometry.shape.n.min(task.panels.end * LANES)
    }

    /// `y`, if tiles can store their sums straight into it. With a short k, passing them through
    /// scratch would add much to the product's time.
    #[inline(always)]
    pub(super) fn y_for_sums(&self) -> Option<&SharedRows<'a, f32>> {
        let plain = self.bias.is_none()
            && self.activation == Activation::Identity
            && !self.accumulate
            && self.ids.is_none();
        let Output::F32(y) = &self.y else { return None };
        (plain && self.weights.geometry.shape.k > 0).then_some(y)
    }

    /// # Safety
    /// No other running task has any of this one's outputs.
    pub(super) unsafe fn finish(&self, task: &Task, order: Order<'_>, sums: &mut [Line]) {
        let (cpu, columns) = (self.weights.geometry.cpu, self.columns(task));
        if self.bias.is_some() || self.activation != Activation::Identity {
            vectorised!(s = cpu => self.activate(s, task, columns.clone(), sums));
        }
        let store =
            Store { rows: task.rows.clone(), order, columns, sums, accumulate: self.accumulate };
        // SAFETY: tasks share no output.
        typed!(Output(y) = &self.y => vectorised!(s = cpu => unsafe { store.run(s, y) }));
    }

    #[inline(always)]
    fn activate<S: Simd>(&self, s: S, task: &Task, columns: Range<usize>, sums: &mut [Line]) {
        let first_bias = task.expert * self.weights.geometry.shape.n;
        for (column, panel) in columns.clone().step_by(LANES).zip(sums.chunks_mut(task.rows.len()))
        {
            let bias = match self.bias {
                Some(bias) => bias.load(s, first_bias + column, LANES.min(columns.end - column)),
                None => s.splat(0.0),
            };
            for sum in panel {
                *sum = s.to_line(self.activation.apply(s, s.add(s.as_float(s.words(sum)), bias)));
            }
        }
    }
}

struct Store<'a> {
    rows: Range<usize>,
    order: Order<'a>,
    columns: Range<usize>,
    sums: &'a [Line],
    accumulate: bool,
}

impl Store<'_> {
    /// # Safety
    /// Nothing else is using these rows and columns of `y`.
    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(self, s: S, y: &SharedRows<'_, T>) {
        let Self { rows, order, columns, sums, accumulate } = self;
        for (index, position) in rows.clone().enumerate() {
            let ahead =
                y.address(order.row((position + ROWS_AHEAD).min(rows.end - 1)), columns.start);
            // SAFETY: as the caller promises, and no two positions have the same row.
            let (whole, rest) =
                unsafe { y.part(order.row(position), columns.clone()) }.as_chunks_mut();
            for (panel, y) in whole.iter_mut().enumerate() {
                s.prefetch(ahead.wrapping_add(panel * LANES).cast());
                let sum = s.as_float(s.words(&sums[panel * rows.len() + index]));
                *y = T::store(s, if accumulate { s.add(sum, T::load(s, y)) } else { sum });
            }
            if !rest.is_empty() {
                let sum = s.as_float(s.words(&sums[whole.len() * rows.len() + index]));
                let values =
                    T::store(s, if accumulate { s.add(sum, T::load_padded(s, rest)) } else { sum });
                rest.copy_from_slice(&values[..rest.len()]);
            }
        }
    }
}
