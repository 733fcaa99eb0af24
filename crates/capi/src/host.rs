//! Running jobs on the host's threads.

use std::ffi::c_void;

use spinpark_pool::{Executor, Hosted, Pool, Work};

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

    fn executor(&self) -> impl Executor {
        Hosted::new(self.threads, |work| {
            let context = std::ptr::from_ref(work).cast_mut().cast();
            // SAFETY: the host returns only when no task is running, so the work outlives them.
            unsafe { (self.run)(self.state.pointer(), work.threads(), Some(join), context) };
        })
    }
}

/// # Safety
/// `work` is a live [`Work`].
unsafe extern "C" fn join(work: *mut c_void, _index: usize, worker: usize) {
    // SAFETY: as the caller promises.
    unsafe { &*work.cast::<Work<'_>>() }.run(worker);
}

// SAFETY: every call goes to a sound executor with the same threads.
unsafe impl Executor for Host {
    fn threads(&self) -> usize {
        self.threads
    }

    fn concurrency(&self) -> usize {
        self.executor().concurrency()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.executor().run(tasks, task);
    }
}
