//! The driver: turns a checked product into tasks. It knows no intrinsics and no bit layouts.
//!
//! Output rows are put in order of expert, and taken a bounded batch at a time. For each batch,
//! one job prepares the rows of `x` and a second multiplies them.

mod capped;
mod epilogue;
mod method;
mod output;
mod plan;
mod prepare;
mod ranges;
mod routing;
mod workspace;

use spinpark_pool::{Executor, Serial};

pub(crate) use output::Output;
pub use workspace::release_workspace;

use crate::element::Floats;
use crate::format::{Coded, Layout, TernaryFormat, with_format};
use crate::isa::{Simd, with_simd};
use crate::{Activation, Precision, Weights};
use capped::Capped;
use method::{Float, Integer, Method, SCRATCH_LINES};
use plan::Problem;
use workspace::Workspace;

/// A product whose arguments agree, and which has at least one output.
pub(crate) struct Product<'a> {
    pub(crate) x: Floats<'a>,
    pub(crate) x_stride: usize,
    /// Of `y`.
    pub(crate) rows: usize,
    /// How many consecutive rows of `y` share a row of `x`.
    pub(crate) uses: usize,
    pub(crate) ids: Option<&'a [u32]>,
    pub(crate) weights: &'a Weights,
    pub(crate) precision: Precision,
    pub(crate) bias: Option<Floats<'a>>,
    pub(crate) activation: Activation,
    pub(crate) accumulate: bool,
    pub(crate) y: Output<'a>,
}

impl Product<'_> {
    pub(crate) fn run(&self, executor: &dyn Executor, max_threads: usize) {
        let cap = if max_threads == 0 { usize::MAX } else { max_threads };
        let threads = executor.concurrency().min(executor.threads()).clamp(1, cap);
        let capped = Capped { executor, threads };
        let executor: &dyn Executor = match threads {
            1 => &Serial,
            _ if cap < executor.threads() => &capped,
            _ => executor,
        };
        Workspace::with(
            |workspace| with_simd!(s = self.weights.cpu => self.choose_method(s, executor, workspace)),
        );
    }

    fn choose_method<S: Simd>(&self, s: S, executor: &dyn Executor, workspace: &mut Workspace) {
        let mut run = |method: &dyn Method| self.run_batches(s, method, executor, workspace);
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
            (_, layout) => with_format!(format = layout => run(&Float(s, format))),
        }
    }

    fn run_batches<S: Simd>(
        &self,
        s: S,
        method: &dyn Method,
        executor: &dyn Executor,
        workspace: &mut Workspace,
    ) {
        let Workspace { routing, plan, prepared, scratch } = workspace;
        let in_place = self.x_in_place();
        let problem = Problem {
            copies_x: in_place.is_none(),
            panels: self.weights.panels(),
            depth: self.weights.depth,
            threads: executor.concurrency().clamp(1, executor.threads()),
            kernel: method.traits(self.weights.depth),
        };
        routing.order(self.ids);
        plan.reserve(self.rows, self.weights.experts(), &problem);
        for rows in problem.batches(self.rows) {
            let x = match in_place {
                Some(x) => x.skip(rows.start, 0),
                None => self.prepare(method, executor, routing, rows.clone(), prepared),
            };
            plan.split(routing.runs(rows.clone()), &problem);
            scratch.run(executor, plan.tasks(), SCRATCH_LINES, |index, scratch| {
                let task = plan.task(index);
                let x = x.skip(task.rows.start - rows.start, 0);
                let sums = method.multiply(self.weights, &task, x, scratch);
                // SAFETY: the executor hands out each index once.
                unsafe { self.finish(s, &task, routing, sums) };
            });
        }
    }
}
