//! Candle's own threads as an executor.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::available_parallelism;

use candle_core::utils::barrier_pool;
use spinpark_pool::{Executor, Hosted, Pool};

/// Runs tasks on the threads of candle's elementwise operations. There are `CANDLE_NUM_THREADS` of
/// them, or else `RAYON_NUM_THREADS`, or else as many as candle counts cores.
///
/// Those threads spin after each operation without yielding, and so keep a
/// [`Pool`](spinpark_pool::Pool)'s workers off the CPUs. Sharing them avoids that. If they
/// outnumber the CPUs that the process may use, each of their jobs takes milliseconds, so tasks then
/// run on the [global pool](Pool::global).
///
/// Do not call a layer from inside a job of candle's `barrier_pool`: it would wait for itself.
///
/// ```
/// let weights = spinpark_gemm::Weights::dense(&spinpark_pool::Serial, &[1.0; 6], 3, 2)?;
/// let threads = std::sync::Arc::new(spinpark_candle::CandleThreads::default());
/// let layer = spinpark_candle::Linear::new(threads, weights);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CandleThreads;

/// Kept from the first call, since finding it out reads files.
fn cpus() -> usize {
    static CPUS: AtomicUsize = AtomicUsize::new(0);
    if CPUS.load(Relaxed) == 0 {
        CPUS.store(available_parallelism().map_or(usize::MAX, usize::from), Relaxed);
    }
    CPUS.load(Relaxed)
}

impl CandleThreads {
    fn executor(self) -> impl Executor {
        let threads = self.threads().min(cpus());
        Hosted::new(threads, move |work| {
            if threads == self.threads() {
                barrier_pool().execute(|thread| work.run(thread));
            } else {
                Pool::global().run_keyed(work.key(), work.threads(), &|thread, _| work.run(thread));
            }
        })
    }
}

// SAFETY: every job goes to a sound executor with no more threads than this one.
unsafe impl Executor for CandleThreads {
    fn threads(&self) -> usize {
        (barrier_pool().n_workers() + 1).min(Pool::MAX_THREADS)
    }

    fn concurrency(&self) -> usize {
        self.executor().concurrency()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.run_keyed(0, tasks, task);
    }

    fn run_keyed(&self, key: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.executor().run_keyed(key, tasks, task);
    }
}
