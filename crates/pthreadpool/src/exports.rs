//! The exported functions. Their contracts are those of `pthreadpool.h`.
//!
//! None may be missing: a program that has its own copy of one would pass our pool to that.

use crate::grid::{Grid, Tiling};
use crate::lender::{Context, HostExecutor, Lender};
use crate::threadpool::{Threadpool, parallelize};

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_create(threads: usize) -> Option<Box<Threadpool>> {
    Threadpool::new(threads, None).map(Box::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthreadpool_create_v2(
    executor: Option<&HostExecutor>,
    context: Context,
    most_threads: usize,
) -> Option<Box<Threadpool>> {
    // SAFETY: the program keeps its executor alive while it runs loops on the pool.
    Threadpool::new(most_threads, unsafe { Lender::new(executor, context) }).map(Box::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthreadpool_update_executor(
    threadpool: Option<&Threadpool>,
    executor: Option<&HostExecutor>,
    context: Context,
) -> bool {
    // SAFETY: the program keeps its executor alive while it runs loops on the pool.
    let lender = unsafe { Lender::new(executor, context) };
    threadpool.is_some_and(|threadpool| threadpool.set_lender(lender))
}

/// There are none to release: each goes back to its executor at the end of every loop.
#[unsafe(no_mangle)]
extern "C" fn pthreadpool_release_executor_threads(_threadpool: Option<&Threadpool>) {}

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_get_threads_count(threadpool: Option<&Threadpool>) -> usize {
    threadpool.map_or(1, Threadpool::threads)
}

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_set_threads_count(
    threadpool: Option<&Threadpool>,
    threads: usize,
) -> usize {
    threadpool.map_or(1, |threadpool| threadpool.set_threads(threads))
}

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_destroy(threadpool: Option<Box<Threadpool>>) {
    drop(threadpool);
}

/// Each line gives a function's name, its axes, the tile's sizes along the last of them, and which
/// optional arguments it has. A task gets the context, the core type, the thread, its first index
/// along every axis, and its size along the tiled ones.
macro_rules! loops {
    ($(
        $name:ident: $tiling:ident [$($axis:ident)+] [$($tile:ident)*]
        $(uarch($uarch:ident))? $(thread($thread:ident))? $(flags($flags:ident))?;
    )+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            threadpool: Option<&Threadpool>,
            // A program with nothing to do may have no function either.
            task: Option<unsafe extern "C-unwind" fn(
                Context, $($uarch: u32,)? $($thread: usize,)? $($axis: usize,)+ $($tile: usize,)*
            )>,
            context: Context,
            $($uarch: u32, _max_uarch: u32,)?
            $($axis: usize,)+
            $($tile: usize,)*
            $($flags: u32,)?
        ) {
            let Some(task) = task else { return };
            let grid = Grid::new([$($axis),+], &[$($tile),*]);
            parallelize(threadpool, task as usize, grid, Tiling::$tiling, 0 $(| $flags)?, move |_thread, tile| {
                let ([$($axis),+], [.., $($tile),*]) = (tile.start, tile.size);
                $(let $thread = _thread;)?
                // SAFETY: the program passed this function to be called so, on any thread.
                unsafe { task(context, $($uarch,)? $($thread,)? $($axis,)+ $($tile,)*) }
            });
        }
    )+};
}

// The version of May 2021.
loops! {
    pthreadpool_parallelize_1d: Fixed [i] [] flags(flags);
    pthreadpool_parallelize_1d_with_uarch: Fixed [i] [] uarch(uarch) flags(flags);
    pthreadpool_parallelize_1d_tile_1d: Fixed [i] [tile_i] flags(flags);
    pthreadpool_parallelize_2d: Fixed [i j] [] flags(flags);
    pthreadpool_parallelize_2d_tile_1d: Fixed [i j] [tile_j] flags(flags);
    pthreadpool_parallelize_2d_tile_2d: Fixed [i j] [tile_i tile_j] flags(flags);
    pthreadpool_parallelize_2d_tile_2d_with_uarch: Fixed [i j] [tile_i tile_j] uarch(uarch) flags(flags);
    pthreadpool_parallelize_3d: Fixed [i j k] [] flags(flags);
    pthreadpool_parallelize_3d_tile_1d: Fixed [i j k] [tile_k] flags(flags);
    pthreadpool_parallelize_3d_tile_2d: Fixed [i j k] [tile_j tile_k] flags(flags);
    pthreadpool_parallelize_3d_tile_2d_with_uarch: Fixed [i j k] [tile_j tile_k] uarch(uarch) flags(flags);
    pthreadpool_parallelize_4d: Fixed [i j k l] [] flags(flags);
    pthreadpool_parallelize_4d_tile_1d: Fixed [i j k l] [tile_l] flags(flags);
    pthreadpool_parallelize_4d_tile_2d: Fixed [i j k l] [tile_k tile_l] flags(flags);
    pthreadpool_parallelize_4d_tile_2d_with_uarch: Fixed [i j k l] [tile_k tile_l] uarch(uarch) flags(flags);
    pthreadpool_parallelize_5d: Fixed [i j k l m] [] flags(flags);
    pthreadpool_parallelize_5d_tile_1d: Fixed [i j k l m] [tile_m] flags(flags);
    pthreadpool_parallelize_5d_tile_2d: Fixed [i j k l m] [tile_l tile_m] flags(flags);
    pthreadpool_parallelize_6d: Fixed [i j k l m n] [] flags(flags);
    pthreadpool_parallelize_6d_tile_1d: Fixed [i j k l m n] [tile_n] flags(flags);
    pthreadpool_parallelize_6d_tile_2d: Fixed [i j k l m n] [tile_m tile_n] flags(flags);
    pthreadpool_compute_1d: Fixed [i] [];
    pthreadpool_compute_1d_tiled: Fixed [i] [tile_i];
    pthreadpool_compute_2d: Fixed [i j] [];
    pthreadpool_compute_2d_tiled: Fixed [i j] [tile_i tile_j];
    pthreadpool_compute_3d_tiled: Fixed [i j k] [tile_i tile_j tile_k];
    pthreadpool_compute_4d_tiled: Fixed [i j k l] [tile_i tile_j tile_k tile_l];
}

// Later versions.
loops! {
    pthreadpool_parallelize_1d_with_thread: Fixed [i] [] thread(thread) flags(flags);
    pthreadpool_parallelize_2d_with_thread: Fixed [i j] [] thread(thread) flags(flags);
    pthreadpool_parallelize_2d_tile_1d_with_uarch: Fixed [i j] [tile_j] uarch(uarch) flags(flags);
    pthreadpool_parallelize_2d_tile_1d_with_uarch_with_thread: Fixed [i j] [tile_j] uarch(uarch) thread(thread) flags(flags);
    pthreadpool_parallelize_3d_tile_1d_with_thread: Fixed [i j k] [tile_k] thread(thread) flags(flags);
    pthreadpool_parallelize_3d_tile_1d_with_uarch: Fixed [i j k] [tile_k] uarch(uarch) flags(flags);
    pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread: Fixed [i j k] [tile_k] uarch(uarch) thread(thread) flags(flags);
    pthreadpool_parallelize_1d_tile_1d_dynamic: Dynamic [i] [tile_i] flags(flags);
    pthreadpool_parallelize_1d_tile_1d_dynamic_with_thread: Dynamic [i] [tile_i] thread(thread) flags(flags);
    pthreadpool_parallelize_1d_tile_1d_dynamic_with_uarch_with_thread: Dynamic [i] [tile_i] uarch(uarch) thread(thread) flags(flags);
    pthreadpool_parallelize_2d_tile_1d_dynamic: Dynamic [i j] [tile_j] flags(flags);
    pthreadpool_parallelize_2d_tile_1d_dynamic_with_thread: Dynamic [i j] [tile_j] thread(thread) flags(flags);
    pthreadpool_parallelize_2d_tile_1d_dynamic_with_uarch_with_thread: Dynamic [i j] [tile_j] uarch(uarch) thread(thread) flags(flags);
    pthreadpool_parallelize_2d_tile_2d_dynamic: Dynamic [i j] [tile_i tile_j] flags(flags);
    pthreadpool_parallelize_2d_tile_2d_dynamic_with_uarch: Dynamic [i j] [tile_i tile_j] uarch(uarch) flags(flags);
    pthreadpool_parallelize_2d_tile_2d_dynamic_with_thread: Dynamic [i j] [tile_i tile_j] thread(thread) flags(flags);
    pthreadpool_parallelize_3d_tile_1d_dynamic: Dynamic [i j k] [tile_k] flags(flags);
    pthreadpool_parallelize_3d_tile_1d_dynamic_with_thread: Dynamic [i j k] [tile_k] thread(thread) flags(flags);
    pthreadpool_parallelize_3d_tile_1d_dynamic_with_uarch_with_thread: Dynamic [i j k] [tile_k] uarch(uarch) thread(thread) flags(flags);
    pthreadpool_parallelize_3d_tile_2d_dynamic: Dynamic [i j k] [tile_j tile_k] flags(flags);
    pthreadpool_parallelize_3d_tile_2d_dynamic_with_uarch: Dynamic [i j k] [tile_j tile_k] uarch(uarch) flags(flags);
    pthreadpool_parallelize_3d_tile_2d_dynamic_with_thread: Dynamic [i j k] [tile_j tile_k] thread(thread) flags(flags);
    pthreadpool_parallelize_4d_tile_2d_dynamic: Dynamic [i j k l] [tile_k tile_l] flags(flags);
    pthreadpool_parallelize_4d_tile_2d_dynamic_with_uarch: Dynamic [i j k l] [tile_k tile_l] uarch(uarch) flags(flags);
}
