//! `spinpark dispatch`: what a small job costs on the pool.

use std::hint::black_box;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use itertools::iproduct;
use spinpark_pool::{Executor, Pool, Serial};

use super::console::{Progress, say, significant, time};
use super::results::columns::*;
use super::results::{Row, Writer};
use super::runner::Runner;
use super::settings::{seconds, thread_count};
use crate::{Latency, Timer};

const MAX_COMBINATIONS: usize = 10_000;
const MAX_JOB_SECONDS: f64 = 10.0;

/// The pool pays where it takes at most this share of the serial time.
const PAYS: f64 = 0.95;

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

fn microseconds(text: &str) -> Result<f64> {
    let value = text.parse().ok().filter(|value| (0.0..=1e6).contains(value));
    value.map(f64::abs).context("expected microseconds, from 0 to 1000000")
}

/// A chain of dependent multiplications, which takes the same time on every thread.
fn work(steps: usize) {
    black_box((0..steps).fold(black_box(3u64), |value, _| value.wrapping_mul(value) ^ 5));
}

#[derive(Clone, Copy)]
struct Job {
    tasks: usize,
    steps: usize,
    gap: Duration,
}

impl Job {
    /// Also returns the share of the tasks that other threads than the caller ran.
    fn latency(self, executor: &dyn Executor, calls: usize, time: Duration) -> (Latency, f64) {
        // Alone in its cache line, and written only by the caller.
        #[repr(align(128))]
        struct Count(AtomicUsize);
        let by_caller = Count(AtomicUsize::new(0));
        let task = |_, worker| {
            work(self.steps);
            if worker == 0 {
                by_caller.0.store(by_caller.0.load(Relaxed) + 1, Relaxed);
            }
        };
        let run = || executor.run(self.tasks, &task);
        Latency::measure_within(calls / 10 + 1, time / 10, self.gap, run);
        by_caller.0.store(0, Relaxed);
        let latency = Latency::measure_within(calls, time, self.gap, run);
        let share = 1.0 - by_caller.0.load(Relaxed) as f64 / (latency.calls() * self.tasks) as f64;
        (latency, share)
    }
}

impl Dispatch {
    pub(super) fn run(self) -> Result<ExitCode> {
        let combinations = self.check_size()?;
        let mut runner = Runner::new()?;
        let mut writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let step_seconds =
            Timer::new().burst_time(Duration::from_millis(5)).time(|| work(10_000)).median() / 1e4;
        let clock = Latency::clock_nanoseconds() as f64 / 1e3;
        say!(
            "Microseconds, less the {clock:.3} that reading the clock takes. The pool pays for jobs whose serial time is at least \"pays from\"."
        )?;
        say!(
            "{}",
            columns(
                "threads,tasks,task,gap,jobs,serial,p50,p90,p99,p99.9,p99.99,max,workers,pays from"
                    .split(',')
            )
        )?;

        let progress = Progress::new(combinations);
        for (&threads, &tasks, &gap_us) in iproduct!(&self.threads, &self.tasks, &self.gap_us) {
            let empty =
                Job { tasks: tasks as usize, steps: 0, gap: Duration::from_secs_f64(gap_us / 1e6) };
            let pays_from = self.break_even(runner.pool(threads.into())?, empty, step_seconds);
            for &task_us in &self.task_us {
                let pool = runner.pool(threads.into())?;
                let job = Job { steps: (task_us / 1e6 / step_seconds).round() as usize, ..empty };
                let serial = job
                    .latency(&Serial, self.max_iters as usize, self.max_secs / 4)
                    .0
                    .percentile(50.0);
                let (latency, share) = job.latency(pool, self.max_iters as usize, self.max_secs);
                let (threads, percentiles) = (
                    pool.threads(),
                    PERCENTILES.map(|(_, percent)| 1e6 * latency.percentile(percent)),
                );

                let spec =
                    format!("threads={threads}/tasks={tasks}/task-us={task_us}/gap-us={gap_us}");
                let row = latency_row(&spec, &latency)
                    .with_number(SERIAL, 1e6 * serial)
                    .with_number(BY_WORKERS, 100.0 * share)
                    .with_number(PAYS_FROM, pays_from.map(|seconds| 1e6 * seconds))
                    .with_number(CLOCK, clock);
                writer
                    .as_mut()
                    .map(|writer| writer.write(&runner.with_machine(row, threads)))
                    .transpose()?;

                let counts =
                    [threads as f64, tasks.into(), task_us, gap_us, latency.calls() as f64]
                        .map(|count| count.to_string());
                let times = [1e6 * serial]
                    .into_iter()
                    .chain(percentiles)
                    .map(|micros| format!("{micros:.2}"));
                let pays_from =
                    pays_from.map_or("never".into(), |seconds| significant(1e6 * seconds, 2));
                progress.step(columns(
                    counts
                        .into_iter()
                        .chain(times)
                        .chain([format!("{:.0}%", 100.0 * share), pays_from]),
                ))?;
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

    /// The serial time of the smallest job, in steps of √2, from which the pool wins three times running.
    fn break_even(&self, pool: &Pool, empty: Job, step_seconds: f64) -> Option<f64> {
        let median = |job: Job, executor: &dyn Executor| {
            job.latency(executor, 300, self.max_secs / 10).0.percentile(50.0)
        };
        let sizes = (0..28).map(|step| 0.25e-6 * (f64::from(step) / 2.0).exp2());
        let mut wins = Vec::new();
        for seconds in sizes.take_while(|_| pool.concurrency().min(empty.tasks) > 1) {
            let job =
                Job { steps: (seconds / empty.tasks as f64 / step_seconds) as usize, ..empty };
            let serial = median(job, &Serial);
            if median(job, pool) <= PAYS * serial {
                wins.push(serial)
            } else {
                wins.clear()
            }
            if wins.len() == 3 {
                return Some(wins[0]);
            }
        }
        None
    }
}

fn latency_row(spec: &str, latency: &Latency) -> Row {
    let median = latency.percentile(50.0);
    let row = Row::default()
        .with_text(NAME, "dispatch")
        .with_number(MEAN, 1e3 * latency.mean())
        .with_text(CALLS, latency.calls())
        .with_text(SPEC, spec)
        .with_number(MEDIAN, 1e3 * median)
        .with_number(
            SPREAD,
            100.0 * (latency.percentile(75.0) - latency.percentile(25.0)) / median,
        );
    PERCENTILES.iter().fold(row, |row, &(column, percent)| {
        row.with_number(column, 1e6 * latency.percentile(percent))
    })
}

fn columns(cells: impl Iterator<Item = impl std::fmt::Display>) -> String {
    cells.map(|cell| format!(" {cell:>7}")).collect()
}
