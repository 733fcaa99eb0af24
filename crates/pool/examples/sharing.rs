//! Shows how evenly a pool shares its work. Tasks sleep, so a small machine can play a large one.

use std::sync::Barrier;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use spinpark_pool::Pool;

const SHORT: Duration = Duration::from_millis(4);
const SLOW: Duration = Duration::from_millis(60);
const INNER_TASKS: usize = 64;
const LEAVES: usize = 256;
const TARGET: f64 = 1.3;
const ROUNDS: usize = 5;

fn main() {
    println!("| Case | Time, ms | Baseline, ms | Ratio | Target |\n|---|---|---|---|---|");
    let pool = pool_of(16);
    let short_job = || milliseconds(|| pool.run(128, |_, _| sleep(SHORT)));
    let case = "16 threads: 128 short tasks beside a long job of 2, against alone";
    compare(case, || beside_a_long_job(&pool, short_job), short_job);

    // A sleep lasts longer than it is asked to, so the ideal is one thread's share, measured.
    let ideal =
        |leaves: usize| milliseconds(|| (0..leaves / pool.threads()).for_each(|_| sleep(SHORT)));
    for outer in [1, 3, 13] {
        let nested_loops = || pool.run(outer, |_, _| pool.run(INNER_TASKS, |_, _| sleep(SHORT)));
        let case = format!("16 threads: {outer} × {INNER_TASKS} nested tasks, against the ideal");
        compare(&case, || milliseconds(nested_loops), || ideal(outer * INNER_TASKS));
    }
    let case = format!("16 threads: a tree of joins with {LEAVES} leaves, against the ideal");
    compare(&case, || milliseconds(|| tree_of_joins(&pool, LEAVES)), || ideal(LEAVES));

    let pool = pool_of(96);
    let tasks = 16 * pool.threads();
    let uneven_job = |is_slow: &(dyn Fn(usize) -> bool + Sync)| {
        milliseconds(|| {
            pool.run(tasks, |task, _| sleep(if is_slow(task) { SLOW } else { SHORT / 4 }))
        })
    };
    let case = "96 threads: the slow eighth side by side, against spread out";
    compare(case, || uneven_job(&|task| task < tasks / 8), || uneven_job(&|task| task % 8 == 0));
}

fn pool_of(threads: usize) -> Pool {
    Pool::builder().threads(threads).concurrency(threads).build().expect("room for the threads")
}

fn milliseconds(job: impl FnOnce()) -> f64 {
    let start = Instant::now();
    job();
    start.elapsed().as_secs_f64() * 1e3
}

fn tree_of_joins(pool: &Pool, leaves: usize) {
    if leaves == 1 {
        return sleep(SHORT);
    }
    pool.join(|| tree_of_joins(pool, leaves / 2), || tree_of_joins(pool, leaves - leaves / 2));
}

fn beside_a_long_job(pool: &Pool, measure: impl FnOnce() -> f64) -> f64 {
    let (started, measured) = (Barrier::new(3), Barrier::new(3));
    scope(|scope| {
        scope.spawn(|| pool.run(2, |_, _| _ = (started.wait(), measured.wait())));
        started.wait();
        let time = measure();
        measured.wait();
        time
    })
}

/// Prints the pair with the median ratio.
fn compare(case: &str, measure: impl Fn() -> f64, baseline: impl Fn() -> f64) {
    let mut pairs = [(); ROUNDS].map(|()| (measure(), baseline()));
    pairs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (time, baseline) = pairs[ROUNDS / 2];
    println!("| {case} | {time:.1} | {baseline:.1} | {:.2}× | {TARGET}× |", time / baseline);
}
