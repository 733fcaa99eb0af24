//! Times a tiny job through the shared library, beside the same job from Rust.

use std::error::Error;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use spinpark_pool::Pool;
use spinpark_timing::Timer;

type Task = extern "C" fn(&AtomicUsize, usize, usize);
type Create = unsafe extern "C" fn(&[u64; 4], &mut *mut c_void) -> u32;
type Run = unsafe extern "C" fn(*mut c_void, usize, Task, &AtomicUsize) -> u32;

const ROUNDS: usize = 41;

extern "C" fn count(counter: &AtomicUsize, _task: usize, _worker: usize) {
    counter.fetch_add(1, Ordering::Relaxed);
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: c_dispatch PATH/libspinpark.so")?;
    let (pool, counter, mut c_pool) = (Pool::default(), AtomicUsize::new(0), std::ptr::null_mut());
    // SAFETY: the types are the header's. The library is never unloaded, since its pool lives on.
    let run: Run = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path)?));
        assert_eq!(library.get::<Create>("spinpark_pool_create")?(&[32, 0, 0, 0], &mut c_pool), 0);
        *library.get("spinpark_pool_run")?
    };
    let nanoseconds = |job: &dyn Fn()| {
        std::thread::sleep(Duration::from_millis(2));
        1e9 * Timer::new().bursts(1).burst_time(Duration::from_millis(10)).time(job).best()
    };
    let round = |_| {
        let rust =
            nanoseconds(&|| pool.run(black_box(4), |task, worker| count(&counter, task, worker)));
        // SAFETY: the pool is live.
        (rust, nanoseconds(&|| assert_eq!(unsafe { run(c_pool, 4, count, &counter) }, 0)))
    };
    let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    rounds.sort_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
    let (rust, c) = rounds[ROUNDS / 2];
    println!(
        "4 tiny tasks, the median pair: {rust:.1} ns from Rust, {c:.1} ns through C ({:+.1})",
        c - rust
    );
    Ok(())
}
