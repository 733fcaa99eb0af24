//! Packs the layers of safetensors checkpoints: dense, MLX affine and Hugging Face BitNet.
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

#[cfg(target_endian = "big")]
compile_error!("safetensors files are little-endian, and are read in place");

mod checkpoint;
mod config;
mod error;
mod files;
mod layer;
mod tensor;

pub use checkpoint::Checkpoint;
pub use error::Error;
pub use layer::{Format, Layer};
pub use tensor::Tensor;
