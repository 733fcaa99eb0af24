//! Verifying and timing one problem, for every subcommand that does.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use spinpark_gemm::{Isa, Packer, Precision};
use spinpark_pool::{Executor, Pool};

use super::console::{significant, time};
use super::memory::Budget;
use super::ranks::Ranks;
use super::results::{self, Row};
use crate::machine::{cache_sizes, last_cache_size};
use crate::verify::check_every_output;
use crate::{Limit, Problem, Timer, Timing, Trial, VerifyError, cpu_name};

/// Cold runs rotate through this many times the last-level cache.
const COLD_CACHES: usize = 3;

/// What to do with a problem.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Method {
    pub(super) verify: bool,
    /// Without one, and without `verify`, the problem runs once.
    pub(super) timer: Option<Timer>,
    pub(super) cold: bool,
    pub(super) threads: usize,
    pub(super) isa: Option<Isa>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    /// It ran, and was not verified.
    Ran,
    Failed(String),
    Skipped(String),
}

impl Verdict {
    fn parts(&self) -> (&str, &str) {
        match self {
            Self::Passed => ("PASSED", ""),
            Self::Ran => ("RAN", ""),
            Self::Failed(reason) => ("FAILED", reason),
            Self::Skipped(reason) => ("SKIPPED", reason),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (status, "") => f.write_str(status),
            (status, reason) => write!(f, "{status} ({reason})"),
        }
    }
}

/// A timing, with the problem's size and the machine's limits.
pub(super) struct Speed {
    pub(super) timing: Timing,
    pub(super) operations: f64,
    pub(super) bytes: f64,
    peak: f64,
    bandwidth: f64,
}

impl Speed {
    /// The time that the binding limit allows, and its name.
    fn floor(&self) -> (f64, &'static str) {
        let (compute, memory) = (self.operations / self.peak, self.bytes / self.bandwidth);
        if compute >= memory { (compute, "multiplier peak") } else { (memory, "read bandwidth") }
    }

    /// In billions a second, in the best burst, as the limits are.
    fn rate(&self, amount: f64) -> f64 {
        amount / self.timing.best() / 1e9
    }

    fn percent_of_limit(&self) -> f64 {
        100.0 * self.floor().0 / self.timing.best()
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timing = &self.timing;
        let [gflops, gbs] =
            [self.operations, self.bytes].map(|amount| significant(self.rate(amount), 3));
        write!(
            f,
            "best {}, median {}, spread {}; ",
            time(timing.best()),
            time(timing.median()),
            timing.spread().map_or("unknown".into(), |spread| format!("{:.1}%", 100.0 * spread))
        )?;
        write!(
            f,
            "{gflops} GFLOP/s, {gbs} GB/s, {:.0}% of the {}",
            self.percent_of_limit(),
            self.floor().1
        )
    }
}

pub(super) struct Measurement {
    pub(super) verdict: Verdict,
    pub(super) speed: Option<Speed>,
    threads: usize,
    kernels: &'static str,
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.verdict, &self.speed) {
            (Verdict::Ran, Some(speed)) => speed.fmt(f),
            (verdict, Some(speed)) => write!(f, "{verdict}; {speed}"),
            (verdict, None) => verdict.fmt(f),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    Multiplier(Precision),
    /// Reading a buffer of this size.
    Cache(usize),
    Memory,
}

impl Resource {
    /// The caches past L1, each with the bytes that `threads` threads can keep in it.
    pub(super) fn caches(threads: usize) -> impl Iterator<Item = (Self, usize)> {
        let sizes = cache_sizes().into_iter().enumerate().skip(1);
        let capacities =
            sizes.map(move |(level, size)| if level == 1 { size * threads } else { size });
        capacities.map(|capacity| (Self::Cache(capacity / 2), capacity))
    }
}

pub(super) struct Runner {
    pub(super) ranks: Ranks,
    pub(super) budget: Budget,
    cpu: String,
    /// For the thread count last asked for.
    pool: (usize, Pool),
    limits: HashMap<(usize, Resource), f64>,
}

impl Runner {
    pub(super) fn new() -> Result<Self> {
        Isa::selected()?;
        let ranks = Ranks::from_environment()?;
        let (budget, pool) = (Budget::new(ranks), (1, Pool::new(1)));
        Ok(Self { ranks, budget, cpu: cpu_name(), pool, limits: HashMap::new() })
    }

    pub(super) fn pool(&mut self, threads: usize) -> Result<&Pool> {
        if self.pool.0 != threads {
            self.pool = (threads, Pool::builder().threads(threads).build()?);
        }
        Ok(&self.pool.1)
    }

    /// Operations or bytes a second, on the current pool. Each is measured once.
    pub(super) fn limit(&mut self, resource: Resource) -> f64 {
        let pool = &self.pool.1;
        *self.limits.entry((pool.concurrency(), resource)).or_insert_with(|| {
            let limit = match resource {
                Resource::Multiplier(Precision::Int8) => Limit::int8(),
                Resource::Multiplier(_) => Limit::float(),
                Resource::Cache(bytes) => Limit::read(bytes),
                Resource::Memory => Limit::memory(),
            };
            limit.rate(pool, &Timer::new().bursts(7).burst_time(Duration::from_millis(8)))
        })
    }

    /// A problem that could not be made, or that the kernels refuse, is skipped.
    pub(super) fn measure(
        &mut self,
        problem: Result<Problem>,
        method: &Method,
    ) -> Result<Measurement> {
        let threads = self.pool(method.threads)?.threads();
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
        problem: &Problem,
        method: &Method,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let (pool, packer) =
            (&self.pool.1, method.isa.map_or_else(Packer::new, |isa| Packer::new().isa(isa)));
        measurement.kernels = super::info::kernels(&packer)?;
        if method.verify {
            check_every_output(pool, problem, &packer)?;
            measurement.verdict = Verdict::Passed;
            if method.timer.is_none() {
                return Ok(());
            }
        }
        let rotated = if method.cold { COLD_CACHES * last_cache_size() } else { 0 };
        let mut trial = Trial::new(pool, problem, &packer, rotated)?;
        trial.try_run(pool)?;
        let Some(timer) = &method.timer else { return Ok(()) };
        let timing = timer.time(|| trial.run(pool));
        drop(trial);

        let (operations, bytes) = (problem.operations(), problem.bytes());
        let cache = Resource::caches(pool.concurrency())
            .find(|&(_, capacity)| !method.cold && bytes <= capacity as f64);
        let bandwidth = self.limit(cache.map_or(Resource::Memory, |(cache, _)| cache));
        let peak = self.limit(Resource::Multiplier(problem.precision));
        measurement.speed = Some(Speed { timing, operations, bytes, peak, bandwidth });
        Ok(())
    }

    pub(super) fn row(&self, name: &str, spec: &str, measurement: &Measurement) -> Row {
        use results::*;
        let (speed, (status, reason)) = (measurement.speed.as_ref(), measurement.verdict.parts());
        let timing = speed.map(|speed| &speed.timing);
        let row = Row::default()
            .with_text(NAME, name)
            .with_number(MEAN, timing.map(|timing| 1e3 * timing.mean()))
            .with_text(CALLS, timing.map_or(0, Timing::calls))
            .with_text(SPEC, spec)
            .with_text(STATUS, status)
            .with_text(REASON, reason)
            .with_number(BEST, timing.map(|timing| 1e3 * timing.best()))
            .with_number(MEDIAN, timing.map(|timing| 1e3 * timing.median()))
            .with_number(SPREAD, timing.and_then(Timing::spread).map(|spread| 100.0 * spread))
            .with_number(GFLOPS, speed.map(|speed| speed.rate(speed.operations)))
            .with_number(GBS, speed.map(|speed| speed.rate(speed.bytes)))
            .with_number(SHARE, speed.map(Speed::percent_of_limit))
            .with_number(PEAK, speed.map(|speed| speed.peak / 1e9))
            .with_number(BANDWIDTH, speed.map(|speed| speed.bandwidth / 1e9))
            .with_text(KERNELS, measurement.kernels);
        self.with_machine(row, measurement.threads)
    }

    pub(super) fn with_machine(&self, row: Row, threads: usize) -> Row {
        row.with_text(results::THREADS, threads)
            .with_text(results::CPU, &self.cpu)
            .with_text(
                results::RANK,
                self.ranks.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            )
            .with_text(results::VERSION, env!("CARGO_PKG_VERSION"))
    }
}
