#![allow(dead_code)]

#[cfg(target_os = "linux")]
pub mod process;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use spinpark_pool::{Executor, Pool};

pub const BRIEF: Duration = Duration::from_micros(20);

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

/// Runs a job of a kind that the executor has not seen, and so does not keep as a small one.
pub fn run_shared(executor: &dyn Executor, tasks: usize, task: impl Fn(usize, usize) + Sync) {
    static KEYS: AtomicUsize = AtomicUsize::new(1);
    executor.run_keyed(KEYS.fetch_add(1, Relaxed), tasks, &task);
}

/// Returns only if `threads` tasks run at once, so the caller cannot hide a lost wake-up.
pub fn run_together(executor: &dyn Executor, threads: usize, task: impl Fn(usize) + Sync) {
    let arrived = AtomicUsize::new(0);
    run_shared(executor, threads, |_, worker| {
        arrived.fetch_add(1, Relaxed);
        wait_until("all threads take part", || arrived.load(Relaxed) == threads);
        task(worker);
    });
}

pub fn message(outcome: std::thread::Result<()>) -> String {
    let payload = outcome.unwrap_err();
    payload
        .downcast_ref::<&str>()
        .map_or_else(|| payload.downcast_ref::<String>().unwrap().clone(), |s| s.to_string())
}
