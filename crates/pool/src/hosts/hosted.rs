//! For a host that can run a function on all of its threads.

use std::cell::Cell;
use std::fmt;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::panics::FirstPanic;
use crate::protocol::Task;
use crate::{Executor, FloatMode, Serial};

/// More threads than this have shares in common.
const MAX_SHARES: usize = 64;

thread_local! {
    /// Few hosts can be entered twice, so a job inside a task runs on that task's thread.
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// An executor on a host that can run a function on all of its threads, as OpenMP and rayon can.
///
/// For each job, `run_on_all` gets a [`Work`], and should call [`Work::run`] on each thread. It is
/// safe whatever the host does: if it runs fewer threads, those take all tasks.
///
/// ```
/// use spinpark_pool::{Hosted, run_chunks};
///
/// let host = Hosted::new(3, |work| {
///     std::thread::scope(|scope| {
///         (0..work.threads()).for_each(|thread| _ = scope.spawn(move || work.run(thread)));
///     });
/// });
/// let mut data = [0; 5];
/// run_chunks(&host, &mut data, 2, |task, chunk| chunk.fill(task));
/// assert_eq!(data, [0, 0, 1, 1, 2]);
/// ```
#[derive(Clone, Copy)]
pub struct Hosted<F> {
    threads: usize,
    run_on_all: F,
}

impl<F: Fn(&Work<'_>) + Sync> Hosted<F> {
    /// The host numbers its threads from 0 to below `threads`.
    ///
    /// # Panics
    /// If `threads` is 0, or more than [`Pool::MAX_THREADS`](crate::Pool::MAX_THREADS).
    #[track_caller]
    pub fn new(threads: usize, run_on_all: F) -> Self {
        super::check_threads(threads);
        Self { threads, run_on_all }
    }
}

/// A run of tasks. A thread starts with its own, so it meets the same data in job after job.
struct Share {
    taken: AtomicUsize,
    /// A bit for each of the threads that start here, once it has.
    arrived: AtomicUsize,
}

impl Share {
    const fn new() -> Self {
        Self { taken: AtomicUsize::new(0), arrived: AtomicUsize::new(0) }
    }
}

/// One job, for a [`Hosted`] executor's threads.
pub struct Work<'a> {
    task: &'a Task<'a>,
    tasks: usize,
    key: usize,
    threads: usize,
    shares: &'a [CachePadded<Share>],
    mode: FloatMode,
    panic: FirstPanic,
}

impl Work<'_> {
    /// How many threads the job has tasks for. More do no harm.
    pub fn threads(&self) -> usize {
        self.threads.min(self.tasks)
    }

    /// The job's [key](Executor::run_keyed), for a host that is itself an executor.
    pub fn key(&self) -> usize {
        self.key
    }

    /// Runs tasks as worker `thread` until none is left. It never unwinds, so C may call it. A
    /// number that is too large, or has been used, runs none.
    pub fn run(&self, thread: usize) {
        if thread < self.threads {
            let (own, bit) = (&self.shares[thread % MAX_SHARES], 1 << (thread / MAX_SHARES));
            if own.arrived.fetch_or(bit, Relaxed) & bit == 0 {
                self.take_tasks(thread);
            }
        }
    }

    fn take_tasks(&self, worker: usize) {
        let (count, was_in_task) = (self.shares.len(), IS_IN_TASK.replace(true));
        let start = |share: usize| share * (self.tasks / count) + share.min(self.tasks % count);
        let work = || {
            for share in (worker..worker + count).map(|turn| turn % count) {
                let (first, taken) = (start(share), &self.shares[share].taken);
                let len = start(share + 1) - first;
                while taken.load(Relaxed) < len
                    && let index = taken.fetch_add(1, Relaxed)
                    && index < len
                {
                    (self.task)(first + index, worker);
                }
            }
        };
        self.panic.catch(|| self.mode.run(work));
        IS_IN_TASK.set(was_in_task);
    }
}

// SAFETY: the counters hand out each task once, and each worker index is admitted once. The host
// only borrows the work, so its threads are done with it when `run_on_all` returns or unwinds.
unsafe impl<F: Fn(&Work<'_>) + Sync> Executor for Hosted<F> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn concurrency(&self) -> usize {
        if IS_IN_TASK.get() { 1 } else { self.threads }
    }

    fn run(&self, tasks: usize, task: &Task<'_>) {
        self.run_keyed(0, tasks, task);
    }

    fn run_keyed(&self, key: usize, tasks: usize, task: &Task<'_>) {
        run(self.threads, &self.run_on_all, key, tasks, task);
    }
}

fn run(threads: usize, run_on_all: &dyn Fn(&Work<'_>), key: usize, tasks: usize, task: &Task<'_>) {
    if tasks <= 1 || threads == 1 || IS_IN_TASK.get() {
        return Serial.run(tasks, task);
    }
    let shares = [const { CachePadded::new(Share::new()) }; MAX_SHARES];
    let (shares, mode) = (&shares[..threads.min(MAX_SHARES)], FloatMode::current());
    let work = Work { task, tasks, key, threads, shares, mode, panic: FirstPanic::default() };
    run_on_all(&work);
    // Any thread that came has finished the job.
    if shares.iter().all(|share| share.arrived.load(Relaxed) == 0) {
        work.take_tasks(0);
    }
    work.panic.take().unwrap_or_else(|payload| resume_unwind(payload));
}

impl<F> fmt::Debug for Hosted<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosted").field("threads", &self.threads).finish_non_exhaustive()
    }
}

impl fmt::Debug for Work<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("tasks", &self.tasks).finish_non_exhaustive()
    }
}
