//! The pool as callers see it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::dispatch::Dispatcher;
use crate::fork::Process;
use crate::launch::Launcher;
use crate::protocol::{Crew, Idling, Task};
use crate::sync::thread;
use crate::{Builder, Executor};

/// A worker that has not started by then is taken to be waiting for the thread that broadcasts.
const PATIENCE_OF_BROADCAST: Duration = Duration::from_secs(5);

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
    dispatcher: Arc<Dispatcher>,
    workers: Vec<thread::JoinHandle<()>>,
    /// How many workers have yet to start. Only a library's constructor holds them back for long.
    unstarted: Arc<AtomicUsize>,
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
            unstarted: Arc::new((crew.threads() - 1).into()),
            dispatcher: Arc::new(Dispatcher::new(crew, Process::current()?)),
            workers: Vec::new(),
        };
        for worker in 1..pool.threads() {
            let (dispatcher, unstarted) =
                (Arc::clone(&pool.dispatcher), Arc::clone(&pool.unstarted));
            pool.workers.extend(launcher.launch(worker, move || {
                unstarted.fetch_sub(1, Relaxed);
                dispatcher.crew.serve(worker, 0, Idling::Park);
            })?);
        }
        Ok(pool)
    }

    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.dispatcher.home.is_current()
    }

    /// The number of threads, the caller included. Worker indices are below it.
    pub fn threads(&self) -> usize {
        self.dispatcher.crew.threads()
    }

    /// Calls `task(index, worker)` once for each index in `0..tasks`, and returns when all are
    /// done. No two tasks of a job run at once as the same worker. The caller is worker 0, or keeps
    /// its index if it is inside one of this pool's tasks.
    ///
    /// Tasks must not wait for one another: any of them may run on the caller, one after another.
    /// Idle workers help with a `run` inside a task. Every task starts in the caller's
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
    #[inline]
    pub fn run(&self, tasks: usize, task: impl Fn(usize, usize) + Sync) {
        self.dispatcher.dispatch(0, tasks, (&task, &task));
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
    /// one another. It may have to wait for a few of other callers' jobs.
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
    /// Inside a task, in the library's constructor that made the pool, and as [`run`](Self::run) does.
    #[track_caller]
    pub fn broadcast(&self, task: impl Fn(usize) + Sync) {
        if self.workers.len() + 1 < self.threads() && !self.is_inherited() {
            self.await_workers();
        }
        self.dispatcher.broadcast(&task);
    }

    #[cold]
    #[track_caller]
    fn await_workers(&self) {
        let start = Instant::now();
        while self.unstarted.load(Relaxed) > 0 {
            assert!(
                start.elapsed() < PATIENCE_OF_BROADCAST,
                "Pool::broadcast cannot reach workers that have not started, as in a library's constructor"
            );
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Has the workers spinning for the job that follows, and returns without waiting for them. Call
    /// it when a request arrives, and they wake while you parse it.
    ///
    /// ```
    /// let pool = spinpark_pool::Pool::new(2);
    /// pool.wake();
    /// let tokens = "a request".split(' ').count();
    /// pool.run(tokens, |_task, _worker| ());
    /// ```
    pub fn wake(&self) {
        if !self.is_inherited() {
            self.dispatcher.crew.rouse();
        }
    }

    /// Makes the workers park now instead of spinning on, to free the CPUs for a host's own
    /// threads. The next job that needs them wakes them. It does not wait, and takes no worker
    /// from a running job.
    ///
    /// ```
    /// let pool = spinpark_pool::Pool::new(2);
    /// pool.run(4, |_task, _worker| ());
    /// pool.park(); // before a long phase on other threads
    /// ```
    pub fn park(&self) {
        self.dispatcher.crew.pulse.set_resting(true);
    }
}

// SAFETY: the dispatcher keeps the promises.
unsafe impl Executor for Pool {
    fn threads(&self) -> usize {
        self.threads()
    }

    fn concurrency(&self) -> usize {
        self.dispatcher.concurrency()
    }

    fn run(&self, tasks: usize, task: &Task<'_>) {
        self.dispatcher.run_keyed(0, tasks, task);
    }

    fn run_keyed(&self, key: usize, tasks: usize, task: &Task<'_>) {
        self.dispatcher.run_keyed(key, tasks, task);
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
        if self.is_inherited() {
            // These threads do not exist in a forked child, not even to be detached.
            return std::mem::forget(workers);
        }
        self.dispatcher.crew.dismiss();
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
            .field("concurrency", &self.dispatcher.crew.active())
            .finish_non_exhaustive()
    }
}
