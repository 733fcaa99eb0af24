//! The pool as callers see it: who gets the workers, and what runs inline.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::{Arc, PoisonError};
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use crate::fork::Process;
use crate::launch::Launcher;
use crate::nesting::{InTask, current_worker};
use crate::offer::Offer;
use crate::panics::Payload;
use crate::protocol::{Crew, Task};
use crate::sync::{Mutex, thread};
use crate::{Builder, Executor};

/// Worker threads that spin for a short time after a job, and then park.
///
/// Any number of threads may share a pool. In a forked child, an inherited pool runs jobs on the
/// caller alone.
///
/// ```
/// let pool = spinpark_pool::Pool::new(4);
/// std::thread::scope(|scope| {
///     for _caller in 0..2 {
///         scope.spawn(|| pool.run(8, |task, worker| assert!(task < 8 && worker < 4)));
///     }
/// });
/// ```
pub struct Pool {
    crew: Arc<Crew>,
    /// Held by the caller that has the workers' slots. It is `std`'s, because waiting for one of
    /// `parking_lot`'s uses a global table that a fork can leave locked. Nothing unwinds while it
    /// is held, so it is never poisoned: a task's panic resumes only after it is released.
    lead: CachePadded<Mutex<()>>,
    workers: Vec<thread::JoinHandle<()>>,
    home: Process,
}

impl Pool {
    /// A larger pool is refused as a mistake.
    pub const MAX_THREADS: usize = 1024;

    /// A pool of `threads` threads, of which the caller is one. 0 picks the
    /// [default](Builder::threads).
    ///
    /// # Panics
    /// Where [`Builder::build`] returns an error.
    #[track_caller]
    pub fn new(threads: usize) -> Self {
        match Self::builder().threads(threads).build() {
            Ok(pool) => pool,
            Err(error) => panic!("{error}"),
        }
    }

    /// The default settings, to be changed.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn start(crew: Crew, launcher: &mut Launcher<'_>) -> io::Result<Self> {
        let mut pool = Self {
            crew: Arc::new(crew),
            lead: CachePadded::default(),
            workers: Vec::new(),
            home: Process::current()?,
        };
        for worker in 1..pool.threads() {
            let crew = Arc::clone(&pool.crew);
            pool.workers.extend(launcher.launch(worker, move || {
                let _in_task = InTask::enter(worker);
                crew.serve(worker);
            })?);
        }
        Ok(pool)
    }

    /// The number of threads, the caller included. Worker indices are below it.
    pub fn threads(&self) -> usize {
        self.crew.threads()
    }

    /// Calls `task(index, worker)` once for each index in `0..tasks`, and returns when all are
    /// done. The caller is worker 0, and no two tasks of a job run at once as the same worker.
    ///
    /// Tasks must not wait for one another: any of them may run on the caller, one after another.
    /// A `run` inside a task executes inline. Every task starts in the caller's
    /// [`FloatMode`](crate::FloatMode).
    ///
    /// ```
    /// use std::sync::atomic::{AtomicUsize, Ordering};
    ///
    /// let sum = AtomicUsize::new(0);
    /// spinpark_pool::Pool::new(2).run(4, |task, _worker| {
    ///     sum.fetch_add(task, Ordering::Relaxed);
    /// });
    /// assert_eq!(sum.into_inner(), 6);
    /// ```
    ///
    /// # Panics
    /// With a task's panic, once running tasks have ended. Other tasks may have been skipped. The
    /// pool goes on working.
    pub fn run(&self, tasks: usize, task: impl Fn(usize, usize) + Sync) {
        Executor::run(self, tasks, &task);
    }

    /// Cuts `data` into chunks of `chunk_len`, the last perhaps shorter, and calls
    /// `task(index, chunk)` for each. [`run_chunks`](crate::run_chunks) takes any executor.
    ///
    /// ```
    /// let mut data = [0; 5];
    /// spinpark_pool::Pool::new(2).run_chunks(&mut data, 2, |task, chunk| chunk.fill(task));
    /// assert_eq!(data, [0, 0, 1, 1, 2]);
    /// ```
    ///
    /// # Panics
    /// If `chunk_len` is 0, and as [`run`](Self::run) does.
    #[track_caller]
    pub fn run_chunks<T: Send>(
        &self,
        data: &mut [T],
        chunk_len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        crate::run_chunks(self, data, chunk_len, task);
    }

    /// Calls `task(worker)` once on every thread and waits for all, so these calls may wait for
    /// one another. It may have to wait for other callers' jobs.
    ///
    /// A pool inherited through `fork` has no workers, and makes the calls one after another.
    ///
    /// ```
    /// let pool = spinpark_pool::Pool::new(3);
    /// let barrier = std::sync::Barrier::new(3);
    /// pool.broadcast(|_worker| drop(barrier.wait()));
    /// ```
    ///
    /// # Panics
    /// Inside a task, and as [`run`](Self::run) does.
    #[track_caller]
    pub fn broadcast(&self, task: impl Fn(usize) + Sync) {
        assert!(
            current_worker().is_none(),
            "Pool::broadcast was called inside a task, where it would wait for itself"
        );
        let _in_task = InTask::enter(0);
        if !self.home.is_current() {
            return (0..self.threads()).for_each(task);
        }
        let lead = self.lead.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `lead` is held.
        let outcome = unsafe { self.crew.broadcast(&|_, worker| task(worker)) };
        drop(lead);
        outcome.unwrap_or_else(|payload| resume_unwind(payload));
    }

    /// Makes the workers park now instead of spinning on, to free the CPUs for a host's own
    /// threads. The next job wakes them. It does not wait, and does nothing during a job.
    ///
    /// ```
    /// let pool = spinpark_pool::Pool::new(2);
    /// pool.run(4, |_task, _worker| ());
    /// pool.park(); // before a long phase on other threads
    /// ```
    pub fn park(&self) {
        if self.home.is_current()
            && !self.crew.has_guests()
            && let Ok(_lead) = self.lead.try_lock()
        {
            // SAFETY: `lead` is held.
            unsafe { self.crew.park() };
        }
    }

    /// Runs `tasks` with the workers, unless too many other callers have them.
    #[inline]
    fn share(&self, tasks: Range<usize>, task: &Task<'_>) -> Option<Result<(), Payload>> {
        // The lead's slots are meant for particular workers, which a guest may be keeping busy.
        if !self.crew.has_guests()
            && let Ok(_lead) = self.lead.try_lock()
        {
            // SAFETY: `lead` is held.
            return Some(unsafe { self.crew.run(tasks, task) });
        }
        self.crew.run_as_guest(tasks, task)
    }

    fn has_helpers(&self) -> bool {
        self.crew.active() > 1 && self.home.is_current()
    }
}

// SAFETY: a task runs either inline or under a claim, which hands it out once, and the crew
// waits for every claim, panics included. Each thread of a job has its own index.
unsafe impl Executor for Pool {
    fn threads(&self) -> usize {
        self.threads()
    }

    fn concurrency(&self) -> usize {
        if self.has_helpers() && current_worker().is_none() { self.crew.active() } else { 1 }
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        if let Some(outer) = current_worker() {
            // The outer task may belong to a larger pool.
            let worker = if outer < self.threads() { outer } else { 0 };
            return (0..tasks).for_each(|index| task(index, worker));
        }
        let _in_task = InTask::enter(0);
        let has_helpers = self.has_helpers();
        let mut next = 0;
        while next < tasks {
            let round = next..next + (tasks - next).min(Offer::MAX_TASKS);
            if has_helpers
                && round.len() > 1
                && let Some(outcome) = self.share(round.clone(), task)
            {
                next = round.end;
                outcome.unwrap_or_else(|payload| resume_unwind(payload));
            } else {
                task(next, 0);
                next += 1;
            }
        }
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let workers = std::mem::take(&mut self.workers);
        if !self.home.is_current() {
            // These threads do not exist in a forked child, not even to be detached.
            return std::mem::forget(workers);
        }
        // SAFETY: `&mut self` shuts out every other caller.
        unsafe { self.crew.stop() };
        for worker in workers {
            worker.join().expect("workers catch their tasks' panics");
        }
    }
}

// A panic leaves the pool as it was before the job.
impl std::panic::UnwindSafe for Pool {}
impl std::panic::RefUnwindSafe for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("threads", &self.threads())
            .field("concurrency", &self.crew.active())
            .finish_non_exhaustive()
    }
}
