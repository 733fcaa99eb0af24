//! The driver: turns a checked product into tasks. It knows no instruction set and no format.
//!
//! Output rows are put in order of expert, and taken a bounded batch at a time. For each batch,
//! one job prepares the rows of `x` and a second multiplies them.

use bytemuck::cast_slice_mut;
use spinpark_kernels::element::Floats;
use spinpark_kernels::layout::XRows;
use spinpark_kernels::line::{LANES, SPAN};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::TileSet;
use spinpark_pool::{Executor, Hosted, Pool, Serial};

use super::method::Method;
use super::plan::{Plan, Problem, Task};
use super::task::SCRATCH_LINES;
use super::workspace::{LAST_USED, WORKSPACES, Workspace};
use crate::activation::Activation;
use crate::error::Error;
use crate::memory::{Output, Scratch, SharedRows, clear_for};
use crate::weights::panels::Panels;

/// A product whose arguments agree, and which has at least one output.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) x: Floats<'a>,
    pub(crate) x_stride: usize,
    /// The number of rows of `y`.
    pub(crate) rows: usize,
    /// How many consecutive rows of `y` share a row of `x`.
    pub(crate) experts_per_row: usize,
    pub(crate) ids: Option<&'a [u32]>,
    pub(crate) weights: Panels<'a>,
    pub(crate) method: Method,
    pub(crate) bias: Option<Floats<'a>>,
    pub(crate) activation: Activation,
    pub(crate) accumulate: bool,
    pub(crate) y: Output<'a>,
}

impl Product<'_> {
    #[inline(always)]
    pub(crate) fn run(&self, executor: &dyn Executor, max_threads: usize) -> Result<(), Error> {
        if self.run_if_tiny() { Ok(()) } else { self.choose_threads(executor, max_threads) }
    }

    #[inline(always)]
    pub(super) fn as_one_task(&self) -> Task {
        let geometry = self.weights.geometry;
        Task { expert: 0, rows: 0..self.rows, panels: 0..geometry.panels, ks: 0..geometry.shape.k }
    }

    /// The tiles of a task that has all panels.
    pub(super) fn tiles(&self, rows: usize) -> TileSet {
        self.method.tiles_suiting(self.weights.geometry, rows, self.weights.geometry.panels).0
    }

    #[inline(never)]
    fn choose_threads(&self, executor: &dyn Executor, max_threads: usize) -> Result<(), Error> {
        let prepared_rows = match self.x_in_place() {
            Some(_) => 0,
            None if self.shares_rows() => self.rows / self.experts_per_row,
            None => self.rows,
        };
        let mut problem = Problem::new(&self.weights, &self.method, self.rows, prepared_rows);
        let cap = if max_threads == 0 { usize::MAX } else { max_threads };
        if problem.is_worth_sharing() {
            problem.threads = executor.concurrency().min(executor.threads()).clamp(1, cap);
        }
        let capped = Hosted::new(problem.threads.min(Pool::MAX_THREADS), |work| {
            executor.run_keyed(work.key(), work.threads(), &|thread, _| work.run(thread));
        });
        let executor: &dyn Executor = match problem.threads {
            1 => &Serial,
            _ if cap < executor.threads() => &capped,
            _ => executor,
        };
        let rounded;
        let product = match self.method {
            Method::Pairs if self.may_underflow(executor) => {
                rounded = Self { method: Method::Rounded, ..*self };
                &rounded
            }
            _ => self,
        };
        WORKSPACES.lend(&LAST_USED, |workspace| {
            let work = self.rows.saturating_mul(problem.panels * self.weights.geometry.shape.k);
            let scratch = product.reserve(&problem, workspace)?.for_work(work);
            product.run_batches(executor, &problem, workspace, scratch);
            Ok(())
        })
    }

    /// Allocates everything before `y` is touched, and enough for any ids of this length.
    fn reserve(&self, problem: &Problem, workspace: &mut Workspace) -> Result<Scratch, Error> {
        let geometry = self.weights.geometry;
        if self.ids.is_some() {
            workspace.routing.reserve(self.rows, geometry.shape.experts)?;
            clear_for(&mut workspace.grids, self.rows.min(geometry.shape.experts))?;
        }
        if problem.prepared_rows > 0 {
            let rows =
                if self.shares_rows() { problem.prepared_rows } else { problem.batch_rows() };
            workspace.prepared.lengthen(rows.saturating_mul(problem.prepared_stride()))?;
        }
        if self.cuts_k(problem) {
            workspace
                .span_sums
                .lengthen(geometry.depth.div_ceil(SPAN) * self.rows * geometry.panels)?;
        }
        Scratch::reserve(problem.threads, SCRATCH_LINES)
    }

    fn cuts_k(&self, problem: &Problem) -> bool {
        self.ids.is_none() && problem.is_deep()
    }

    fn run_batches(
        &self,
        executor: &dyn Executor,
        problem: &Problem,
        workspace: &mut Workspace,
        mut scratch: Scratch,
    ) {
        let Workspace { routing, grids, prepared, span_sums } = workspace;
        let order =
            routing.order(self.ids, self.weights.geometry.shape.experts, self.experts_per_row);
        let (whole_x, prepared) = match self.shares_rows() {
            true => {
                let words =
                    self.prepare(executor, problem, problem.prepared_rows, &|row| row, prepared);
                (Some(XRows { words, runs: Some(order.sources()) }), &mut [][..])
            }
            false => (self.x_in_place(), &mut prepared[..]),
        };
        for rows in ranges(0..self.rows, problem.batch_rows()) {
            let x = whole_x.map(|x| x.skip(rows.start, 0)).unwrap_or_else(|| {
                let source = |index: usize| order.source(rows.start + index);
                XRows {
                    words: self.prepare(executor, problem, rows.len(), &source, prepared),
                    runs: None,
                }
            });
            if self.ids.is_none() && problem.is_one_task() {
                // SAFETY: there is no other task.
                return unsafe { self.run_task(&self.as_one_task(), x, order, scratch.own()) };
            }
            let product = Self { y: self.y.for_threads(problem.threads), ..*self };
            let plan = Plan::new(order.runs(rows.clone()), problem, self.cuts_k(problem), grids);
            let by_span = self
                .cuts_k(problem)
                .then(|| SharedRows::new(cast_slice_mut(span_sums), problem.panels * LANES));
            // The closure captures by value. Each pointer that a worker followed into the caller's
            // stack would cost it one more cache miss.
            scratch.run(executor, plan.tasks(), move |index, scratch| {
                let task = plan.task(index);
                let x = x.skip(task.rows.start - rows.start, 0);
                // SAFETY: the executor hands out each index once.
                unsafe {
                    match &by_span {
                        None => product.run_task(&task, x, order, scratch),
                        Some(sums) => product.run_spans(&task, x, sums, scratch),
                    }
                }
            });
        }
        if self.cuts_k(problem) {
            self.add_spans(span_sums, scratch.own());
        }
    }
}
