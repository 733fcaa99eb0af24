//! Matrix products on packed weights: `y = activation(x · Wᵀ + bias)`.
//!
//! Pack the [`Weights`] once, then run a [`Gemm`] on any [`Executor`](spinpark_pool::Executor).
//! A row's result has the same bits whatever the CPU, the thread count and the other rows.
//!
//! ```
//! use spinpark_gemm::{Activation, Gemm, Weights};
//! use spinpark_pool::Pool;
//!
//! let pool = Pool::new(2);
//! let (m, n, k) = (1, 2, 3);
//! let weights = Weights::dense(&pool, &[1.0, 2.0, 3.0, -1.0, -2.0, -3.0], n, k)?;
//!
//! let mut y = [0.0; 2];
//! Gemm::new(&[1.0, 1.0, 1.0], m, &weights)
//!     .bias(&[0.5, 0.5])
//!     .activation(Activation::Relu)
//!     .run(&pool, &mut y)?;
//! assert_eq!(y, [6.5, 0.0]);
//! # Ok::<(), spinpark_gemm::Error>(())
//! ```

// Kernels index several register arrays with one counter, which iterators would obscure.
#![allow(clippy::needless_range_loop)]

mod activation;
mod attention;
mod error;
mod isa;
mod memory;
mod product;
mod recurrent;
mod rowwise;
mod shape;
mod weights;

pub use activation::Activation;
pub use attention::{Attention, Heads, KvCache};
pub use error::Error;
pub use isa::Isa;
pub use product::{Gemm, Precision};
pub use recurrent::{CausalConv, DeltaRule};
pub use rowwise::{Pairing, RowOp};
pub use spinpark_kernels::element::{Dtype, Element};
pub use spinpark_kernels::{half, with_dtype};
pub use weights::format::{Affine, BlockType, Blocks, Dense, Format, Source, Ternary};
pub use weights::quantize::{Quantized, Quantizer};
pub use weights::{Borrowed, Memory, Owned, Packer, Weights};

/// Frees the buffers that are kept between calls, but for those that are in use. The next call
/// allocates them again.
///
/// ```
/// spinpark_gemm::release_workspace();
/// ```
pub fn release_workspace() {
    product::WORKSPACES.clear();
    attention::WORKSPACES.clear();
    memory::release_scratch();
}

/// Runs the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/arithmetic.md")]
    struct Arithmetic;
    #[doc = include_str!("../../../docs/attention.md")]
    struct Attention;
    #[doc = include_str!("../../../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../../../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../../../docs/weights.md")]
    struct Weights;
}
