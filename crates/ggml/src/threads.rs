//! Executors: the host's OpenMP team, or a pool of our own where it has none.

use std::any::Any;
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spinpark_pool::{Executor, FloatMode, Pool, Serial};

use crate::Result;

/// `struct spinpark_openmp`: `GOMP_parallel` and `omp_get_thread_num`, of the host's runtime.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct OpenMp {
    parallel: unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint),
    thread_number: extern "C" fn() -> c_int,
}

/// The threads of one llama.cpp context.
pub(crate) struct Threads {
    openmp: Option<OpenMp>,
    pool: Option<Pool>,
}

impl Threads {
    pub(crate) fn new(openmp: Option<OpenMp>) -> Self {
        Self { openmp, pool: None }
    }

    pub(crate) fn with(
        &mut self,
        threads: usize,
        work: impl FnOnce(&dyn Executor) -> Result<()>,
    ) -> Result<()> {
        if threads <= 1 {
            return work(&Serial);
        }
        if let Some(openmp) = self.openmp {
            return work(&Team { openmp, threads });
        }
        let pool = match self.pool.take() {
            Some(pool) if pool.threads() == threads => pool,
            _ => Pool::builder().threads(threads).build()?,
        };
        work(self.pool.insert(pool))
    }

    /// Leaves the CPUs to ggml's own threads.
    pub(crate) fn rest(&self) {
        if let Some(pool) = &self.pool {
            pool.park();
        }
    }
}

struct Team {
    openmp: OpenMp,
    threads: usize,
}

/// More threads than this have shares in common.
const MAX_SHARES: usize = 16;

/// How many of a run of tasks have been taken. A thread starts with its own run, because each task
/// prefetches for the next.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicUsize);

struct Job<'a> {
    openmp: OpenMp,
    task: &'a (dyn Fn(usize, usize) + Sync),
    tasks: usize,
    shares: &'a [Share],
    mode: FloatMode,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `job` points to a live [`Job`].
unsafe extern "C" fn take_tasks(job: *mut c_void) {
    // SAFETY: the function's contract.
    let job = unsafe { &*job.cast::<Job>() };
    let worker = (job.openmp.thread_number)() as usize;
    let count = job.shares.len();
    let work = || {
        for share in (worker..worker + count).map(|turn| turn % count) {
            let (first, end) = (share * job.tasks / count, (share + 1) * job.tasks / count);
            let claim = || {
                Some(first + job.shares[share].0.fetch_add(1, Relaxed)).filter(|&index| index < end)
            };
            std::iter::from_fn(claim).for_each(|index| (job.task)(index, worker));
        }
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job.mode.run(work)))
        && let Ok(mut slot) = job.panic.lock()
    {
        *slot = Some(panic);
    }
}

// SAFETY: the counters hand out each task once. A team has at most `threads` threads, each with its
// own number, and a parallel region synchronises with the caller at both ends.
unsafe impl Executor for Team {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        if tasks <= 1 {
            return Serial.run(tasks, task);
        }
        let (openmp, mode) = (self.openmp, FloatMode::current());
        let shares = &<[Share; MAX_SHARES]>::default()[..self.threads.min(MAX_SHARES)];
        let job = Job { openmp, task, tasks, shares, mode, panic: None.into() };
        // Always the whole team: libgomp ends the threads that a smaller one leaves out.
        // SAFETY: the job outlives the region.
        unsafe {
            (openmp.parallel)(
                take_tasks,
                (&raw const job).cast_mut().cast(),
                self.threads as c_uint,
                0,
            )
        };
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

/// Runs a job `tasks` tasks at a time, and calls `after` following each batch.
pub(crate) struct Batched<'a, F> {
    pub(crate) executor: &'a dyn Executor,
    pub(crate) tasks: usize,
    pub(crate) after: F,
}

// SAFETY: the batches cover each task once, and run one after another on a sound executor.
unsafe impl<F: Fn() + Sync> Executor for Batched<'_, F> {
    fn threads(&self) -> usize {
        self.executor.threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        for first in (0..tasks).step_by(self.tasks) {
            self.executor
                .run(self.tasks.min(tasks - first), &|index, worker| task(first + index, worker));
            (self.after)();
        }
    }
}
