//! Spinpark inside ggml's CPU back end, in a library that any llama.cpp can load.
//!
//! - `entry`: the ways in, and the decision to run or to decline.
//! - `host`: ggml's public functions, found at run time, and its private layouts, probed.
//! - `backend`: puts our `graph_compute` in front of each CPU back end's.
//! - `graph`: turns the nodes that we take into custom ops for the length of a graph.
//! - `detour`: finds the copies of a recurrent state that can be skipped.
//! - `packed`: stores our form of a weight where ggml would have stored its own.
//! - `blas`: keeps a BLAS back end from taking our products.
//! - `agreement`: compares each op with the host's own before we take it.
//! - `ops`: the ops themselves.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod agreement;
mod backend;
mod blas;
mod detour;
mod entry;
mod graph;
mod host;
mod log;
mod ops;
mod packed;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
