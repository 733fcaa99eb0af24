//! Candle's own threads as an executor.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::utils::barrier_pool;
use spinpark_pool::{Executor, Serial};

thread_local! {
    /// Candle's pool would deadlock if its caller called it again.
    static IN_JOB: Cell<bool> = const { Cell::new(false) };
}

/// Runs tasks on the threads of candle's elementwise operations. There are `CANDLE_NUM_THREADS` of
/// them, or else `RAYON_NUM_THREADS`, or else as many as candle counts cores.
///
/// Those threads spin after each operation without yielding, and so keep a
/// [`Pool`](spinpark_pool::Pool)'s workers off the CPUs. Sharing them avoids that.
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

// SAFETY: the counter hands out each task once. Candle calls its closure once for each worker
// index below its thread count, and waits for all.
unsafe impl Executor for CandleThreads {
    fn threads(&self) -> usize {
        barrier_pool().n_workers() + 1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        if tasks < 2 || IN_JOB.get() {
            return Serial.run(tasks, task);
        }
        let (next, panic) = (AtomicUsize::new(0), Mutex::new(None));
        barrier_pool().execute(|worker| {
            IN_JOB.set(true);
            // A panic that passed through candle would poison its pool.
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                while let index = next.fetch_add(1, Ordering::Relaxed)
                    && index < tasks
                {
                    task(index, worker);
                }
            }));
            IN_JOB.set(false);
            outcome.unwrap_or_else(|payload| {
                *panic.lock().expect("nothing panics under it") = Some(payload)
            });
        });
        if let Ok(Some(payload)) = panic.into_inner() {
            resume_unwind(payload);
        }
    }
}
