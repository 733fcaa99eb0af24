//! One line of the table.

use std::fmt;

use super::pays_from::PaysFrom;
use crate::Latency;

const COLUMNS: &str = "threads,tasks,task,gap,jobs,serial,p50,p90,p99,p99.9,p99.99,max,workers,pays from,range,ratio,pool";
const PERCENTILES: [f64; 6] = [50.0, 90.0, 99.0, 99.9, 99.99, 100.0];

/// What one kind of job costs on one executor. It prints as a line under
/// [`Table::heading`](super::Table::heading).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// The contender's name.
    pub pool: String,
    /// Its threads.
    pub threads: usize,
    /// Tasks in a job.
    pub tasks: usize,
    /// Microseconds of work in a task.
    pub task_us: f64,
    /// Idle microseconds before each job.
    pub gap_us: f64,
    /// The times of single jobs.
    pub latency: Latency,
    /// The median seconds of the same job as a plain loop.
    pub serial: f64,
    /// The share of the timed tasks, from 0 to 1, that other threads than the caller ran.
    pub by_workers: f64,
    /// For jobs with these tasks and this gap.
    pub pays_from: PaysFrom,
    /// The median time over the first contender's, burst by burst. The first has none, and neither
    /// has a job that takes less than reading the clock.
    pub ratio: Option<f64>,
    /// The seconds that reading the clock takes, which are not in the other times.
    pub clock: f64,
}

pub(super) fn heading(clock_nanoseconds: u64) -> String {
    format!(
        "Microseconds, less the {:.3} that reading the clock takes. A percentile needs ten jobs beyond it.\n\
         A pool saves at least 10% of a job whose serial time is at least \"pays from\".\n{}",
        clock_nanoseconds as f64 / 1e3,
        line(COLUMNS.split(',').map(String::from))
    )
}

fn line(cells: impl Iterator<Item = String>) -> String {
    let padded = |(cell, name): (String, &str)| match name {
        "pool" => format!("  {cell}"),
        "pays from" | "range" => format!(" {cell:>9}"),
        _ => format!(" {cell:>7}"),
    };
    cells.zip(COLUMNS.split(',')).map(padded).collect()
}

/// Microseconds, with no more digits than a search can tell.
fn size(seconds: f64) -> String {
    match 1e6 * seconds {
        micros @ ..10.0 => format!("{micros:.1}"),
        f64::INFINITY => "never".into(),
        micros => format!("{micros:.0}"),
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, tasks, task_us, gap_us, ref latency, .. } = *self;
        let PaysFrom { low, median, high } = self.pays_from;
        let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        let counts = [threads as f64, tasks as f64, task_us, gap_us, latency.calls() as f64];
        let percentiles = PERCENTILES.map(|percent| latency.supported_percentile(percent));
        let times = [Some(self.serial)].into_iter().chain(percentiles);
        let cells = counts
            .into_iter()
            .map(|count| count.to_string())
            .chain(times.map(|time| figure(time.map(|seconds| 1e6 * seconds))))
            .chain([
                format!("{:.0}%", 100.0 * self.by_workers),
                size(median),
                if low.is_finite() { format!("{}-{}", size(low), size(high)) } else { "-".into() },
                figure(self.ratio),
                self.pool.clone(),
            ]);
        f.write_str(&line(cells))
    }
}
