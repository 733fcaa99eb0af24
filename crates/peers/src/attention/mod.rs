//! Our attention beside other libraries'.

mod decoder;
mod encoder;
mod ggml;
mod inputs;
mod onnx;
mod ours;
mod torch;

pub use decoder::compare_decoder;
pub use encoder::compare_encoder;
