//! `spinpark dispatch`: what a small job costs on the pool.

mod on_rayon;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use itertools::{Itertools, iproduct};
use spinpark_pool::Pool;
use spinpark_timing::dispatch::{self, Contender, Table};
use spinpark_timing::machine;

use super::console::{Progress, say, time};
use super::results::columns::*;
use super::results::{Row, Writer};
use super::runner::Runner;
use super::settings::{seconds, thread_count};
use on_rayon::OnRayon;

const MAX_COMBINATIONS: usize = 10_000;
const MAX_JOB_SECONDS: f64 = 10.0;
const OURS: &str = "spinpark";

#[derive(Args)]
pub(super) struct Dispatch {
    /// Thread counts; 0 is one for each core that may be used
    #[arg(long, value_delimiter = ',', default_value = "0", value_parser = thread_count())]
    threads: Vec<u16>,
    /// Tasks in a job
    #[arg(long, value_delimiter = ',', default_value = "4,64", value_parser = value_parser!(u32).range(1..=1_000_000))]
    tasks: Vec<u32>,
    /// Microseconds of work in a task
    #[arg(long, value_delimiter = ',', default_value = "0,1,10", value_parser = microseconds)]
    task_us: Vec<f64>,
    /// Idle microseconds before each job
    #[arg(long, value_delimiter = ',', default_value = "0,100,2000", value_parser = microseconds)]
    gap_us: Vec<f64>,
    /// Also time this pool, with as many threads, in alternating bursts
    #[arg(long, value_name = "POOL")]
    against: Option<Peer>,
    /// Time at most this many jobs of each kind
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    max_iters: u32,
    /// Time each kind of job for at most about this long
    #[arg(long, default_value = "0.3", value_parser = seconds)]
    max_secs: Duration,
    /// Also write the results to this CSV file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Rayon,
}

fn microseconds(text: &str) -> Result<f64> {
    let value = text.parse().ok().filter(|value| (0.0..=1e6).contains(value));
    value.map(f64::abs).context("expected microseconds, from 0 to 1000000")
}

impl Dispatch {
    pub(super) fn run(self) -> Result<ExitCode> {
        let combinations = self.check_size()?;
        let runner = Runner::new()?;
        let mut writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let table = Table {
            tasks: self.tasks.iter().map(|&tasks| tasks as usize).collect(),
            task_us: self.task_us,
            gap_us: self.gap_us,
            max_jobs: self.max_iters as usize,
            max_time: self.max_secs,
        };
        say!("{}", Table::heading())?;

        let progress = Progress::new(combinations);
        for threads in self.threads {
            let pool = Pool::builder().threads(threads.into()).build()?;
            let mut warning = machine::crowding(pool.threads());
            let mut measure = |contenders: &[Contender<'_>]| -> Result<()> {
                for rows in table.measure(contenders) {
                    for row in &rows {
                        let record = runner.with_machine(record(row), row.threads);
                        writer.as_mut().map(|writer| writer.write(&record)).transpose()?;
                    }
                    let lines = warning.take().into_iter().chain(rows.iter().map(<_>::to_string));
                    progress.step(lines.format("\n"))?;
                }
                Ok(())
            };
            match self.against {
                None => measure(&[(OURS, &pool)])?,
                Some(Peer::Rayon) => {
                    let rayon = rayon::ThreadPoolBuilder::new().num_threads(pool.threads());
                    let rayon = rayon.build().context("cannot start rayon's threads")?;
                    let [adaptive, even] = OnRayon::schedules(&rayon);
                    // From outside, each of rayon's jobs would put its caller to sleep.
                    rayon.install(|| {
                        measure(&[(OURS, &pool), ("rayon", &adaptive), ("rayon", &even)])
                    })?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check_size(&self) -> Result<usize> {
        let lengths = [self.threads.len(), self.tasks.len(), self.task_us.len(), self.gap_us.len()];
        let combinations = lengths.into_iter().fold(1, usize::saturating_mul);
        ensure!(
            combinations <= MAX_COMBINATIONS,
            "the lists make {combinations} combinations, over the limit of {MAX_COMBINATIONS}"
        );
        let longest = iproduct!(&self.tasks, &self.task_us)
            .map(|(&tasks, us)| f64::from(tasks) * us / 1e6)
            .fold(0.0, f64::max);
        ensure!(
            longest <= MAX_JOB_SECONDS,
            "a job would take {}, over the limit of {MAX_JOB_SECONDS} s",
            time(longest)
        );
        Ok(combinations)
    }
}

fn record(row: &dispatch::Row) -> Row {
    let dispatch::Row { pool, threads, tasks, task_us, gap_us, latency, pays_from, .. } = row;
    let mut spec = format!("threads={threads}/tasks={tasks}/task-us={task_us}/gap-us={gap_us}");
    if pool != OURS {
        spec += &format!("/pool={pool}");
    }
    let median = latency.percentile(50.0);
    let record = Row::default()
        .with_text(NAME, "dispatch")
        .with_number(MEAN, 1e3 * latency.mean())
        .with_text(CALLS, latency.calls())
        .with_text(SPEC, spec)
        .with_number(MEDIAN, 1e3 * median)
        .with_number(
            SPREAD,
            100.0 * (latency.percentile(75.0) - latency.percentile(25.0)) / median,
        );
    let record = PERCENTILES.iter().fold(record, |record, &(column, percent)| {
        record.with_number(column, latency.supported_percentile(percent).map(|time| 1e6 * time))
    });
    record
        .with_number(SERIAL, 1e6 * row.serial)
        .with_number(BY_WORKERS, 100.0 * row.by_workers)
        .with_number(PAYS_FROM, 1e6 * pays_from.median)
        .with_number(PAYS_LOW, 1e6 * pays_from.low)
        .with_number(PAYS_HIGH, 1e6 * pays_from.high)
        .with_number(RATIO, row.ratio)
        .with_number(CLOCK, 1e6 * row.clock)
        .with_text(CPUS, machine::cpus())
}
