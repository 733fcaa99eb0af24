//! Our products beside other libraries'.

mod arena;
mod borrowed;
mod cortex;
mod dense;
mod extensions;
mod formats;
mod ggml;
mod gguf;
mod layer;
mod onnx;
mod peer;
mod pool_bench;
#[path = "../../../../examples/common/routing.rs"]
mod routing;
mod shapes;
mod turns;

pub use borrowed::compare_borrowed;
pub use extensions::compare_extensions;
pub use formats::compare_formats;
pub use gguf::compare_gguf;
pub use pool_bench::{F32_SHAPES, compare_f32};
pub use shapes::compare_shapes;
