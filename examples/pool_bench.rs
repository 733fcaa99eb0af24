//! Times four f32 products through the pool, and then what the pool itself costs.

mod common;

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use common::Outcome;
use spinpark_pool::Pool;
use spinpark_problems::{Format, Matrix, Problem};
use spinpark_timing::dispatch::{Computation, Tally};
use spinpark_timing::{Latency, Timer, machine, mean_seconds};

/// m, k and n.
const SHAPES: [(usize, usize, usize); 4] =
    [(60, 1024, 3072), (60, 1024, 1024), (960, 1024, 3072), (960, 2624, 1024)];
const SMALL_JOBS: usize = 20_000;
/// Long enough for every worker to have parked.
const IDLE: Duration = Duration::from_millis(2);
/// The fewest that give a 99th percentile.
const JOBS_AFTER_IDLING: usize = 1000;

fn main() -> ExitCode {
    common::main("Times f32 products and tiny jobs on the pool", bench)
}

fn bench(pool: &Pool) -> Outcome {
    writeln!(stdout(), "{}", common::header(pool)?)?;

    for (m, k, n) in SHAPES {
        let problem = Problem::new(Matrix::new(Format::F32, n, k), m);
        let weights = problem.matrix.pack(pool)?;
        let mut trial = problem.trial(&weights);
        trial.verify(pool)?;
        let seconds = Timer::new().bursts(5).time(|| trial.run(pool)).best();
        let gflops = problem.operations() / seconds / 1e9;
        writeln!(stdout(), "{m}x{k}x{n}: {:.3} ms  {gflops:.1} GFLOP/s", seconds * 1e3)?;
    }

    let (counter, tally) = (AtomicUsize::new(0), Tally::new(pool));
    let small_job = || {
        pool.run(4, |_, worker| {
            counter.fetch_add(1, Ordering::Relaxed);
            tally.count(worker);
        });
    };
    // Timing each job disturbs it, so the mean comes from a run of its own.
    let jobs = Jobs::measure(SMALL_JOBS, Duration::ZERO, small_job);
    let mean = mean_seconds(SMALL_JOBS, small_job);
    let tasks = 4 * (jobs.made + SMALL_JOBS);
    report("small job of 4 tasks", mean, &jobs.latency, tally.take_share(tasks))?;
    if counter.load(Ordering::Relaxed) != tasks {
        return Err("the pool lost or repeated a task".into());
    }

    let broadcast = || pool.broadcast(|worker| tally.count(worker));
    let jobs = Jobs::measure(SMALL_JOBS / pool.threads(), Duration::ZERO, broadcast);
    jobs.report("broadcast round trip", pool.threads(), &tally)?;
    let jobs = Jobs::measure(JOBS_AFTER_IDLING, IDLE, small_job);
    jobs.report("small job after 2 ms idle", 4, &tally)?;

    // The pool keeps the small job with its caller. This one is just long enough to be shared.
    let computation = Computation::lasting(2.0);
    let jobs = Jobs::measure(SMALL_JOBS, Duration::ZERO, || {
        pool.run(4, |_, worker| {
            computation.run();
            tally.count(worker);
        });
    });
    jobs.report("4 tasks of 2 us each", 4, &tally)?;

    if let Some(warning) = machine::crowding(pool.threads()) {
        writeln!(stdout(), "{warning}")?;
    }
    Ok(())
}

struct Jobs {
    latency: Latency,
    /// It includes those that were left out of `latency` for a pause.
    made: usize,
}

impl Jobs {
    fn measure(jobs: usize, gap: Duration, job: impl Fn()) -> Self {
        let mut made = 0;
        let latency = Latency::measure(jobs, gap, || {
            made += 1;
            job();
        });
        Self { latency, made }
    }

    fn report(&self, name: &str, tasks: usize, tally: &Tally) -> Outcome {
        report(name, self.latency.mean(), &self.latency, tally.take_share(tasks * self.made))
    }
}

fn report(name: &str, mean: f64, latency: &Latency, by_workers: f64) -> Outcome {
    let percentiles = [50.0, 99.0, 99.9].into_iter().filter_map(|percent| {
        Some(format!("  p{percent} {:.2} us", latency.supported_percentile(percent)? * 1e6))
    });
    writeln!(stdout(), "{name}: {:.2} us{}", mean * 1e6, String::from_iter(percentiles))?;
    Ok(writeln!(stdout(), "  workers ran {:.1}% of the tasks", 100.0 * by_workers)?)
}
