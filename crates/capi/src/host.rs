//! Running jobs on the host's threads.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use spinpark_pool::{Executor, FloatMode, Pool, Serial};

use crate::options::first_ended_with;
use crate::status::{Failure, Result};
use crate::task::{Context, spinpark_task};

/// Calls `task(context, index, worker)` once for each index below `tasks`, in any order and on any
/// threads, and returns when all are done. `worker` is below the host's `threads`, and no two tasks
/// of one call run at once with the same. Threads that share the pool may call this at once.
pub type spinpark_host_run = Option<
    unsafe extern "C" fn(
        state: *mut c_void,
        tasks: usize,
        task: spinpark_task,
        context: *mut c_void,
    ),
>;

/// The host's own threads.
#[repr(C)]
pub struct spinpark_host {
    pub size: usize,
    /// How many run a job's tasks, from 1 to 1024.
    pub threads: usize,
    pub run: spinpark_host_run,
    /// Passed to `run`. It may be null.
    pub state: *mut c_void,
}
first_ended_with!(spinpark_host, state: *mut c_void);

pub(crate) struct Host {
    threads: usize,
    run: unsafe extern "C" fn(*mut c_void, usize, spinpark_task, *mut c_void),
    state: Context,
}

impl Host {
    /// # Safety
    /// `host.run` does what its type describes.
    pub(crate) unsafe fn new(host: spinpark_host) -> Result<Self> {
        let spinpark_host { threads, run, state, .. } = host;
        if !(1..=Pool::MAX_THREADS).contains(&threads) {
            let expected = format_args!("1 to {}", Pool::MAX_THREADS);
            return Err(Failure::invalid("host.threads", threads, expected));
        }
        Ok(Self {
            threads,
            run: run.ok_or_else(|| Failure::null("host.run"))?,
            state: Context(state),
        })
    }
}

thread_local! {
    /// A job inside a task runs inline, since few hosts' pools can be entered twice.
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
}

struct Job<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    mode: FloatMode,
    /// Kept for the caller, since it must not unwind through C.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `job` is a live [`Job`].
unsafe extern "C" fn run_task(job: *mut c_void, index: usize, worker: usize) {
    // SAFETY: as the caller promises.
    let job = unsafe { &*job.cast::<Job<'_>>() };
    let was_in_task = IS_IN_TASK.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| job.mode.run(|| (job.task)(index, worker))));
    IS_IN_TASK.set(was_in_task);
    if let Err(panic) = outcome {
        *job.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

// SAFETY: `spinpark_host_run` asks the same of the host, and `Serial` keeps the promises too.
unsafe impl Executor for Host {
    fn threads(&self) -> usize {
        self.threads
    }

    fn concurrency(&self) -> usize {
        if IS_IN_TASK.get() { 1 } else { self.threads }
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        if tasks == 0 || IS_IN_TASK.get() {
            return Serial.run(tasks, task);
        }
        let job = Job { task, mode: FloatMode::current(), panic: Mutex::new(None) };
        let context = (&raw const job).cast_mut().cast();
        // SAFETY: the host returns only when no task is running, so the job outlives them.
        unsafe { (self.run)(self.state.pointer(), tasks, Some(run_task), context) };
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}
