//! Spinpark's thread pool, matrix products and attention for C99 and C++11.
//!
//! `include/spinpark.h` is the reference. This crate has no Rust API: from Rust, use
//! [`spinpark_pool`] and [`spinpark_gemm`]. In its folder, install the shared and the static library,
//! and build the example, which quantizes a layer and multiplies by it:
//!
//! ```sh
//! ./install ~/.local
//! export PKG_CONFIG_PATH=~/.local/lib/pkgconfig LD_LIBRARY_PATH=~/.local/lib
//! cc examples/layer.c $(pkg-config --cflags --libs spinpark) -o layer && ./layer
//! ```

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
