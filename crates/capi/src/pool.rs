//! The pool and its scratch.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Mutex, TryLockError};
use std::time::Duration;

use ::spinpark_pool::{Executor, Pool, Scratch};

use crate::arguments::{destroy, give, handle, new_handle};
use crate::host::{Host, spinpark_host};
use crate::options::{first_ended_with, sized};
use crate::status::{Failure, guard, spinpark_status};
use crate::task::{Context, spinpark_scratch_task, spinpark_task};

/// The most scratch that a worker can have, in bytes.
pub const SPINPARK_MAX_SCRATCH: usize = 1 << 30;

/// Worker threads that spin for a short time after a job, and then park; or the host's threads.
pub struct spinpark_pool(Threads);

#[allow(clippy::large_enum_variant, reason = "it lives in a handle, and a box could abort")]
enum Threads {
    Own(Pool),
    Host(Host),
}

/// Every product needs a pool, and a host destroys its pools before it unloads the library. So the
/// last pool takes the products' workspace with it, and no system needs a hook for unloading.
static LIVE_POOLS: AtomicUsize = AtomicUsize::new(0);

impl spinpark_pool {
    fn new(threads: Threads) -> Self {
        LIVE_POOLS.fetch_add(1, Relaxed);
        Self(threads)
    }

    #[inline]
    pub(crate) fn executor(&self) -> &dyn Executor {
        match &self.0 {
            Threads::Own(pool) => pool,
            Threads::Host(host) => host,
        }
    }
}

impl Drop for spinpark_pool {
    fn drop(&mut self) {
        if LIVE_POOLS.fetch_sub(1, AcqRel) == 1 {
            ::spinpark_gemm::release_workspace();
        }
    }
}

/// A buffer for each worker. It serves one job at a time.
pub struct spinpark_scratch(Mutex<Scratch<u8>>);

#[repr(C)]
pub struct spinpark_pool_options {
    pub size: usize,
    /// The caller is one of them. 0 is one for each core that may be used.
    pub threads: usize,
    /// If not 0, workers are pinned to the CPUs of the caller's affinity mask.
    pub pin: u32,
    /// How long an idle worker polls before it parks. 0 is the default, and 1 parks almost at once.
    pub spin_nanoseconds: u64,
    /// Each worker's stack, in bytes. 0 is 8 MiB, or a default pthread's if that is more.
    pub stack_size: usize,
}
first_ended_with!(spinpark_pool_options, spin_nanoseconds: u64);

/// Starts a pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_create(
    options: *const spinpark_pool_options,
    out: *mut *mut spinpark_pool,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let spinpark_pool_options { threads, spin_nanoseconds, pin, stack_size, .. } =
            sized("options", options)?;
        let mut builder = Pool::builder().threads(threads).pin(pin != 0);
        if spin_nanoseconds > 0 {
            builder = builder.spin_time(Duration::from_nanos(spin_nanoseconds));
        }
        if stack_size > 0 {
            builder = builder.stack_size(stack_size);
        }
        give(out, || new_handle(spinpark_pool::new(Threads::Own(builder.build()?))))
    })
}

/// Makes a pool that starts no thread, and gives its jobs to the host. It works wherever a pool does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_create_on_host(
    host: *const spinpark_host,
    out: *mut *mut spinpark_pool,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and its callback does as the header says.
    guard(|| unsafe {
        let host = Host::new(sized("host", host)?)?;
        give(out, || new_handle(spinpark_pool::new(Threads::Host(host))))
    })
}

/// Stops the workers, and frees the pool. The last pool also frees the buffers kept between products.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_destroy(pool: *mut spinpark_pool) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { destroy("pool", pool) })
}

/// Gives the number of threads, the caller included. Worker indices are below it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_threads(
    pool: *const spinpark_pool,
    out: *mut usize,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { give(out, || Ok(handle("pool", pool)?.executor().threads())) })
}

/// Makes the workers park now, to free the CPUs. The next job wakes them. It leaves a host's alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_park(pool: *const spinpark_pool) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe {
        if let Threads::Own(pool) = &handle("pool", pool)?.0 {
            pool.park();
        }
        Ok(())
    })
}

/// Has the workers spinning for the job that follows, and returns at once. It leaves a host's alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_wake(pool: *const spinpark_pool) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe {
        if let Threads::Own(pool) = &handle("pool", pool)?.0 {
            pool.wake();
        }
        Ok(())
    })
}

/// Calls `task` once for each index below `tasks`, and returns when all are done. No two run at
/// once as the same worker. Tasks must not wait for one another. Idle workers help a run inside one.
/// Each starts in the caller's floating-point mode. `context` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pool_run(
    pool: *const spinpark_pool,
    tasks: usize,
    task: spinpark_task,
    context: *mut c_void,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let (task, context) = (task.ok_or_else(|| Failure::null("task"))?, Context(context));
        handle("pool", pool)?.executor().run_keyed(task as usize, tasks, &move |index, worker| {
            task(context.pointer(), index, worker)
        });
        Ok(())
    })
}

/// Makes a scratch, which allocates on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_scratch_create(
    out: *mut *mut spinpark_scratch,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { give(out, || new_handle(spinpark_scratch(Mutex::default()))) })
}

/// Frees a scratch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_scratch_destroy(
    scratch: *mut spinpark_scratch,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { destroy("scratch", scratch) })
}

/// As spinpark_pool_run, but each task has a buffer of `bytes` to itself, aligned to 64. It holds
/// zeros when it is new or has grown, and otherwise what earlier tasks left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_scratch_run(
    scratch: *const spinpark_scratch,
    pool: *const spinpark_pool,
    tasks: usize,
    bytes: usize,
    task: spinpark_scratch_task,
    context: *mut c_void,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let (task, context) = (task.ok_or_else(|| Failure::null("task"))?, Context(context));
        if bytes > SPINPARK_MAX_SCRATCH {
            return Err(Failure::invalid(
                "bytes",
                bytes,
                format_args!("at most {SPINPARK_MAX_SCRATCH}"),
            ));
        }
        let mut scratch = match handle("scratch", scratch)?.0.try_lock() {
            Ok(scratch) => scratch,
            Err(TryLockError::Poisoned(scratch)) => scratch.into_inner(),
            Err(TryLockError::WouldBlock) => {
                return Err(Failure::invalid("scratch", "in use", "one for each running job"));
            }
        };
        let pool = handle("pool", pool)?.executor();
        scratch.try_reserve_for(pool, bytes)?;
        scratch.run_keyed(pool, task as usize, tasks, bytes, move |index, buffer| {
            task(context.pointer(), index, buffer.as_mut_ptr().cast())
        });
        Ok(())
    })
}
