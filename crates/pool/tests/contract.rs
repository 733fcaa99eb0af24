//! What `Pool`, `Scratch` and the builder promise, on any system.
#![cfg(not(loom))]

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use common::{BRIEF, crowded, message, run_checked, run_shared, run_together, wait_until};
use spinpark_pool::{BuildError, Executor, OutOfMemory, Pool, Scratch, Serial};

fn pools() -> [Pool; 5] {
    [Pool::new(1), Pool::new(2), Pool::new(16), crowded(5, BRIEF), crowded(20, Duration::ZERO)]
}

#[test]
fn each_task_runs_once_for_any_count() {
    let mut rng = fastrand::Rng::with_seed(1);
    for pool in pools() {
        for tasks in (0..70).chain((0..100).map(|_| rng.usize(..3000))) {
            run_checked(&pool, tasks);
        }
    }
    run_checked(&Serial, 10);
}

#[test]
fn a_job_too_large_for_one_offer_goes_out_in_rounds() {
    let mut runs = vec![0u8; (1 << 24) + 1000];
    crowded(2, BRIEF).run_chunks(&mut runs, 1, |_, runs| runs[0] += 1);
    assert!(runs.iter().all(|&runs| runs == 1));
}

#[test]
fn one_task_and_many_task_jobs_alternate() {
    for pool in pools() {
        for round in 0..2000 {
            run_checked(&pool, [1, 33, 2, 7][round % 4]);
        }
    }
}

#[test]
fn a_closure_can_be_freed_as_soon_as_run_returns() {
    let pool = crowded(3, BRIEF);
    for round in 0..20_000 {
        let (data, sum) = (vec![round; 8], &AtomicUsize::new(0));
        let task = Box::new(move |task: usize, _| _ = sum.fetch_add(data[task], Relaxed));
        Executor::run(&pool, 8, &*task);
        drop(task);
        assert_eq!(sum.load(Relaxed), 8 * round);
    }
}

#[test]
fn workers_take_part_whatever_the_spin_time() {
    for (threads, spin_time) in [(2, Duration::ZERO), (9, Duration::ZERO), (4, BRIEF)] {
        let pool = crowded(threads, spin_time);
        for round in 0..200 {
            run_together(&pool, 2 + round % (threads - 1), |_| ());
            match round % 4 {
                0 => thread::sleep(5 * BRIEF),
                1 => pool.park(),
                2 => (0..100).for_each(|_| pool.run(4, |_, _| ())),
                _ => {}
            }
        }
    }
}

#[test]
fn others_take_the_tasks_of_a_slow_thread() {
    let pool = crowded(3, BRIEF);
    for slow in 0..3 {
        let done = AtomicUsize::new(0);
        let started = AtomicBool::new(false);
        run_shared(&pool, 24, |_, worker| {
            if worker == slow {
                started.store(true, Relaxed);
                wait_until("the others do all else", || done.load(Relaxed) == 23);
            }
            wait_until("the slow thread has a task", || started.load(Relaxed));
            done.fetch_add(1, Relaxed);
        });
        assert_eq!(done.into_inner(), 24);
    }
}

#[test]
fn threads_beyond_the_cpus_run_no_tasks() {
    let cpus = thread::available_parallelism().unwrap().get();
    let pool = Pool::new(cpus + 14);
    assert_eq!((pool.threads(), pool.concurrency()), (cpus + 14, cpus));
    pool.run(1000, |_, worker| assert!(worker < cpus));
}

#[test]
fn a_second_caller_starts_alone_and_picks_the_workers_up() {
    let pool = crowded(2, BRIEF);
    let [holding, started, freed, helped] = [const { AtomicBool::new(false) }; 4];
    thread::scope(|scope| {
        scope.spawn(|| {
            run_together(&pool, 2, |_| {
                holding.store(true, Relaxed);
                wait_until("the second caller starts", || started.load(Relaxed));
            });
            freed.store(true, Relaxed);
        });
        wait_until("the first caller has the workers", || holding.load(Relaxed));
        pool.run(100, |task, worker| {
            started.store(true, Relaxed);
            helped.fetch_or(worker == 1, Relaxed);
            wait_until("the workers come free", || freed.load(Relaxed));
            wait_until("a worker helps", || task < 10 || helped.load(Relaxed));
        });
    });
    assert!(helped.into_inner());
}

/// Runs `guest` while a job of two tasks has the lead and one worker.
fn beside_a_long_job(pool: &Pool, guest: impl FnOnce()) {
    let [holding, done] = [const { AtomicBool::new(false) }; 2];
    thread::scope(|scope| {
        scope.spawn(|| {
            run_together(pool, 2, |_| {
                holding.store(true, Relaxed);
                wait_until("the guest is done", || done.load(Relaxed));
            });
        });
        wait_until("the long job runs", || holding.load(Relaxed));
        guest();
        done.store(true, Relaxed);
    });
}

#[test]
fn a_second_caller_gets_every_idle_worker_and_its_own_panic() {
    for pool in [crowded(12, BRIEF), crowded(5, Duration::ZERO)] {
        beside_a_long_job(&pool, || {
            (2..pool.threads()).for_each(|threads| run_together(&pool, threads, |_| ()));
            let job = || run_together(&pool, 2, |worker| assert!(worker == 0, "guest failed"));
            assert_eq!(message(catch_unwind(job)), "guest failed");
            run_checked(&pool, 1000);
        });
    }
}

#[test]
fn workers_turn_to_a_guest_in_the_middle_of_the_leads_job() {
    let pool = crowded(2, BRIEF);
    let [started, served] = [const { AtomicBool::new(false) }; 2];
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the lead has the worker", || started.load(Relaxed));
            run_together(&pool, 2, |_| served.store(true, Relaxed));
        });
        let before_the_guest = AtomicUsize::new(0);
        pool.run(4000, |_, worker| match worker {
            0 => wait_until("the guest is served", || served.load(Relaxed)),
            _ if served.load(Relaxed) => {}
            _ => {
                started.store(true, Relaxed);
                before_the_guest.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(1));
            }
        });
        assert!(before_the_guest.into_inner() < 3999);
    });
}

#[test]
fn every_thread_finds_slow_tasks_that_lie_side_by_side() {
    const THREADS: usize = 32;
    let mut rng = fastrand::Rng::with_seed(1);
    for pool in [crowded(THREADS, BRIEF), crowded(THREADS, Duration::ZERO)] {
        for _ in 0..10 {
            let (first, arrived) = (rng.usize(..7 * THREADS), AtomicUsize::new(0));
            run_shared(&pool, 8 * THREADS, |task, _| {
                if (first..first + THREADS).contains(&task) {
                    arrived.fetch_add(1, Relaxed);
                    wait_until("each thread has a slow task", || arrived.load(Relaxed) == THREADS);
                }
            });
        }
    }
}

#[test]
fn many_callers_share_a_pool() {
    let pool = &crowded(3, BRIEF);
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                for _ in 0..1000 {
                    match rng.u8(..20) {
                        0 => pool.broadcast(|_| ()),
                        1 => pool.park(),
                        2 => pool.wake(),
                        _ => run_checked(pool, rng.usize(..40)),
                    }
                }
            });
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_after_running_tasks_end() {
    let pool = crowded(3, BRIEF);
    for culprit in 0..3 {
        let ended = AtomicUsize::new(0);
        let outcome = catch_unwind(|| {
            run_together(&pool, 3, |worker| {
                assert!(worker != culprit, "task failed");
                thread::sleep(Duration::from_millis(20));
                ended.fetch_add(1, Relaxed);
            });
        });
        assert_eq!((message(outcome).as_str(), ended.into_inner()), ("task failed", 2));
        run_together(&pool, 3, |_| ());
    }
}

#[test]
fn the_pool_survives_payloads_that_panic_when_dropped() {
    static ARMED: AtomicBool = AtomicBool::new(true);
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!ARMED.load(Relaxed), "dropped");
        }
    }
    let pool = crowded(3, BRIEF);
    let payload = catch_unwind(|| pool.broadcast(|_| panic_any(Bomb))).unwrap_err();
    ARMED.store(false, Relaxed);
    assert!(payload.is::<Bomb>());
    run_together(&pool, 3, |_| ());
}

#[test]
fn broadcast_runs_once_on_every_thread() {
    for pool in pools() {
        let barrier = Barrier::new(pool.threads());
        for _ in 0..50 {
            let seen = Mutex::new(Vec::new());
            pool.broadcast(|worker| {
                barrier.wait();
                seen.lock().unwrap().push(worker);
            });
            let mut seen = seen.into_inner().unwrap();
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..pool.threads()));
            run_checked(&pool, 9);
        }
    }
}

#[test]
fn a_broadcast_waits_for_a_few_of_another_callers_jobs() {
    let (pool, jobs, done) = (crowded(2, BRIEF), AtomicUsize::new(0), AtomicBool::new(false));
    let mut overtaken = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                pool.run(4, |_, _| thread::sleep(5 * BRIEF));
                jobs.fetch_add(1, Relaxed);
            }
        });
        let overtaken = Vec::from_iter((0..21).map(|_| {
            let earlier = jobs.load(Relaxed);
            wait_until("the other caller is at work", || jobs.load(Relaxed) > earlier);
            let (before, after) = (jobs.load(Relaxed), AtomicUsize::new(usize::MAX));
            pool.broadcast(|_| _ = after.fetch_min(jobs.load(Relaxed), Relaxed));
            after.into_inner() - before
        }));
        done.store(true, Relaxed);
        overtaken
    });
    overtaken.sort_unstable();
    assert!(overtaken[10] <= 2, "{overtaken:?}");
}

#[test]
fn a_kind_of_job_that_was_small_is_shared_once_it_turns_out_long() {
    for pool in [crowded(2, Duration::from_secs(5)), crowded(2, Duration::ZERO)] {
        let helped = |task_time: Duration| {
            let helped = AtomicBool::new(false);
            pool.run(400, |_, worker| {
                if !task_time.is_zero() {
                    helped.fetch_or(worker != 0, Relaxed);
                    thread::sleep(task_time);
                }
            });
            helped.into_inner()
        };
        (0..1000).for_each(|_| _ = helped(Duration::ZERO));
        assert!(helped(Duration::from_millis(1)));
    }
}

#[test]
fn broadcast_inside_a_task_panics() {
    for pool in pools() {
        for tasks in [1, 8] {
            let outcome = catch_unwind(|| pool.run(tasks, |_, _| pool.broadcast(|_| ())));
            assert!(message(outcome).contains("inside a task"));
        }
        pool.broadcast(|_| ());
    }
}

#[test]
fn chunks_cover_the_slice() {
    let pool = crowded(3, BRIEF);
    for (len, chunk_len) in [(0, 4), (1, 4), (100, 1), (100, 7), (100, 10), (5, usize::MAX)] {
        let mut data = vec![0; len];
        pool.run_chunks(&mut data, chunk_len, |task, chunk| {
            chunk.iter_mut().for_each(|x| *x += task + 1)
        });
        assert_eq!(data, Vec::from_iter((0..len).map(|i| i / chunk_len + 1)));
    }
    let outcome = catch_unwind(|| pool.run_chunks(&mut [0], 0, |_, _| ()));
    assert!(message(outcome).contains("chunk_len is 0"));
}

#[test]
fn scratch_is_aligned_exclusive_and_reused() {
    let mut scratch = Scratch::<u16>::new();
    for pool in pools() {
        for len in [0, 1, 65, 1000, 3] {
            scratch.run(&pool, 200, len, |task, buffer| {
                assert_eq!((buffer.len(), buffer.as_ptr() as usize % 64), (len, 0));
                buffer.fill(task as u16);
                thread::yield_now();
                assert!(buffer.iter().all(|&value| value == task as u16));
            });
        }
    }
    let mut scratch = Scratch::<u16>::new();
    scratch.run(&Serial, 3, 10, |task, buffer| {
        assert_eq!(std::mem::replace(&mut buffer[9], task as u16 + 1), task as u16)
    });
    scratch.run(&Serial, 1, 10, |_, buffer| assert_eq!(buffer[9], 3));
}

#[test]
fn scratch_that_cannot_be_had_is_an_error_before_any_task() {
    let mut scratch = Scratch::<u16>::new();
    assert_eq!(scratch.try_reserve(2, usize::MAX), Err(OutOfMemory { bytes: usize::MAX }));
    assert_eq!(scratch.try_reserve(2, 1 << 61), Err(OutOfMemory { bytes: 1 << 63 }));
    let job = AssertUnwindSafe(|| scratch.run(&Serial, 1, usize::MAX, |_, _| unreachable!()));
    assert!(message(catch_unwind(job)).contains("out of memory"));
    scratch.run(&Serial, 1, 10, |_, buffer| assert_eq!(buffer, [0; 10]));
}

#[test]
fn scratch_is_reserved_only_for_the_workers_that_take_part() {
    let reserved = |job: &mut dyn FnMut()| {
        let before = spinpark_counting::allocated_by_this_thread();
        job();
        (spinpark_counting::allocated_by_this_thread() - before) >> 20
    };
    let (few, many) =
        (Pool::builder().threads(64).concurrency(2).build().unwrap(), crowded(16, BRIEF));
    let mut scratch = Scratch::<u8>::new();
    assert_eq!(reserved(&mut || scratch.run(&few, 64, 1 << 20, |_, _| ())), 2);
    assert_eq!(reserved(&mut || scratch.run(&many, 64, 100, |_, _| ())), 0);
    assert_eq!(reserved(&mut || scratch.run(&Serial, 1, 4 << 20, |_, _| ())), 4);
}

#[test]
fn a_reduction_that_memory_cannot_hold_panics_before_any_task() {
    let parts = spinpark_pool::Ranges::new(0..1 << 50, 1);
    let job = || {
        _ = spinpark_pool::Reduction::<u64>::new().run(
            &Serial,
            parts,
            |_, _| unreachable!(),
            |a, _| a,
        )
    };
    assert!(message(catch_unwind(job)).contains("out of memory"));
}

#[test]
fn the_callers_unpark_token_is_still_there() {
    let caller = thread::spawn(|| {
        thread::current().unpark();
        let pool = crowded(3, Duration::ZERO);
        let outlast_the_caller = |worker| thread::sleep(Duration::from_millis(10 * worker as u64));
        pool.broadcast(outlast_the_caller);
        run_together(&pool, 3, outlast_the_caller);
        drop(pool);
        thread::park();
    });
    wait_until("park finds the token", || caller.is_finished());
    caller.join().unwrap();
}

#[test]
fn a_job_that_panics_during_a_panic_leaves_the_workers_usable() {
    struct RunsWhenDropped<'a>(&'a Pool);
    impl Drop for RunsWhenDropped<'_> {
        fn drop(&mut self) {
            let job = || run_together(self.0, 2, |_| panic!("inner"));
            assert_eq!(message(catch_unwind(job)), "inner");
        }
    }
    let pool = crowded(2, BRIEF);
    let outcome = catch_unwind(|| {
        let _guard = RunsWhenDropped(&pool);
        panic!("outer");
    });
    assert_eq!(message(outcome), "outer");
    run_together(&pool, 2, |_| ());
}

#[test]
fn the_builder_names_threads_and_sizes_stacks() {
    let pool = Pool::builder().threads(3).thread_name("mill").stack_size(32 << 20).build().unwrap();
    #[inline(never)]
    fn use_8_mib_of_stack() {
        std::hint::black_box(&[std::hint::black_box(1u8); 8 << 20]);
    }
    pool.broadcast(|worker| {
        if worker > 0 {
            assert_eq!(thread::current().name().unwrap(), format!("mill-{worker}"));
            use_8_mib_of_stack();
        }
    });
}

#[test]
fn the_builder_refuses_what_cannot_work() {
    let error = Pool::builder().threads(usize::MAX).build().unwrap_err();
    assert!(matches!(error, BuildError::TooManyThreads(usize::MAX)));
    assert!(
        message(catch_unwind(|| drop(Pool::new(5000)))).contains("5000, expected at most 1024")
    );
    assert!(matches!(Pool::builder().thread_name("a\0").build(), Err(BuildError::InvalidName(_))));
    assert!(matches!(
        Pool::builder().threads(2).stack_size(1 << 60).build(),
        Err(BuildError::Spawn(_))
    ));
}

#[test]
fn zero_threads_means_the_default() {
    let cpus = thread::available_parallelism().unwrap().get();
    assert!((1..=cpus).contains(&Pool::new(0).threads()));
    assert_eq!(Pool::default().threads(), Pool::new(0).threads());
}
