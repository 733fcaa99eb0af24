//! Spinpark for C and C++. `include/spinpark.h` is the reference; this crate has no Rust API.

// These are C's names, and the header's first lines are every function's safety section.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod attention;
mod cache;
mod formats;
mod gemm;
mod heads;
mod host;
mod message;
mod options;
mod pack;
mod pool;
mod recurrent;
mod rowwise;
mod source;
mod status;
mod task;
mod weights;

use std::ffi::c_char;

/// The library's version, such as "0.2.0". SPINPARK_VERSION is the header's.
#[unsafe(no_mangle)]
pub extern "C" fn spinpark_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
