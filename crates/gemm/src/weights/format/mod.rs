//! The formats that weights arrive in. Each gives its `Encoding`, and reads its own bits.

use spinpark_kernels::element::Dtype;

mod affine;
mod bits;
mod blocks;
mod column;
mod dense;
mod pack;
mod rows;
mod source;
mod ternary;

pub use affine::Affine;
pub(crate) use affine::Scheme;
pub use blocks::{BlockType, Blocks};
pub use dense::Dense;
pub(crate) use pack::{Pack, Panel, check_finite};
pub(crate) use rows::{Order, SourceRows};
pub use source::Source;
pub use ternary::Ternary;

/// How weights are stored.
///
/// ```
/// use spinpark_gemm::{Format, Ternary, Weights};
///
/// let weights = Weights::pack(&spinpark_pool::Serial, Ternary::from_floats(&[1.0; 4], 2, 2))?;
/// assert_eq!(weights.format(), Format::Ternary);
/// assert_eq!(weights.format().bytes(), 0.25);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Dense f32.
    F32,
    /// Dense f16.
    F16,
    /// Dense bf16.
    Bf16,
    /// Codes with a scale and a bias for each group, as [`Affine`] takes them.
    Affine {
        /// The width of a code.
        bits: u32,
        /// How many codes share a scale and a bias.
        group: usize,
    },
    /// −1, 0 or +1, times one scale.
    Ternary,
    /// One of ggml's quantized types, as GGUF files have them.
    Blocks(BlockType),
}

impl Format {
    /// The format of dense weights of a type.
    pub const fn dense(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Self::F32,
            Dtype::F16 => Self::F16,
            Dtype::Bf16 => Self::Bf16,
        }
    }

    /// The type of dense weights, or `None` for quantized ones.
    pub fn dtype(self) -> Option<Dtype> {
        Dtype::ALL.into_iter().find(|&dtype| Self::dense(dtype) == self)
    }

    /// The bytes that a weight takes, with its share of the scales. Affine ones count as 16 bits.
    pub fn bytes(self) -> f64 {
        match self {
            Self::F32 => 4.0,
            Self::F16 | Self::Bf16 => 2.0,
            Self::Affine { bits, group } => f64::from(bits) / 8.0 + 4.0 / group as f64,
            Self::Ternary => 0.25,
            Self::Blocks(blocks) => blocks.block_bytes() as f64 / blocks.block_len() as f64,
        }
    }
}
