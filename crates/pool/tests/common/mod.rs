#![allow(dead_code)]

#[cfg(target_os = "linux")]
pub mod process;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use spinpark_pool::{Executor, Pool};

/// All threads take part, however few CPUs there are.
pub fn crowded(threads: usize, spin_time: Duration) -> Pool {
    Pool::builder().threads(threads).concurrency(threads).spin_time(spin_time).build().unwrap()
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::yield_now();
    }
}

/// Runs a job, and checks that each task ran once and that worker indices were exclusive.
pub fn run_checked(executor: &dyn Executor, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let busy: Vec<_> = (0..executor.threads()).map(|_| AtomicBool::new(false)).collect();
    executor.run(tasks, &|task, worker| {
        assert!(!busy[worker].swap(true, Relaxed));
        runs[task].fetch_add(1, Relaxed);
        (0..task % 7).for_each(|_| std::hint::spin_loop());
        busy[worker].store(false, Relaxed);
    });
    assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1), "{tasks} tasks");
}

/// Returns only if `threads` tasks run at once, so the caller cannot hide a lost wake-up.
pub fn run_together(pool: &Pool, threads: usize, task: impl Fn(usize) + Sync) {
    let arrived = AtomicUsize::new(0);
    pool.run(threads, |_, worker| {
        arrived.fetch_add(1, Relaxed);
        wait_until("all threads take part", || arrived.load(Relaxed) == threads);
        task(worker);
    });
}
