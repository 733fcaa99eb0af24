//! Layers: from a store's tensors and the model's settings to packed weights.
//!
//! `stored` finds a layer's tensors by name. `rules` settles what they mean, with `mlx`, `bitnet`
//! and `order`, or `ggml` does for a GGUF file; neither reads their elements. `parts` then reads
//! and packs them.

mod bitnet;
mod description;
mod ggml;
mod mlx;
mod order;
mod parts;
mod rules;
mod stored;

pub use spinpark_gemm::Format;

pub use description::{Layer, RmsNorm, Scale, WholeLayer};
pub(crate) use ggml::{Ggml, ties_head};
pub use order::Order;
pub(crate) use parts::Parts;
pub(crate) use rules::Rules;
pub(crate) use stored::{bias_of_non_layer, layer_names};
