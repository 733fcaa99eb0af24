//! The pool among other things that Linux does: forks, affinity, quotas and scheduling.
//!
//! The ignored tests need user namespaces and seccomp, which sandboxes and emulators may lack.
#![cfg(all(target_os = "linux", not(loom)))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "plain libc calls on local buffers")]

mod common;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use common::process::{in_forked_child, rerun_alone};
use common::{crowded, run_checked, run_together, wait_until};
use spinpark_pool::{BuildError, Executor, Pool, Topology};

const FOREVER: Duration = Duration::MAX;

fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|cpu| cpu.id).collect()
}

fn allow_cpus(cpus: &[usize]) {
    unsafe {
        let mut set = std::mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Asks worker 1.
fn from_worker<T: Send>(pool: &Pool, ask: impl Fn() -> T + Sync) -> T {
    let answer = Mutex::new(None);
    pool.broadcast(|worker| {
        if worker == 1 {
            *answer.lock().unwrap() = Some(ask());
        }
    });
    answer.into_inner().unwrap().unwrap()
}

fn cpu_time(thread: libc::pthread_t) -> Duration {
    unsafe {
        let (mut clock, mut time) = (0, std::mem::zeroed());
        assert_eq!(libc::pthread_getcpuclockid(thread, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

fn wait_until_parked(thread: libc::pthread_t) {
    wait_until("the worker uses no CPU", || {
        let before = cpu_time(thread);
        thread::sleep(Duration::from_millis(100));
        cpu_time(thread) == before
    });
}

#[test]
fn a_forked_child_can_run_and_drop_an_inherited_pool() {
    let mut pool = Some(crowded(3, Duration::ZERO));
    let status = in_forked_child(|| {
        let pool = pool.take().unwrap();
        run_checked(&pool, 100);
        let workers = Mutex::new(Vec::new());
        pool.broadcast(|worker| workers.lock().unwrap().push(worker));
        assert_eq!(workers.into_inner().unwrap(), [0, 1, 2]);
        pool.park();
    });
    assert_eq!(status, 0);
    run_together(&pool.unwrap(), 3, |_| ());
}

/// Alone, because another test's thread could hold one of std's locks across the fork.
#[test]
fn a_forked_child_can_start_a_new_pool() {
    if rerun_alone("a_forked_child_can_start_a_new_pool", &[], "true") {
        return;
    }
    let mut inherited = Some(Pool::new(2));
    let status = in_forked_child(|| {
        let pool = crowded(3, Duration::ZERO);
        drop(inherited.take());
        run_together(&pool, 3, |_| ());
    });
    assert_eq!(status, 0);
}

#[test]
fn the_global_pool_is_sized_by_the_environment_and_starts_anew_in_a_forked_child() {
    let name = "the_global_pool_is_sized_by_the_environment_and_starts_anew_in_a_forked_child";
    if rerun_alone(name, &[], "export SPINPARK_THREADS=5") {
        return;
    }
    let parents = Pool::global();
    assert!(parents.threads() == 5 && std::ptr::eq(parents, Pool::global()));
    let status = in_forked_child(|| {
        run_checked(parents, 10);
        let barrier = std::sync::Barrier::new(5);
        Pool::global().broadcast(|_| _ = barrier.wait());
    });
    assert_eq!(status, 0);
}

#[test]
fn a_variable_that_is_no_thread_count_is_named() {
    if !rerun_alone(
        "a_variable_that_is_no_thread_count_is_named",
        &[],
        "export SPINPARK_THREADS=many",
    ) {
        let outcome = std::panic::catch_unwind(|| _ = Pool::global());
        assert!(common::message(outcome).contains("SPINPARK_THREADS is \"many\""));
    }
}

#[test]
fn an_idle_pool_uses_no_cpu() {
    let pool = Pool::new(2);
    wait_until_parked(from_worker(&pool, || unsafe { libc::pthread_self() }));
}

#[test]
fn park_ends_the_spinning() {
    let pool = crowded(2, FOREVER);
    let worker = from_worker(&pool, || unsafe { libc::pthread_self() });
    pool.park();
    wait_until_parked(worker);
    run_together(&pool, 2, |_| ());
}

#[test]
fn rare_empty_jobs_do_not_buy_a_whole_spin() {
    let (spin_time, jobs) = (Duration::from_millis(8), 30);
    let pool = crowded(2, spin_time);
    let worker = from_worker(&pool, || unsafe { libc::pthread_self() });
    wait_until_parked(worker);
    let before = cpu_time(worker);
    for _ in 0..jobs {
        pool.run(2, |_, _| ());
        thread::sleep(2 * spin_time);
    }
    assert!(cpu_time(worker) - before < spin_time * jobs / 2);
}

#[test]
fn a_frozen_idle_worker_delays_no_job() {
    static FROZEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn freeze(_: i32) {
        FROZEN.store(true, SeqCst);
        while FROZEN.load(SeqCst) {
            unsafe { libc::usleep(1000) };
        }
    }
    for spin_time in [Duration::ZERO, FOREVER] {
        let pool = crowded(2, spin_time);
        unsafe {
            libc::signal(libc::SIGPROF, freeze as *const () as libc::sighandler_t);
            libc::pthread_kill(from_worker(&pool, || libc::pthread_self()), libc::SIGPROF);
        }
        wait_until("the worker is frozen", || FROZEN.load(SeqCst));
        (0..1000).for_each(|tasks| run_checked(&pool, tasks % 50));
        FROZEN.store(false, SeqCst);
        run_together(&pool, 2, |_| ());
    }
}

#[test]
fn jobs_finish_when_every_thread_shares_one_cpu_with_a_hog() {
    allow_cpus(&allowed_cpus()[..1]);
    let (pool, done) = (crowded(4, Duration::from_micros(250)), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| wait_until("the jobs are done", || done.load(SeqCst)));
        (0..2000).for_each(|tasks| run_checked(&pool, tasks % 100));
        done.store(true, SeqCst);
    });
}

#[test]
fn pinning_and_the_default_size_keep_within_the_affinity_mask() {
    let all = allowed_cpus();
    for mask in [&all[..], &all[usize::from(all.len() > 1)..]] {
        allow_cpus(mask);
        assert!(Pool::new(0).threads() <= mask.len());
        let topology = Topology::current();
        assert!(topology.cpus().iter().all(|cpu| mask.contains(&cpu.id)));
        Pool::builder().threads(4).pin(true).build().unwrap().broadcast(|worker| match worker {
            0 => assert_eq!(allowed_cpus(), mask),
            _ => assert_eq!(allowed_cpus(), [topology.cpus()[worker % mask.len()].id]),
        });
    }
}

#[test]
fn a_list_of_cpus_holds_the_workers_and_not_the_caller() {
    let all = allowed_cpus();
    let (first, last) = (all[0], all[all.len() - 1]);
    allow_cpus(&[first]);
    let pool = Pool::builder().threads(2).cpus([last, last]).build().unwrap();
    assert_eq!((from_worker(&pool, allowed_cpus), pool.concurrency()), (vec![last], 1));
    for cpus in [vec![], vec![first, 1023], vec![usize::MAX]] {
        let error = Pool::builder().cpus(cpus.clone()).build().unwrap_err();
        assert!(matches!(error, BuildError::InvalidCpus(named) if named == cpus));
    }
    assert_eq!(allowed_cpus(), [first]);
}

#[test]
#[ignore = "needs GCC's OpenMP runtime"]
fn a_pool_has_all_the_places_of_a_thread_that_openmp_has_bound() {
    let test = "a_pool_has_all_the_places_of_a_thread_that_openmp_has_bound";
    if rerun_alone(test, &["OMP_PROC_BIND=true"], "true") {
        return;
    }
    let (all, concurrency) = (allowed_cpus(), Pool::new(2).concurrency());
    assert!(!unsafe { libc::dlopen(c"libgomp.so.1".as_ptr(), libc::RTLD_NOW) }.is_null());
    let pool = Pool::new(2);
    assert_eq!(allowed_cpus().len(), 1);
    assert_eq!((from_worker(&pool, allowed_cpus), pool.concurrency()), (all, concurrency));
}

#[test]
#[ignore = "needs user namespaces"]
fn the_default_size_follows_a_container_quota() {
    // In a private mount namespace, files stand in for a control group with a quota of one CPU.
    let setup = "mount -t tmpfs mock /sys/fs/cgroup && cd /sys/fs/cgroup \
        && echo cpu > cgroup.controllers && echo '100000 100000' > cpu.max \
        && echo 0::/ > membership && mount --bind membership /proc/$$/cgroup";
    let wrapper = ["unshare", "--map-root-user", "--mount"];
    if !rerun_alone("the_default_size_follows_a_container_quota", &wrapper, setup) {
        assert_eq!(Pool::new(0).threads(), 1);
        assert_eq!(Pool::new(8).concurrency(), 1);
    }
}

#[test]
#[ignore = "needs seccomp"]
fn a_warm_run_makes_no_system_call() {
    if rerun_alone("a_warm_run_makes_no_system_call", &[], "true") {
        return;
    }
    let status = in_forked_child(|| unsafe {
        let pool = crowded(2, FOREVER);
        // From here on, any call of this thread but the clock and `_exit` kills the child.
        let allow = |call: i64, skip| {
            libc::BPF_JUMP((libc::BPF_JMP | libc::BPF_JEQ) as u16, call as u32, skip, 0)
        };
        let mut filter = [
            libc::BPF_STMT((libc::BPF_LD | libc::BPF_ABS) as u16, 0),
            allow(libc::SYS_clock_gettime, 2),
            allow(libc::SYS_exit_group, 1),
            libc::BPF_STMT(libc::BPF_RET as u16, libc::SECCOMP_RET_KILL_PROCESS),
            libc::BPF_STMT(libc::BPF_RET as u16, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        for round in 0..10_000 {
            pool.run(4, |_, _| (0..round % 100).for_each(|_| std::hint::spin_loop()));
        }
        libc::_exit(0);
    });
    assert_eq!(status, 0);
}
