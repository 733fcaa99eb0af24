//! The driver: turns a checked product into tasks. It knows no intrinsics and no bit layouts.
//!
//! Output rows are put in order of expert, and taken a bounded batch at a time. For each batch,
//! one job prepares the rows of `x` and a second multiplies them.

mod capped;
mod deep;
mod epilogue;
mod method;
mod output;
mod plan;
mod prepare;
mod ranges;
mod routing;
mod small;
mod workspace;

use spinpark_pool::{Executor, FloatMode, Serial};

pub(crate) use output::Output;
pub use workspace::release_workspace;

use crate::element::Floats;
use crate::format::{BLOCK, Coded, Layout, TernaryFormat, with_format};
use crate::isa::{Simd, with_simd};
use crate::kernel::{Strided, Sums, Targets};
use crate::lines::{Line, clear_for};
use crate::{Activation, Error, Precision, Weights};
use capped::Capped;
use method::{Float, Integer, Method, SCRATCH_LINES};
use plan::{MAX_TASK_SUMS, Plan, Problem, Task};
use routing::Order;
use workspace::Workspace;

/// A product whose arguments agree, and which has at least one output.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) x: Floats<'a>,
    pub(crate) x_stride: usize,
    /// Of `y`.
    pub(crate) rows: usize,
    /// How many consecutive rows of `y` share a row of `x`.
    pub(crate) experts_per_row: usize,
    pub(crate) ids: Option<&'a [u32]>,
    pub(crate) weights: &'a Weights,
    pub(crate) precision: Precision,
    pub(crate) bias: Option<Floats<'a>>,
    pub(crate) activation: Activation,
    pub(crate) accumulate: bool,
    pub(crate) y: Output<'a>,
}

impl Product<'_> {
    pub(crate) fn run(&self, executor: &dyn Executor, max_threads: usize) -> Result<(), Error> {
        with_simd!(s = self.weights.cpu => self.choose_method(s, executor, max_threads))
    }

    fn choose_method<S: Simd>(
        &self,
        s: S,
        executor: &dyn Executor,
        max_threads: usize,
    ) -> Result<(), Error> {
        let base = s.base();
        let run = |method: &dyn Method| self.choose_threads(base, method, executor, max_threads);
        match (self.precision, self.weights.layout) {
            (Precision::Int8, Layout::Affine4(f)) if f.block() == 32 => {
                run(&Integer::<_, _, 4, 32>(s, f))
            }
            (Precision::Int8, Layout::Affine4(f)) => run(&Integer::<_, _, 4, 64>(s, f)),
            (Precision::Int8, Layout::Affine8(f)) if f.block() == 32 => {
                run(&Integer::<_, _, 8, 32>(s, f))
            }
            (Precision::Int8, Layout::Affine8(f)) => run(&Integer::<_, _, 8, 64>(s, f)),
            (Precision::Int8, Layout::Ternary) => {
                run(&Integer::<_, _, 2, 64>(s, TernaryFormat::UNIT))
            }
            (_, layout) => {
                with_format!(format = layout => if self.run_if_small(&Float(base, format)) { Ok(()) } else {
                    run(&Float(base, format))
                })
            }
        }
    }

    #[inline(never)]
    fn choose_threads<S: Simd>(
        &self,
        s: S,
        method: &dyn Method,
        executor: &dyn Executor,
        max_threads: usize,
    ) -> Result<(), Error> {
        let kernel = method.traits(self.weights.depth);
        let mut problem = Problem {
            copies_x: self.copies_x(&kernel),
            panels: self.weights.panels(),
            depth: self.weights.depth,
            threads: 1,
            kernel,
        };
        let cap = if max_threads == 0 { usize::MAX } else { max_threads };
        if problem.is_worth_sharing(self.rows, self.weights) {
            problem.threads = executor.concurrency().min(executor.threads()).clamp(1, cap);
        }
        let capped = Capped { executor, threads: problem.threads };
        let executor: &dyn Executor = match problem.threads {
            1 => &Serial,
            _ if cap < executor.threads() => &capped,
            _ => executor,
        };
        Workspace::with(|workspace| {
            self.reserve(executor, &problem, workspace)?;
            self.run_batches(s, method, executor, &problem, workspace);
            Ok(())
        })
    }

    /// Everything is allocated before `y` is touched, and for any ids.
    fn reserve(
        &self,
        executor: &dyn Executor,
        problem: &Problem,
        workspace: &mut Workspace,
    ) -> Result<(), Error> {
        if self.ids.is_some() {
            workspace.routing.reserve(self.rows, self.weights.experts())?;
            clear_for(&mut workspace.grids, self.rows.min(self.weights.experts()))?;
        }
        if problem.copies_x {
            let rows = if self.is_deep(problem) {
                self.rows
            } else {
                problem.batches(self.rows).next().map_or(0, |rows| rows.len())
            };
            workspace.prepared.reserve(rows.saturating_mul(problem.kernel.row_lines | 1))?;
        }
        if self.is_deep(problem) {
            workspace
                .block_sums
                .reserve(self.weights.k().div_ceil(BLOCK) * self.rows * problem.panels)?;
        }
        Ok(workspace.scratch.try_reserve(executor.threads(), SCRATCH_LINES)?)
    }

    fn run_batches<S: Simd>(
        &self,
        s: S,
        method: &dyn Method,
        executor: &dyn Executor,
        problem: &Problem,
        workspace: &mut Workspace,
    ) {
        let Workspace { routing, grids, prepared, block_sums, scratch } = workspace;
        let order = routing.order(self.ids, self.weights.experts());
        let in_place = self.x_in_place().filter(|_| !problem.copies_x);
        if self.is_deep(problem) {
            let x = in_place.unwrap_or_else(|| {
                self.prepare(method, executor, problem, order, 0..self.rows, prepared)
            });
            return self.run_deep(s, executor, problem.threads, x, block_sums);
        }
        if self.ids.is_none() && problem.is_one_task(self.rows) {
            let task = Task { expert: 0, rows: 0..self.rows, panels: 0..problem.panels };
            let x = in_place.unwrap_or_else(|| {
                self.prepare(method, executor, problem, order, 0..self.rows, prepared)
            });
            // SAFETY: there is no other task.
            return scratch.run(&Serial, 1, SCRATCH_LINES, |_, scratch| unsafe {
                self.run_task(s, method, &task, x, order, scratch)
            });
        }
        for rows in problem.batches(self.rows) {
            let x = match in_place {
                Some(x) => x.skip(rows.start, 0),
                None => self.prepare(method, executor, problem, order, rows.clone(), prepared),
            };
            let product = Self { y: self.y.for_threads(problem.threads), ..*self };
            let plan = Plan::new(order.runs(rows.clone()), problem, grids);
            let mode = FloatMode::current();
            // All by value: a worker waits for the caller's cache once more for each pointer that it follows.
            scratch.run(executor, plan.tasks(), SCRATCH_LINES, move |index, scratch| {
                let task = plan.task(index);
                let x = x.skip(task.rows.start - rows.start, 0);
                // SAFETY: the executor hands out each index once.
                mode.run(|| unsafe { product.run_task(s, method, &task, x, order, scratch) });
            });
        }
    }

    /// # Safety
    /// No other running task has any of this one's outputs.
    unsafe fn run_task<S: Simd>(
        &self,
        s: S,
        method: &dyn Method,
        task: &Task,
        x: Strided<'_, u32>,
        order: Order<'_>,
        scratch: &mut [Line],
    ) {
        let (rows, panels) = (task.rows.len(), task.panels.len());
        let (sums, decoded) = scratch.split_at_mut(MAX_TASK_SUMS);
        let sums = &mut sums[..rows * panels];
        let partial = Sums::in_lines(sums, rows, rows, panels);
        if let Some(y) = self.y_for_sums() {
            // SAFETY: as the caller promises.
            let last = unsafe { y.as_sums(task.rows.clone(), self.columns(task)) };
            return method.multiply(self.weights, task, x, Targets { partial, last }, decoded);
        }
        match self.weights.k() {
            0 => sums.fill(Line::default()),
            _ => method.multiply(self.weights, task, x, Targets::both(partial), decoded),
        }
        // SAFETY: as the caller promises.
        unsafe { self.finish(s, task, order, sums) };
    }
}
