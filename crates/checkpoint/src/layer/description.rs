//! What callers are told of a layer.

use spinpark_gemm::{Format, Weights};

/// A layer's format and sizes, as [`Checkpoint::layer`](crate::Checkpoint::layer) gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layer {
    /// The weights' format.
    pub format: Format,
    /// The number of matrices in the stack: 1 for plain weights.
    pub experts: usize,
    /// The number of outputs.
    pub n: usize,
    /// The number of inputs.
    pub k: usize,
}

/// `(scale · norm(x)) · weightsᵀ + bias`, as
/// [`Checkpoint::whole_layer`](crate::Checkpoint::whole_layer) gives it.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
/// use spinpark_checkpoint::{Checkpoint, WholeLayer};
///
/// let WholeLayer { norm, scale, weights, bias } =
///     Checkpoint::open(folder)?.whole_layer(&spinpark_pool::Serial, "model.layers.0.mlp.up_proj")?;
/// assert!(norm.is_none() && scale.is_none());
/// assert!(bias.is_some_and(|bias| bias.len() == weights.n()));
/// # Ok::<(), spinpark_checkpoint::Error>(())
/// ```
// It is exhaustive, so that a caller who names every step is told of a new one.
#[derive(Debug)]
pub struct WholeLayer {
    /// What the layer does to its input first.
    pub norm: Option<RmsNorm>,
    /// What multiplies the input after that.
    pub scale: Option<Scale>,
    /// The packed weights.
    pub weights: Weights,
    /// `[n]` or `[experts, n]`.
    pub bias: Option<Vec<f32>>,
}

/// Factors that a GGUF file keeps apart from a layer's weights.
#[derive(Clone, Debug, PartialEq)]
pub enum Scale {
    /// `[experts]`, or `[1]`. It may as well multiply the product, before the bias is added.
    ByExpert(Vec<f32>),
    /// `[k]`.
    ByInput(Vec<f32>),
}

/// `weight · x / √(mean(x²) + epsilon)`, over each row of `x`.
#[derive(Clone, Debug, PartialEq)]
pub struct RmsNorm {
    /// `[k]`.
    pub weight: Vec<f32>,
    /// It keeps the divisor from 0.
    pub epsilon: f64,
}
