//! Sharing rows among threads. A row of whole vectors in f32 is used where it lies, and any other
//! goes through scratch.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::{Float, Floats, typed};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::widen_row;
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::row::{Row, Vector};
use spinpark_pool::{Executor, Serial};

use super::arithmetic::{Norm, gate, softmax};
use super::rotary::Rotary;
use super::{Kind, RowOp};
use crate::activation::Activation;
use crate::error::Error;
use crate::memory::Output;
use crate::memory::Scratch;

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
        let &Self { rows, columns, .. } = self;
        let (task_rows, lines) = (TASK_ELEMENTS.div_ceil(columns), columns.div_ceil(LANES));
        let tasks = rows.div_ceil(task_rows);
        let executor: &dyn Executor = if tasks == 1 { &Serial } else { executor };
        let mut scratch = Scratch::reserve(executor.concurrency().min(tasks), 3 * lines)?;
        // A call for each row would take a fifth longer on rows as short as an attention head's.
        let are_together = matches!((self.kind, y), (Kind::Norm { .. }, Output::F32(_)))
            && matches!(x, None | Some(Floats::F32(_)))
            && columns.is_multiple_of(LANES);
        scratch.run(executor, tasks, |task, scratch| {
            let (lines, spare) = scratch.split_at_mut(lines);
            let own_rows = task * task_rows..rows.min((task + 1) * task_rows);
            for rows in ranges(own_rows, if are_together { task_rows } else { 1 }) {
                let x = x.map(|x| x.slice(rows.start * columns..rows.end * columns));
                // SAFETY: each row is in one task.
                unsafe { self.run_rows(cpu, (rows, x), y, (lines, spare)) };
            }
        });
        Ok(())
    }

    /// Only a norm that needs no scratch for them takes several `rows`.
    ///
    /// # Safety
    /// Nothing else is using these rows of `y`.
    unsafe fn run_rows(
        &self,
        cpu: Cpu,
        (rows, x): (Range<usize>, Option<Floats<'_>>),
        y: Output<'_>,
        (lines, spare): (&mut [Line], &mut [Line]),
    ) {
        let row = rows.start;
        if let (Output::F32(y), 0) = (&y, self.columns % LANES) {
            // SAFETY: as the caller promises.
            let y = unsafe { y.part(row, 0..rows.len() * self.columns) };
            let x = x.map(|x| vectors(cpu, x, lines));
            return self.apply(cpu, row, x, y.as_chunks_mut().0, spare);
        }
        typed!(Output(y) = &y => {
            // SAFETY: as the caller promises.
            let y = unsafe { y.part(row, 0..self.columns) };
            widen_row(cpu, x.unwrap_or(Float::erased(y)), lines);
            self.apply(cpu, row, None, cast_slice_mut(lines).as_chunks_mut().0, spare);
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
        let columns = self.columns;
        match self.kind {
            Kind::Softmax => {
                y.as_flattened_mut()[columns..].fill(f32::NEG_INFINITY);
                vectorised!(s = cpu => softmax(s, Row::new(x, y)));
            }
            Kind::Norm { weight, centred, bias, epsilon } => {
                let (spare, more) = spare.split_at_mut(columns.div_ceil(LANES));
                let (weight, bias) =
                    (vectors(cpu, weight, spare), bias.map(|bias| vectors(cpu, bias, more)));
                let norm = Norm { columns, epsilon, weight, bias };
                match centred {
                    true => vectorised!(s = cpu => norm.apply::<_, true>(s, x, y)),
                    false => vectorised!(s = cpu => norm.apply::<_, false>(s, x, y)),
                }
            }
            Kind::Rotary { cos, sin, pairs, head_size, pairing } => {
                let (cos, sin) = (&cos[row * pairs..][..pairs], &sin[row * pairs..][..pairs]);
                let (rotary, y) =
                    (Rotary { cos, sin, head_size, pairing }, &mut y.as_flattened_mut()[..columns]);
                vectorised!(s = cpu => rotary.apply(s, x.map(<[_]>::as_flattened), y, spare));
            }
            Kind::Gated { up, activation } => {
                let up = vectors(cpu, up.slice(row * columns..(row + 1) * columns), spare);
                vectorised!(s = cpu => match activation {
                    // A loop of its own keeps its constants in registers.
                    Activation::Silu => gate(s, Row::new(x, y), Activation::Silu, up),
                    _ => gate(s, Row::new(x, y), activation, up),
                });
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
            cast_slice(spare).as_chunks().0
        }
    }
}
