//! The element types that files have.

use std::fmt;

use bytemuck::cast_slice;
use spinpark_gemm::half::slice::HalfBitsSliceExt;
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Dtype, Element};

#[derive(Clone, PartialEq)]
pub(crate) enum ElementType {
    Float(Dtype),
    U8,
    U32,
    /// Any other of ggml's. One that is new to us has no name, and no known size.
    Ggml {
        id: u32,
        name: Option<&'static str>,
    },
    /// Any other of safetensors', by the file's name for it.
    Other(String),
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float(Dtype::F32) => "F32",
            Self::Float(Dtype::F16) => "F16",
            Self::Float(Dtype::Bf16) => "BF16",
            Self::U8 => "U8",
            Self::U32 => "U32",
            Self::Ggml { name: Some(name), .. } => name,
            Self::Ggml { id, name: None } => return write!(f, "ggml type {id}"),
            Self::Other(name) => name,
        })
    }
}

/// `half`'s own `bytemuck` feature would put a procedural macro in front of the kernels' build.
pub(crate) trait Float: Element + Into<f32> {
    /// `bytes` are aligned for the type.
    fn cast(bytes: &[u8]) -> &[Self];
}

impl Float for f32 {
    fn cast(bytes: &[u8]) -> &[Self] {
        cast_slice(bytes)
    }
}

impl Float for f16 {
    fn cast(bytes: &[u8]) -> &[Self] {
        cast_slice::<_, u16>(bytes).reinterpret_cast()
    }
}

impl Float for bf16 {
    fn cast(bytes: &[u8]) -> &[Self] {
        cast_slice::<_, u16>(bytes).reinterpret_cast()
    }
}
