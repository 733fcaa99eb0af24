//! For a host whose threads all call the same function, each with its number.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use crate::builder::DEFAULT_SPIN_TIME;
use crate::dispatch::Dispatcher;
use crate::fork::Process;
use crate::protocol::{Crew, Idling, Neighbours};
use crate::{Executor, FloatMode};

/// A pool on threads that a host lends for the length of a call, as ggml lends its own to an
/// operator. Thread 0 does the call's work, and the others run the tasks of its jobs.
///
/// ```
/// use spinpark_pool::{Lent, run_chunks};
///
/// let lent = &Lent::new(3)?;
/// let operator = move |thread| {
///     lent.call(thread, |executor| {
///         let mut data = [0; 5];
///         run_chunks(executor, &mut data, 2, |task, chunk| chunk.fill(task));
///         data
///     })
/// };
/// std::thread::scope(|scope| {
///     (1..3).for_each(|thread| _ = scope.spawn(move || operator(thread)));
///     assert_eq!(operator(0), Some([0, 0, 1, 1, 2]));
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Lent {
    dispatcher: Dispatcher,
    /// How many calls each thread has made. Its lock keeps two threads from sharing a number.
    calls: Box<[CachePadded<Mutex<u64>>]>,
}

impl Lent {
    /// For a host that numbers its threads from 0 to below `threads`. Keep it from call to call.
    ///
    /// # Errors
    /// If the C library has no memory for a fork handler.
    ///
    /// # Panics
    /// If `threads` is 0, or more than [`Pool::MAX_THREADS`](crate::Pool::MAX_THREADS).
    #[track_caller]
    pub fn new(threads: usize) -> io::Result<Self> {
        super::check_threads(threads);
        let spin_time = if cfg!(loom) { Duration::ZERO } else { DEFAULT_SPIN_TIME };
        let crew = Crew::new(threads, Neighbours::new((0..threads).map(|_| 0)), spin_time);
        let calls = (0..threads).map(|_| CachePadded::default()).collect();
        Ok(Self { dispatcher: Dispatcher::new(crew, Process::current()?), calls })
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.calls.len()
    }

    /// Each of the host's threads calls this once for each of the host's calls. Thread 0 runs `work`
    /// and gets its result, without waiting for a thread that is late. The others run tasks until
    /// that `work` has returned or panicked, and get `None`. They spin and yield, and never sleep.
    ///
    /// # Panics
    /// If `thread` is not below [`threads`](Self::threads), or `work` panics.
    #[track_caller]
    pub fn call<R>(&self, thread: usize, work: impl FnOnce(&dyn Executor) -> R) -> Option<R> {
        struct Dismiss<'a>(&'a Crew);
        impl Drop for Dismiss<'_> {
            fn drop(&mut self) {
                self.0.dismiss();
            }
        }

        let (threads, crew) = (self.threads(), &self.dispatcher.crew);
        assert!(thread < threads, "thread is {thread}, expected one below {threads}");
        let mut calls = self.calls[thread].lock().unwrap_or_else(PoisonError::into_inner);
        if thread == 0 {
            let _dismiss = Dismiss(crew);
            return Some(work(&self.dispatcher));
        }
        let own_mode = FloatMode::current();
        crew.serve(thread, *calls, Idling::Yield);
        own_mode.adopt();
        *calls += 1;
        None
    }
}

impl fmt::Debug for Lent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lent").field("threads", &self.threads()).finish_non_exhaustive()
    }
}
