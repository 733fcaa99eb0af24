//! Verifying and timing one problem, for every subcommand that does.

mod measurement;
mod method;
mod record;
mod roofline;
mod speed;
mod workload;

use anyhow::Result;
use itertools::Itertools;
use spinpark_gemm::Isa;
use spinpark_pool::{Executor, Pool};

use super::memory::Budget;
use super::ranks::Ranks;
use super::results::Row;
use super::results::columns::{CPU, KERNELS, RANK, THREADS, VERSION};
use crate::{Problem, VerifyError, cpu_name};
pub(super) use measurement::{Measurement, Verdict};
pub(super) use method::Method;
pub(super) use roofline::Resource;
use roofline::Roofline;
pub(super) use speed::Speed;
pub(super) use workload::{Run, Workload};

pub(super) struct Runner {
    pub(super) ranks: Ranks,
    pub(super) budget: Budget,
    cpu: String,
    /// For the thread count last asked for.
    pool: (usize, Pool),
    /// What a thread count of 0 has come to.
    default_threads: Option<usize>,
    roofline: Roofline,
}

impl Runner {
    pub(super) fn new() -> Result<Self> {
        Isa::selected()?;
        let ranks = Ranks::from_environment()?;
        let (budget, pool) = (Budget::new(ranks), (1, Pool::new(1)));
        Ok(Self {
            ranks,
            budget,
            cpu: cpu_name(),
            pool,
            default_threads: None,
            roofline: Roofline::default(),
        })
    }

    pub(super) fn pool(&mut self, threads: usize) -> Result<&Pool> {
        if self.pool.0 != threads {
            self.pool = (threads, Pool::builder().threads(threads).build()?);
            // Once it runs, each thread holds address space for a stack and a heap.
            self.pool.1.broadcast(|_| {});
            self.budget = Budget::new(self.ranks);
        }
        Ok(&self.pool.1)
    }

    /// The size of the pool for `threads`. Only the default takes a pool to find out, and only once.
    fn threads(&mut self, threads: usize) -> Result<usize> {
        if threads == 0 && self.default_threads.is_none() {
            self.default_threads = Some(self.pool(0)?.threads());
        }
        Ok(self.default_threads.filter(|_| threads == 0).unwrap_or(threads))
    }

    /// Operations or bytes a second, on the current pool, if there is the memory to measure them.
    pub(super) fn limit(&mut self, resource: Resource) -> Option<f64> {
        self.roofline.limit(resource, &self.pool.1, self.budget)
    }

    /// A problem that could not be made, or that the kernels refuse, is skipped.
    pub(super) fn measure(
        &mut self,
        problem: Result<impl Workload>,
        method: &Method,
    ) -> Result<Measurement> {
        let threads = self.threads(method.threads)?;
        if problem.is_ok() {
            self.pool(method.threads)?;
        }
        let mut measurement =
            Measurement { verdict: Verdict::Ran, speed: None, threads, kernels: "" };
        if let Err(error) =
            problem.and_then(|problem| self.try_measure(&problem, method, &mut measurement))
        {
            let wrong = matches!(error.downcast_ref(), Some(VerifyError::Wrong { .. }));
            measurement.verdict =
                if wrong { Verdict::Failed } else { Verdict::Skipped }(format!("{error:#}"));
        }
        Ok(measurement)
    }

    fn try_measure(
        &mut self,
        problem: &dyn Workload,
        method: &Method,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let pool = &self.pool.1;
        measurement.kernels = method.kernels()?;
        problem.admit(self.budget, method)?;
        if method.verify {
            problem.verify(pool, method)?;
            measurement.verdict = Verdict::Passed;
        }
        if method.only_verifies() {
            return Ok(());
        }
        let mut run = problem.prepare(pool, method)?;
        run()?;
        let Some(timer) = &method.timer else { return Ok(()) };
        let timing = timer.time(|| run().expect("it has run before"));
        drop(run);

        let (operations, bytes) = (problem.operations(), problem.bytes());
        let source = if method.cold {
            Resource::memory()
        } else {
            Resource::holding(bytes, pool.concurrency())
        };
        let bandwidth = self.limit(source);
        let peak = self.limit(Resource::Multiplier(problem.precision()));
        measurement.speed = Some(Speed { timing, operations, bytes, peak, bandwidth });
        Ok(())
    }

    /// Whether `measure` would start on the problem, and not skip it.
    pub(super) fn would_run(&self, problem: Result<Problem>, method: &Method) -> bool {
        let fits = |problem: Problem| problem.admit(self.budget, method);
        method.kernels().is_ok() && problem.and_then(fits).is_ok()
    }

    /// Whether `row` names no other CPU, thread count or kernels than `method` would use now.
    pub(super) fn would_repeat(&mut self, row: &Row, method: &Method) -> Result<bool> {
        let threads = self.threads(method.threads)?.to_string();
        let kernels = method.kernels().unwrap_or_default();
        let now = [(CPU, &*self.cpu), (THREADS, &threads), (KERNELS, kernels)];
        Ok(now.into_iter().all(|(column, now)| ["", now].contains(&row.text(column))))
    }

    pub(super) fn row(&self, name: &str, spec: &str, measurement: &Measurement) -> Row {
        self.with_machine(record::row(name, spec, measurement), measurement.threads)
    }

    pub(super) fn with_machine(&self, row: Row, threads: usize) -> Row {
        row.with_text(THREADS, threads)
            .with_text(CPU, &self.cpu)
            .with_text(RANK, self.ranks.rank.iter().join(""))
            .with_text(VERSION, env!("CARGO_PKG_VERSION"))
    }
}
