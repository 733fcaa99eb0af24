//! pthreadpool's C interface on Spinpark's pool. `docs/pthreadpool.md` says how to use it.

mod batches;
mod exports;
mod grid;
mod lender;
mod nesting;
mod per_process;
mod threadpool;
