//! What a small job costs on any executor: the table of `spinpark dispatch`.
//!
//! ```
//! use spinpark_timing::dispatch::Table;
//!
//! let pool = spinpark_pool::Pool::new(2);
//! let table = Table { tasks: vec![4], task_us: vec![1.0], gap_us: vec![0.0], max_jobs: 100, ..Table::default() };
//! println!("{}", Table::heading());
//! for row in table.measure(&[("spinpark", &pool)]).flatten() {
//!     println!("{row}");
//! }
//! ```

mod burst;
mod computation;
mod pays_from;
mod row;
mod tally;

use std::time::Duration;

use spinpark_pool::Executor;

use crate::Latency;
use burst::{Burst, CLOCK_NANOSECONDS, Job};
pub use computation::Computation;
pub use pays_from::PaysFrom;
pub use row::Row;
pub use tally::Tally;

/// How many bursts each contender gets for a row.
const ROUNDS: usize = 7;

/// An executor and its name.
pub type Contender<'a> = (&'a str, &'a dyn Executor);

/// The jobs to time: every combination of `tasks`, `task_us` and `gap_us`.
#[derive(Clone, Debug)]
pub struct Table {
    /// Tasks in a job.
    pub tasks: Vec<usize>,
    /// Microseconds of work in a task.
    pub task_us: Vec<f64>,
    /// Idle microseconds before each job.
    pub gap_us: Vec<f64>,
    /// The most jobs to time for a row.
    pub max_jobs: usize,
    /// About the longest that a row's jobs are timed for.
    pub max_time: Duration,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            tasks: vec![4, 64],
            task_us: vec![0.0, 1.0, 10.0],
            gap_us: vec![0.0, 100.0, 2000.0],
            max_jobs: 100_000,
            max_time: Duration::from_millis(300),
        }
    }
}

impl Table {
    /// The lines to print above the [`Row`]s.
    pub fn heading() -> String {
        row::heading(*CLOCK_NANOSECONDS)
    }

    /// Times the `contenders` in alternating bursts, and yields each job's rows as it finishes.
    /// Neighbours with the same name are one pool's settings, of which a row shows the best.
    ///
    /// # Panics
    /// If `max_jobs` or a task count is 0, or a time is negative or not finite.
    #[track_caller]
    pub fn measure<'a>(
        &'a self,
        contenders: &'a [Contender<'a>],
    ) -> impl Iterator<Item = Vec<Row>> + 'a {
        let is_time = |us: &f64| us.is_finite() && *us >= 0.0;
        assert!(
            self.max_jobs > 0
                && !self.tasks.contains(&0)
                && self.task_us.iter().chain(&self.gap_us).all(is_time),
            "expected counts of at least 1, and finite times of at least 0, in {self:?}"
        );
        let kinds =
            self.tasks.iter().flat_map(|&tasks| self.gap_us.iter().map(move |&gap| (tasks, gap)));
        kinds.flat_map(move |(tasks, gap_us)| {
            let job = move |task_us| Job { tasks, task_us, gap_us };
            let pays_from = PaysFrom::measure(contenders, job(0.0), self.max_time);
            self.task_us.iter().map(move |&task_us| self.rows(contenders, job(task_us), &pays_from))
        })
    }

    fn rows(&self, contenders: &[Contender<'_>], job: Job, pays_from: &[PaysFrom]) -> Vec<Row> {
        let bursts = self.race(contenders, job);
        let row = |index: usize| {
            let ((name, executor), own) = (contenders[index], &bursts[index]);
            Row {
                pool: name.into(),
                threads: executor.threads(),
                tasks: job.tasks,
                task_us: job.task_us,
                gap_us: job.gap_us,
                latency: merged(own.iter().map(|burst| &burst.latency)),
                serial: merged(own.iter().map(|burst| &burst.serial)).percentile(50.0),
                by_workers: share_by_workers(own),
                pays_from: pays_from[index],
                ratio: (name != contenders[0].0).then(|| paired_ratio(own, &bursts[0])).flatten(),
                clock: *CLOCK_NANOSECONDS as f64 * 1e-9,
            }
        };
        let rows = Vec::from_iter((0..contenders.len()).map(row));
        rows.chunk_by(|a, b| a.pool == b.pool).map(best_setting).collect()
    }

    /// Each contender's bursts, one from each round.
    fn race(&self, contenders: &[Contender<'_>], job: Job) -> Vec<Vec<Burst>> {
        let mut bursts = Vec::from_iter(contenders.iter().map(|_| Vec::new()));
        let (rounds, mut spent) = (ROUNDS.min(self.max_jobs), Duration::ZERO);
        for round in 0..rounds {
            let jobs = (self.max_jobs - round).div_ceil(rounds);
            for (&(_, executor), bursts) in contenders.iter().zip(&mut bursts) {
                let burst = job.burst(executor, jobs, self.max_time / rounds as u32);
                spent += burst.elapsed / contenders.len() as u32;
                bursts.push(burst);
            }
            // Only jobs that are longer than a burst get here early.
            if spent > self.max_time {
                break;
            }
        }
        bursts
    }
}

fn merged<'a>(parts: impl Iterator<Item = &'a Latency>) -> Latency {
    parts.fold(Latency::empty(), Latency::merged)
}

fn share_by_workers(bursts: &[Burst]) -> f64 {
    let jobs = |burst: &Burst| burst.latency.calls() as f64;
    bursts.iter().map(|burst| burst.by_workers * jobs(burst)).sum::<f64>()
        / bursts.iter().map(jobs).sum::<f64>()
}

/// The median over the rounds. A time below the clock's own cost is too coarse to divide.
fn paired_ratio(bursts: &[Burst], baseline: &[Burst]) -> Option<f64> {
    let median = |burst: &Burst| {
        Some(burst.latency.percentile(50.0)).filter(|time| time * 1e9 > *CLOCK_NANOSECONDS as f64)
    };
    let ratios = bursts.iter().zip(baseline).map(|(own, base)| Some(median(own)? / median(base)?));
    let mut ratios: Vec<_> = ratios.collect::<Option<_>>()?;
    ratios.sort_by(f64::total_cmp);
    Some(ratios[ratios.len() / 2])
}

fn best_setting(rows: &[Row]) -> Row {
    let least = |key: fn(&Row) -> f64| {
        rows.iter().min_by(|a, b| key(a).total_cmp(&key(b))).expect("at least one setting")
    };
    let pays_from = least(|row| row.pays_from.median).pays_from;
    Row { pays_from, ..least(|row| row.latency.percentile(50.0)).clone() }
}
