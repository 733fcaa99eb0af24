//! The pool in a process that has its own signals, thread keys and limit on memory.
#![cfg(all(target_os = "linux", not(loom)))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "plain libc calls on local buffers")]

mod common;

use std::ffi::{c_int, c_void};
use std::io::ErrorKind;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;
use std::{fs, mem, ptr, thread};

use common::process::{in_forked_child, rerun_alone};
use common::{crowded, run_together, wait_until};
use spinpark_pool::{BuildError, OutOfMemory, Pool, Scratch};

fn blocked_signals() -> Vec<c_int> {
    unsafe {
        let mut mask = mem::zeroed();
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask), 0);
        (1..=libc::SIGRTMAX()).filter(|&signal| libc::sigismember(&mask, signal) == 1).collect()
    }
}

#[test]
fn workers_block_all_signals_but_faults_and_a_profilers() {
    use libc::*;
    let before = blocked_signals();
    crowded(3, Duration::ZERO).broadcast(|worker| {
        let blocked = blocked_signals();
        if worker == 0 {
            return assert_eq!(blocked, before);
        }
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1, SIGPIPE, SIGRTMIN()] {
            assert!(blocked.contains(&signal), "{signal} is open");
        }
        for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF, SIGVTALRM] {
            assert!(!blocked.contains(&signal), "{signal} is blocked");
        }
    });
    assert!(Pool::builder().threads(2).stack_size(1 << 60).build().is_err());
    assert_eq!(blocked_signals(), before);
}

#[test]
fn a_signal_that_the_host_blocks_later_waits_for_the_host() {
    if rerun_alone("a_signal_that_the_host_blocks_later_waits_for_the_host", &[], "true") {
        return;
    }
    // The child has none of the harness's threads, which would take the signal.
    let status = in_forked_child(|| unsafe {
        let pool = crowded(3, Duration::ZERO);
        let (mut set, mut taken) = (mem::zeroed(), 0);
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        libc::kill(libc::getpid(), libc::SIGTERM);
        run_together(&pool, 3, |_| ());
        assert_eq!((libc::sigwait(&set, &mut taken), taken), (0, libc::SIGTERM));
    });
    assert_eq!(status, 0);
}

#[test]
fn a_pool_works_in_every_pass_of_a_thread_keys_destructor() {
    const PASSES: usize = 4;
    static KEY: AtomicU32 = AtomicU32::new(0);
    static PASSED: AtomicUsize = AtomicUsize::new(0);

    fn use_pool(pool: &Pool) {
        let outlast_the_caller = |worker| thread::sleep(Duration::from_millis(5 * worker as u64));
        run_together(pool, 2, outlast_the_caller);
        pool.broadcast(outlast_the_caller);
        assert!(catch_unwind(|| pool.run(2, |_, _| resume_unwind(Box::new(())))).is_err());
    }

    unsafe extern "C" fn destructor(pool: *mut c_void) {
        use_pool(unsafe { &*pool.cast() });
        use_pool(&crowded(2, Duration::ZERO));
        if PASSED.fetch_add(1, SeqCst) + 1 < PASSES {
            unsafe { libc::pthread_setspecific(KEY.load(SeqCst), pool) };
        }
    }

    let pool = &*Box::leak(Box::new(crowded(2, Duration::ZERO)));
    assert_eq!(unsafe { libc::pthread_key_create(KEY.as_ptr(), Some(destructor)) }, 0);
    thread::spawn(move || {
        use_pool(pool);
        unsafe { libc::pthread_setspecific(KEY.load(SeqCst), ptr::from_ref(pool).cast()) };
    });
    wait_until("every pass has run", || PASSED.load(SeqCst) == PASSES);
    use_pool(pool);
}

/// Runs `work` with only `room` bytes of address space to spare.
fn with_room<R>(room: u64, work: impl FnOnce() -> R) -> R {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    unsafe {
        let mut usual = mem::zeroed();
        assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &mut usual), 0);
        let rlim_cur = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + room;
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur, ..usual }), 0);
        let result = work();
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &usual), 0);
        result
    }
}

/// The steps are a page long, because the danger is a stack that fits with nothing left over.
#[test]
fn a_pool_starts_or_is_an_error_however_little_memory_is_left() {
    if rerun_alone("a_pool_starts_or_is_an_error_however_little_memory_is_left", &[], "true") {
        return;
    }
    let builds = |room| {
        let builder = Pool::builder().threads(3).stack_size(128 << 10);
        match with_room(room, || builder.build()) {
            Ok(pool) => pool.broadcast(|_| ()),
            Err(BuildError::Spawn(cause)) if cause.kind() == ErrorKind::OutOfMemory => unsafe {
                libc::_exit(2)
            },
            Err(other) => panic!("{other}"),
        }
    };
    let statuses = (0..3 << 20).step_by(4096).map(|room| in_forked_child(|| builds(room)));
    let mut statuses: Vec<_> = statuses.collect();
    statuses.dedup();
    assert_eq!(statuses, [libc::W_EXITCODE(2, 0), 0], "an error, and then a pool");
}

#[test]
fn scratch_is_an_error_until_there_is_room_for_it() {
    if rerun_alone("scratch_is_an_error_until_there_is_room_for_it", &[], "true") {
        return;
    }
    let mut scratch = Scratch::<u8>::new();
    let refused = with_room(1 << 20, || scratch.try_reserve(4, 64 << 20));
    assert_eq!(refused, Err(OutOfMemory { bytes: 256 << 20 }));
    assert_eq!(with_room(1 << 20, || scratch.try_reserve(4, 1024)), Ok(()));
}

#[test]
fn a_child_that_a_worker_forks_has_the_hosts_signals() {
    let hosts = blocked_signals();
    crowded(2, Duration::ZERO).broadcast(|_| {
        let status = in_forked_child(|| _ = unsafe { libc::raise(libc::SIGTERM) });
        assert!(!hosts.contains(&libc::SIGTERM) && libc::WTERMSIG(status) == libc::SIGTERM);
    });
}

#[test]
fn workers_have_the_stack_that_the_hosts_threads_have() {
    if rerun_alone("workers_have_the_stack_that_the_hosts_threads_have", &[], "ulimit -s 32768") {
        return;
    }
    #[inline(never)]
    fn use_12_mib_of_stack() -> u8 {
        let mut locals = mem::MaybeUninit::<[u8; 12 << 20]>::uninit();
        unsafe { std::hint::black_box(locals.as_mut_ptr()).write_bytes(1, 1) };
        unsafe { locals.assume_init_ref()[1 << 20] }
    }
    Pool::new(2).broadcast(|worker| assert!(worker == 0 || use_12_mib_of_stack() == 1));
}
