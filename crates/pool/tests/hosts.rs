//! The executors on a host's own threads.
#![cfg(not(loom))]

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use common::{message, run_checked, run_shared, run_together};
use spinpark_pool::{Executor, FloatMode, Hosted, Lent};

/// Starts a thread for each of `numbers`, for every job.
fn host(threads: usize, numbers: &[usize]) -> impl Executor {
    Hosted::new(threads, move |work| {
        thread::scope(|scope| {
            numbers.iter().for_each(|&thread| _ = scope.spawn(move || work.run(thread)))
        });
    })
}

/// One call, in which all threads but the first return `None`.
fn call<R>(lent: &Lent, work: impl FnOnce(&dyn Executor) -> R) -> R {
    thread::scope(|scope| {
        for thread in 1..lent.threads() {
            scope.spawn(move || assert!(lent.call(thread, |_| ()).is_none()));
        }
        lent.call(0, work).unwrap()
    })
}

#[test]
fn each_task_runs_once_whichever_threads_the_host_starts() {
    let many = Vec::from_iter(0..100);
    for (threads, numbers) in
        [(3, &[0, 1, 2][..]), (3, &[2]), (3, &[]), (3, &[1, 1, 7]), (100, &many)]
    {
        for tasks in [0, 1, 2, 5, 333] {
            run_checked(&host(threads, numbers), tasks);
        }
    }
}

#[test]
fn a_hosts_threads_take_part_in_the_callers_mode_and_hand_back_a_panic() {
    let check = |executor: &dyn Executor| {
        // SAFETY: the tasks compute nothing.
        let mode = unsafe { FloatMode::current().flush_to_zero() };
        mode.run(|| run_together(executor, 3, |_| assert_eq!(FloatMode::current(), mode)));
        let job = || run_together(executor, 3, |worker| assert!(worker != 2, "task failed"));
        assert_eq!(message(catch_unwind(AssertUnwindSafe(job))), "task failed");
        run_checked(executor, 50);
    };
    check(&host(3, &[0, 1, 2]));
    call(&Lent::new(3).unwrap(), check);
}

#[test]
fn a_job_inside_a_task_does_not_enter_the_host_again() {
    let entries = AtomicUsize::new(0);
    let host = Hosted::new(2, |work| {
        entries.fetch_add(1, Relaxed);
        work.run(1);
    });
    host.run(4, &|_, _| {
        assert_eq!(host.concurrency(), 1);
        run_checked(&host, 4);
    });
    assert_eq!((entries.load(Relaxed), host.concurrency()), (1, 2));
}

#[test]
fn lent_threads_serve_call_after_call_without_a_barrier_between() {
    let lent = &Lent::new(3).unwrap();
    let calls = |thread| {
        for round in 0..300 {
            lent.call(thread, |executor| match round % 3 {
                0 => run_together(executor, 3, |_| ()),
                1 => run_shared(executor, 4, |_, _| run_checked(executor, 9)),
                _ => (),
            });
        }
    };
    thread::scope(|scope| (0..3).for_each(|thread| _ = scope.spawn(move || calls(thread))));
}

#[test]
fn lent_threads_go_back_when_the_work_panics() {
    let lent = Lent::new(3).unwrap();
    let job = AssertUnwindSafe(|| call(&lent, |_| panic!("work failed")));
    assert_eq!(message(catch_unwind(job)), "work failed");
    call(&lent, |executor| run_together(executor, 3, |_| ()));
}
