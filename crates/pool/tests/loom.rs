//! Every interleaving of the shipped protocol, up to a bound on preemptions:
//!
//! `RUSTFLAGS='--cfg loom' cargo test --release -p spinpark-pool --test loom`
//!
//! Spinning only repeats a look, so these pools have none, and every wait goes through parking.
#![cfg(loom)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use spinpark_pool::{Executor, Lent, Pool};

fn model(preemptions: usize, threads: usize, test: fn(Pool)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    let builder = Pool::builder().threads(threads).concurrency(threads).spin_time(Duration::ZERO);
    model.check(move || test(builder.clone().build().unwrap()));
}

/// Loom fails the test if two accesses to a counter are not ordered.
struct Counters(Vec<Cell<usize>>);

// SAFETY: that the pool makes this sound is what loom checks.
unsafe impl Sync for Counters {}

impl Counters {
    fn new(len: usize) -> Self {
        Self((0..len).map(|_| Cell::new(0)).collect())
    }

    fn add(&self, index: usize) {
        self.0[index].set(self.0[index].get() + 1);
    }

    fn all_one(&self) -> bool {
        self.0.iter().all(|counter| counter.get() == 1)
    }
}

fn run_checked(pool: &dyn Executor, tasks: usize) {
    let (runs, by_worker) = (Counters::new(tasks), Counters::new(pool.threads()));
    pool.run(tasks, &|task, worker| {
        runs.add(task);
        by_worker.add(worker);
    });
    assert!(runs.all_one());
}

/// Deadlocks unless every thread takes a task.
fn run_together(pool: &Pool) {
    run_together_then(pool, |_| ());
}

fn run_together_then(pool: &Pool, task: impl Fn(usize) + Sync) {
    let (arrived, changed) = (Mutex::new(0), Condvar::new());
    pool.run(pool.threads(), |_, worker| {
        let mut arrived = arrived.lock().unwrap();
        *arrived += 1;
        changed.notify_all();
        while *arrived < pool.threads() {
            arrived = changed.wait(arrived).unwrap();
        }
        drop(arrived);
        task(worker);
    });
}

#[test]
fn claims_are_exclusive_across_consecutive_jobs() {
    model(2, 2, |pool| [3, 2].into_iter().for_each(|tasks| run_checked(&pool, tasks)));
}

#[test]
fn three_threads_steal_from_one_another() {
    model(1, 3, |pool| run_checked(&pool, 3));
}

#[test]
fn no_wake_up_is_lost() {
    model(3, 2, |pool| {
        run_together(&pool);
        pool.park();
        run_together(&pool);
    });
}

#[test]
fn the_woken_wake_the_rest() {
    model(0, 4, |pool| run_together(&pool));
}

#[test]
fn a_broadcast_reaches_every_thread_between_jobs() {
    model(2, 2, |pool| {
        run_checked(&pool, 2);
        let runs = Counters::new(2);
        pool.broadcast(|worker| runs.add(worker));
        assert!(runs.all_one());
        run_checked(&pool, 2);
    });
}

#[test]
fn two_callers_share_the_workers() {
    model(1, 2, |pool| {
        let pool = Arc::new(pool);
        let shared = Arc::clone(&pool);
        let other = loom::thread::spawn(move || run_checked(&*shared, 3));
        run_checked(&*pool, 2);
        other.join().unwrap();
    });
}

/// The lead's first task waits for the guest's job, which needs the worker.
#[test]
fn a_guest_wakes_the_worker() {
    model(1, 2, |pool| {
        let pool = Arc::new(pool);
        pool.run(2, |task, _| {
            if task == 0 {
                let shared = Arc::clone(&pool);
                loom::thread::spawn(move || run_together(&shared)).join().unwrap();
            }
        });
    });
}

#[test]
fn a_seat_passes_from_guest_to_guest() {
    model(1, 2, |pool| {
        let pool = Arc::new(pool);
        pool.run(2, |task, _| {
            if task == 0 {
                let shared = Arc::clone(&pool);
                let jobs =
                    move || [3, 2].into_iter().for_each(|tasks| run_checked(&*shared, tasks));
                loom::thread::spawn(jobs).join().unwrap();
            }
        });
    });
}

#[test]
fn a_job_inside_the_callers_task_wakes_the_worker() {
    model(2, 2, |pool| {
        pool.run(2, |task, _| {
            if task == 0 {
                run_together(&pool)
            }
        })
    });
}

#[test]
fn a_job_inside_a_workers_task_wakes_the_dozing_caller() {
    model(2, 2, |pool| {
        run_together_then(&pool, |worker| {
            if worker == 1 {
                run_together(&pool)
            }
        })
    });
}

#[test]
fn a_caller_holds_a_seat_safely_as_it_passes_from_job_to_job() {
    model(2, 2, |pool| {
        run_together_then(&pool, |worker| {
            if worker == 1 {
                [2, 2].into_iter().for_each(|tasks| run_checked(&pool, tasks));
            }
        });
    });
}

/// A thread that took the other outer task as it waited would lock twice.
#[test]
fn a_lock_can_be_held_across_a_nested_job() {
    model(1, 2, |pool| {
        let lock = Mutex::new(0);
        pool.run(3, |_, _| {
            let mut count = lock.lock().unwrap();
            run_checked(&pool, 2);
            *count += 1;
        });
        assert_eq!(*lock.lock().unwrap(), 3);
    });
}

#[test]
fn a_tree_of_joins_returns_each_result() {
    model(1, 2, |pool| {
        let (left, right) = pool.join(|| pool.join(|| 1, || 2), || pool.join(|| 3, || 4));
        assert_eq!((left, right), ((1, 2), (3, 4)));
    });
}

#[test]
fn a_broadcast_takes_its_turn_beside_another_caller() {
    model(1, 2, |pool| {
        let pool = Arc::new(pool);
        let shared = Arc::clone(&pool);
        let other = loom::thread::spawn(move || run_checked(&*shared, 2));
        let runs = Counters::new(2);
        pool.broadcast(|worker| runs.add(worker));
        assert!(runs.all_one());
        other.join().unwrap();
    });
}

/// A worker that took one of these tasks before it began its own call would wait for itself.
#[test]
fn a_job_inside_a_broadcast_can_wait_for_another_call() {
    model(2, 2, |pool| {
        let (has_begun, changed) = (Mutex::new(false), Condvar::new());
        pool.broadcast(|worker| {
            if worker == 1 {
                *has_begun.lock().unwrap() = true;
                return changed.notify_all();
            }
            pool.run(2, |_, _| {
                let mut has_begun = has_begun.lock().unwrap();
                while !*has_begun {
                    has_begun = changed.wait(has_begun).unwrap();
                }
            });
        });
    });
}

/// The caller, waiting for the outer job, reaches the innermost through two parents.
#[test]
fn a_job_two_levels_down_wakes_the_dozing_caller() {
    model(1, 2, |pool| {
        run_together_then(&pool, |worker| {
            if worker == 1 {
                pool.join(|| run_together(&pool), || ());
            }
        })
    });
}

#[test]
fn a_lent_thread_serves_two_calls_and_goes_back() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let lent = Arc::new(Lent::new(2).unwrap());
        let shared = Arc::clone(&lent);
        let other = loom::thread::spawn(move || (0..2).for_each(|_| _ = shared.call(1, |_| ())));
        (0..2).for_each(|_| _ = lent.call(0, |executor| run_checked(executor, 2)));
        other.join().unwrap();
    });
}

#[test]
fn a_panic_reaches_the_caller_and_no_later_job() {
    model(2, 2, |pool| {
        let job = || pool.run(2, |_, _| resume_unwind(Box::new(7)));
        assert!(catch_unwind(AssertUnwindSafe(job)).unwrap_err().is::<i32>());
        run_checked(&pool, 2);
    });
}

#[test]
fn shutdown_finds_workers_at_any_step_of_parking() {
    model(3, 3, drop);
}
