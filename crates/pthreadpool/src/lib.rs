//! pthreadpool's C interface on Spinpark's pool. `docs/pthreadpool.md` says how to use it.

mod exports;
mod grid;
mod threadpool;
