//! Times four f32 products through the pool, and then what the pool itself costs.

mod common;

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use common::Outcome;
use spinpark_bench::{Format, Latency, Matrix, Problem, Timer, mean_seconds};
use spinpark_pool::Pool;

/// m, k and n.
const SHAPES: [(usize, usize, usize); 4] =
    [(60, 1024, 3072), (60, 1024, 1024), (960, 1024, 3072), (960, 2624, 1024)];
const SMALL_JOBS: usize = 20_000;
/// Long enough for every worker to have parked.
const IDLE: Duration = Duration::from_millis(2);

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

    let counter = AtomicUsize::new(0);
    let small_job = || {
        pool.run(4, |_, _| {
            counter.fetch_add(1, Ordering::Relaxed);
        });
    };
    // Timing each job disturbs it, so the mean comes from a run of its own.
    let latency = Latency::measure(SMALL_JOBS, Duration::ZERO, small_job);
    report("small job of 4 tasks", mean_seconds(SMALL_JOBS, small_job), &latency)?;
    if counter.load(Ordering::Relaxed) != 2 * SMALL_JOBS * 4 {
        return Err("the pool lost or repeated a task".into());
    }

    // A tiny job may never leave the caller. These two must reach the workers, or wake them.
    let latency =
        Latency::measure(SMALL_JOBS / pool.threads(), Duration::ZERO, || pool.broadcast(|_| ()));
    report("broadcast round trip", latency.mean(), &latency)?;
    let latency = Latency::measure(200, IDLE, small_job);
    report("small job after 2 ms idle", latency.mean(), &latency)
}

fn report(name: &str, mean: f64, latency: &Latency) -> Outcome {
    let [p50, p99, p999] = [50.0, 99.0, 99.9].map(|percent| latency.percentile(percent) * 1e6);
    let tail = format!("p50 {p50:.2} us  p99 {p99:.2} us  p99.9 {p999:.2} us");
    Ok(writeln!(stdout(), "{name}: {:.2} us  {tail}", mean * 1e6)?)
}
