//! Jobs inside tasks, and trees of joins.
#![cfg(not(loom))]

mod common;

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use common::{BRIEF, crowded, message, run_checked, run_shared, run_together, wait_until};
use spinpark_pool::{Executor, Pool, Scratch};

fn pools() -> [Pool; 3] {
    [crowded(2, BRIEF), crowded(5, Duration::ZERO), crowded(12, BRIEF)]
}

#[test]
fn every_thread_helps_a_job_inside_any_task_at_any_depth() {
    fn descend(pool: &Pool, path: &[usize]) {
        match path {
            [] => run_together(pool, pool.threads(), |_| ()),
            [tasks, rest @ ..] => run_shared(pool, *tasks, |task, _| {
                if task == tasks - 1 {
                    descend(pool, rest);
                }
            }),
        }
    }
    for pool in pools() {
        for path in [&[1][..], &[2], &[3], &[1, 1, 1], &[2, 3, 2, 1, 2], &[2; 150]] {
            descend(&pool, path);
        }
    }
}

#[test]
fn a_caller_that_has_dozed_off_helps_inside_its_workers_task() {
    let pool = crowded(2, Duration::ZERO);
    run_together(&pool, 2, |worker| {
        if worker == 1 {
            thread::sleep(Duration::from_millis(20));
            run_together(&pool, 2, |_| ());
        }
    });
}

#[test]
fn threads_that_have_made_their_calls_help_a_job_inside_a_broadcast() {
    for pool in pools() {
        let (threads, barrier) = (pool.threads(), Barrier::new(pool.threads()));
        for caller in [0, threads - 1] {
            pool.broadcast(|worker| {
                barrier.wait();
                if worker == caller {
                    run_together(&pool, threads, |_| ());
                }
            });
        }
    }
}

#[test]
fn a_thread_that_waits_takes_no_task_from_outside_its_job() {
    thread_local!(static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) });
    for pool in pools() {
        let lock = Mutex::new(0);
        run_shared(&pool, 40, |task, _| {
            assert!(!HOLDS_LOCK.replace(true));
            let mut count = (task % 2 == 0).then(|| lock.lock().unwrap());
            run_shared(&pool, 3, |inner, _| thread::sleep(inner as u32 * 10 * BRIEF));
            count.iter_mut().for_each(|count| **count += 1);
            HOLDS_LOCK.set(false);
        });
        assert_eq!(lock.into_inner().unwrap(), 20);
    }
}

#[test]
fn random_trees_of_jobs_run_each_task_once_with_exclusive_indices() {
    fn grow(pool: &Pool, seed: u64, depth: u32) -> usize {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (tasks, leaves) = (rng.usize(1..6), AtomicUsize::new(0));
        let busy = Vec::from_iter((0..pool.threads()).map(|_| AtomicBool::new(false)));
        run_shared(pool, tasks, |task, worker| {
            assert!(!busy[worker].swap(true, Relaxed));
            let below = if depth == 0 { 1 } else { grow(pool, seed * 7 + task as u64, depth - 1) };
            leaves.fetch_add(below, Relaxed);
            busy[worker].store(false, Relaxed);
        });
        leaves.into_inner()
    }
    let expected = Vec::from_iter((0..60).map(|seed| grow(&Pool::new(1), seed, 4)));
    for pool in pools() {
        let run_all =
            || assert_eq!(Vec::from_iter((0..60).map(|seed| grow(&pool, seed, 4))), expected);
        thread::scope(|scope| {
            scope.spawn(run_all);
            run_all();
        });
    }
}

#[test]
fn a_nested_run_has_scratch_of_its_own_on_any_pool() {
    let (pool, other) = (crowded(4, BRIEF), Pool::new(2));
    Scratch::<usize>::new().run(&pool, 40, 100, |task, outer| {
        outer.fill(task);
        assert_eq!(pool.concurrency(), 4);
        for inner in [&pool, &other] {
            run_checked(inner, 5);
            other.run(3, |_, _| run_checked(inner, 5));
            Scratch::<usize>::new().run(inner, 5, 100, |_, buffer| buffer.fill(usize::MAX));
        }
        assert_eq!(outer, [task; 100]);
    });
}

#[test]
fn a_panic_reaches_the_caller_of_its_own_job() {
    let pool = crowded(3, BRIEF);
    pool.run(1, |_, caller| {
        let inner = || run_together(&pool, 3, |worker| assert!(worker == caller, "inner"));
        assert_eq!(message(catch_unwind(inner)), "inner");
    });
    assert_eq!(message(catch_unwind(|| pool.join(|| (), || panic!("second")).1)), "second");
    run_together(&pool, 3, |_| ());
}

#[test]
fn a_tree_of_joins_uses_every_thread_and_returns_in_order() {
    fn leaves(pool: &Pool, first: usize, count: usize, visit: &(impl Fn() + Sync)) -> Vec<usize> {
        if count == 1 {
            visit();
            return vec![first];
        }
        let half = count / 2;
        let (left, right) = pool.join(
            || leaves(pool, first, half, visit),
            || leaves(pool, first + half, count - half, visit),
        );
        [left, right].concat()
    }
    let (pool, seen) = (crowded(16, BRIEF), Mutex::new(HashSet::new()));
    let visit = || {
        seen.lock().unwrap().insert(thread::current().id());
        wait_until("every thread has a leaf", || seen.lock().unwrap().len() == 16);
    };
    assert_eq!(leaves(&pool, 0, 50, &visit), Vec::from_iter(0..50));
}
