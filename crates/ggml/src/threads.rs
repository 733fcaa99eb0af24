//! Executors: the host's OpenMP team, or a pool of our own where it has none.

use std::ffi::{c_int, c_uint, c_void};

use spinpark_pool::{Executor, Hosted, Pool, Serial, Work};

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
            return work(&openmp.team(threads.min(Pool::MAX_THREADS)));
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

impl OpenMp {
    fn team(self, threads: usize) -> impl Executor {
        /// # Safety
        /// `region` points to a live pair.
        unsafe extern "C" fn join(region: *mut c_void) {
            // SAFETY: the function's contract.
            let (openmp, work) = unsafe { &*region.cast::<(OpenMp, &Work<'_>)>() };
            work.run((openmp.thread_number)() as usize);
        }

        Hosted::new(threads, move |work| {
            let region = (self, work);
            // Always the whole team: libgomp ends the threads that a smaller one leaves out.
            // SAFETY: the pair outlives the region.
            unsafe {
                (self.parallel)(join, (&raw const region).cast_mut().cast(), threads as c_uint, 0)
            };
        })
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
