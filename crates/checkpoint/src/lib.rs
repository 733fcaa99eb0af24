//! Packs the layers of GGUF files, and of safetensors checkpoints: dense, MLX affine and BitNet.
//!
//! ```
//! use spinpark_checkpoint::Checkpoint;
//! use spinpark_gemm::{Gemm, Precision};
//! use spinpark_pool::Pool;
//!
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
//! let (pool, checkpoint) = (Pool::default(), Checkpoint::open(folder)?);
//! let weights = checkpoint.weights(&pool, "model.layers.0.mlp.up_proj")?;
//! let (x, mut y) = (vec![1.0; weights.k()], vec![0.0; weights.n()]);
//! Gemm::new(&x, 1, &weights).precision(Precision::Int8).run(&pool, &mut y)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("checkpoints are little-endian, and their bytes are not swapped");

mod architecture;
mod checkpoint;
mod config;
mod error;
mod gguf;
mod json;
mod layer;
mod safetensors;
mod storage;

pub use architecture::Architecture;
pub use checkpoint::Checkpoint;
pub use error::Error;
pub use gguf::{Array, Value};
pub use layer::{Format, Layer, Order, RmsNorm, Scale, WholeLayer};
pub use storage::Tensor;

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/checkpoints.md")]
struct Manual;
