//! The vector code inside `spinpark-gemm`. Use that crate: nothing here is stable.
//!
//! This one knows instruction sets, layouts in memory and inner loops. It knows no file format and
//! no thread. From the bottom up:
//!
//! - [`isa`]: vector operations, one file for each instruction set.
//! - [`layout`]: how floats, codes, scales and `x` lie in memory.
//! - [`tile`]: the inner loops, for any layout and size.
//! - [`tuning`]: which tiles each family of CPUs has, and what they cost there.

// Kernels index several register arrays with one counter, which iterators would obscure.
#![allow(clippy::needless_range_loop)]
// Items are public for gemm's sake alone.
#![allow(missing_docs, clippy::len_without_is_empty, clippy::new_without_default)]

#[cfg(target_endian = "big")]
compile_error!("the kernels read weights as little-endian words");

pub mod ahead;
pub mod element;
pub mod encoding;
pub mod isa;
pub mod layout;
pub mod least;
pub mod line;
pub mod math;
pub mod once;
pub mod ranges;
pub mod row;
pub mod tile;
pub mod tuning;
pub mod unroll;

pub use element::Dtype;
pub use half;
