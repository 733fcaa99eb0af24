//! Sharing rows among threads. A row of whole vectors in f32 is used where it lies, and any other
//! goes through scratch.

use spinpark_pool::{Executor, FloatMode, Serial};

use super::arithmetic::{Norm, gate, mean, softmax, turn};
use super::{Kind, RowOp};
use crate::driver::{Output, Workspace};
use crate::element::{Float, Floats, typed};
use crate::error::Error;
use crate::isa::{Cpu, Simd, vectorised};
use crate::layout::widen_row;
use crate::line::{LANES, Line, cast, cast_mut};
use crate::row::{Row, Vector};

/// A task has about this many elements, which take some microseconds.
const TASK_ELEMENTS: usize = 16 << 10;

impl RowOp<'_> {
    pub(super) fn run_tasks(
        &self,
        cpu: Cpu,
        executor: &dyn Executor,
        x: Option<Floats<'_>>,
        y: Output<'_>,
    ) -> Result<(), Error> {
        let (&Self { rows, columns, .. }, mode) = (self, FloatMode::current());
        let (task_rows, lines) = (TASK_ELEMENTS.div_ceil(columns), columns.div_ceil(LANES));
        let executor: &dyn Executor = if rows <= task_rows { &Serial } else { executor };
        Workspace::with(|Workspace { scratch, .. }| {
            scratch.try_reserve(executor.threads(), 3 * lines)?;
            scratch.run(executor, rows.div_ceil(task_rows), 3 * lines, |task, scratch| {
                let (lines, spare) = scratch.split_at_mut(lines);
                for row in task * task_rows..rows.min((task + 1) * task_rows) {
                    let x = x.map(|x| x.slice(row * columns..(row + 1) * columns));
                    // SAFETY: each row is in one task.
                    mode.run(|| unsafe { self.run_row(cpu, (row, x), y, lines, spare) });
                }
            });
            Ok(())
        })
    }

    /// # Safety
    /// Nothing else is using this row of `y`.
    unsafe fn run_row(
        &self,
        cpu: Cpu,
        (row, x): (usize, Option<Floats<'_>>),
        y: Output<'_>,
        lines: &mut [Line],
        spare: &mut [Line],
    ) {
        if let (Output::F32(y), 0) = (&y, self.columns % LANES) {
            // SAFETY: as the caller promises.
            let y = unsafe { y.part(row, 0..self.columns) };
            return self.apply(
                cpu,
                row,
                x.map(|x| vectors(cpu, x, lines)),
                y.as_chunks_mut().0,
                spare,
            );
        }
        typed!(Output(y) = &y => {
            // SAFETY: as the caller promises.
            let y = unsafe { y.part(row, 0..self.columns) };
            widen_row(cpu, x.unwrap_or(Float::erased(y)), lines);
            self.apply(cpu, row, None, cast_mut(lines).as_chunks_mut().0, spare);
            Float::narrow_row(cpu, lines, y);
        });
    }

    /// Only a row without a source has padding, which is zeros. `spare` has room for two rows.
    fn apply(
        &self,
        cpu: Cpu,
        row: usize,
        x: Option<&[Vector]>,
        y: &mut [Vector],
        spare: &mut [Line],
    ) {
        let (columns, (spare, more)) = (self.columns, spare.split_at_mut(y.len()));
        match self.kind {
            Kind::Softmax => {
                y.as_flattened_mut()[columns..].fill(f32::NEG_INFINITY);
                vectorised!(s = cpu => softmax(s, Row::new(x, y)));
            }
            Kind::Norm { weight, centred, bias, epsilon } => {
                let (weight, bias) =
                    (vectors(cpu, weight, spare), bias.map(|bias| vectors(cpu, bias, more)));
                vectorised!(s = cpu => {
                    let mean = if centred { mean(s, &Row::new(x, y), columns) } else { 0.0 };
                    y.as_flattened_mut()[columns..].fill(mean);
                    Norm { columns, mean, epsilon, weight, bias }.apply(s, Row::new(x, y));
                });
            }
            Kind::Rotary { cos, sin, pairs, head_size, pairing } => {
                let (cos, sin) = (&cos[row * pairs..][..pairs], &sin[row * pairs..][..pairs]);
                let heads = y.as_flattened_mut()[..columns].chunks_exact_mut(head_size);
                vectorised!(s = cpu => for (index, head) in heads.enumerate() {
                    // A copy of `turn` for each, so that its loops do not ask which.
                    match x {
                        Some(x) => {
                            let source = &x.as_flattened()[index * head_size..][..head_size];
                            turn(s, Some(source), head, [cos, sin], pairing)
                        }
                        None => turn(s, None, head, [cos, sin], pairing),
                    }
                });
            }
            Kind::Gated { up, activation } => {
                let up = vectors(cpu, up.slice(row * columns..(row + 1) * columns), spare);
                vectorised!(s = cpu => gate(s, Row::new(x, y), activation, up));
            }
        }
    }
}

/// `values` as they are, or else widened and padded in `spare`.
fn vectors<'a>(cpu: Cpu, values: Floats<'a>, spare: &'a mut [Line]) -> &'a [Vector] {
    match values {
        Floats::F32(values) if values.len().is_multiple_of(LANES) => values.as_chunks().0,
        _ => {
            widen_row(cpu, values, spare);
            cast(spare).as_chunks().0
        }
    }
}
