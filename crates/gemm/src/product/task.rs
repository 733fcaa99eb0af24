//! Running one task: where its sums go, and what finishes them.

use spinpark_kernels::layout::XRows;
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::Sums;

use super::Product;
use super::plan::Task;
use super::routing::Order;
use super::tuning::MAX_TASK_SUMS;
use super::walk::{SPARE_LINES, Walk};
use crate::memory::SharedRows;

/// A worker's scratch: a task's sums, and room to unpack weights.
pub(super) const SCRATCH_LINES: usize = MAX_TASK_SUMS + SPARE_LINES;

impl Product<'_> {
    /// # Safety
    /// No other running task has any of this one's outputs.
    pub(super) unsafe fn run_task(
        &self,
        task: &Task,
        x: XRows<'_>,
        order: Order<'_>,
        scratch: &mut [Line],
    ) {
        let (sums, spare) = scratch.split_at_mut(MAX_TASK_SUMS);
        let sums = &mut sums[..task.rows.len() * task.panels.len()];
        if task.ks.is_empty() {
            sums.fill(Line::default());
        } else {
            let (partial, y) =
                (Sums::in_lines(sums, task.rows.len(), task.panels.len()), self.y_for_sums());
            // SAFETY: as the caller promises.
            let last =
                y.map_or(partial, |y| unsafe { y.as_sums(task.rows.clone(), self.columns(task)) });
            Walk { weights: self.weights, method: &self.method, task, x, partial, last }.run(spare);
            if y.is_some() {
                return;
            }
        }
        // SAFETY: as the caller promises.
        unsafe { self.finish(task, order, sums) };
    }

    /// Leaves each of the task's spans in its own rows of `sums`.
    ///
    /// # Safety
    /// No other running task has the same outputs over any of these spans.
    pub(super) unsafe fn run_spans(
        &self,
        task: &Task,
        x: XRows<'_>,
        sums: &SharedRows<'_, f32>,
        scratch: &mut [Line],
    ) {
        for ks in ranges(task.ks.clone(), SPAN) {
            let first = ks.start / SPAN * self.rows;
            let (rows, columns) = (
                first + task.rows.start..first + task.rows.end,
                task.panels.start * LANES..task.panels.end * LANES,
            );
            // SAFETY: as the caller promises.
            let last = unsafe { sums.as_sums(rows, columns) };
            let task = Task { ks, ..task.clone() };
            Walk {
                weights: self.weights,
                method: &self.method,
                task: &task,
                x,
                partial: last,
                last,
            }
            .run(scratch);
        }
    }

    /// Adds what `run_spans` has left in order of k, as a task of all k would, and finishes.
    pub(super) fn add_spans(&self, span_sums: &[Line], scratch: &mut [Line]) {
        let task = self.as_one_task();
        let (rows, panels, spans) = (self.rows, task.panels.len(), task.ks.len().div_ceil(SPAN));
        let totals = &mut scratch[..rows * panels];
        for (index, total) in totals.iter_mut().enumerate() {
            let first = index % rows * panels + index / rows;
            *total = span_sums[first];
            for span in 1..spans {
                let sum = span_sums[span * rows * panels + first];
                for lane in 0..LANES {
                    total.0[lane] =
                        (f32::from_bits(total.0[lane]) + f32::from_bits(sum.0[lane])).to_bits();
                }
            }
        }
        // SAFETY: there is no other task.
        unsafe { self.finish(&task, Order::PLAIN, totals) };
    }
}
