//! Layers in any format, attention and row operations for [candle](candle_core), on Spinpark's kernels.
//!
//! ```
//! use std::sync::Arc;
//!
//! use candle_core::{Device, Module, Tensor};
//! use spinpark_candle::{CandleThreads, Linear};
//! use spinpark_gemm::Weights;
//!
//! let threads = Arc::new(CandleThreads::default());
//! let weights = Weights::dense(&*threads, &[1.0, 2.0, 3.0, 4.0], 2, 2)?;
//! let layer = Linear::new(threads, weights).bias(vec![0.5, 0.5]);
//! let y = layer.forward(&Tensor::new(&[1f32, 10.0], &Device::Cpu)?)?;
//! assert_eq!(y.to_vec1::<f32>()?, [21.5, 43.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attention;
mod cache;
mod embedding;
mod linear;
mod matmul;
mod norm;
mod operand;
pub mod ops;
mod scale;
mod threads;

pub use attention::Attention;
pub use cache::KvCache;
pub use embedding::Embedding;
pub use linear::Linear;
pub use threads::CandleThreads;

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Manual;
