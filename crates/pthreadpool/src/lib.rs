//! pthreadpool's C interface on [Spinpark's pool](spinpark_pool), for Linux. A program that links
//! `libpthreadpool.so.0`, as XNNPACK's users do, runs on it without a rebuild.
//!
//! This crate has no Rust API. In its folder, install the library, and put it first in the
//! program's search path:
//!
//! ```sh
//! ./install ~/spinpark
//! LD_LIBRARY_PATH=~/spinpark/lib ./program
//! ```
//!
//! The repository's `docs/pthreadpool.md` describes its threads, its flags and its limits.

mod batches;
mod exports;
mod grid;
mod lender;
mod nesting;
mod per_process;
mod threadpool;
