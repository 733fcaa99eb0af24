//! Seeded values, and arrays whose element type is chosen at run time.

use std::fmt;

use spinpark_gemm::Element;
use spinpark_gemm::half::{bf16, f16};

/// The element type of `x` and `y`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dtype {
    /// `float32`.
    #[default]
    F32,
    /// `float16`.
    F16,
    /// `bfloat16`.
    Bf16,
}

impl Dtype {
    /// The largest error of rounding `value` to this type.
    pub(crate) fn rounding_error(self, value: f64) -> f64 {
        let (epsilon, smallest) = match self {
            Self::F32 => (f32::EPSILON, f32::MIN_POSITIVE),
            Self::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
            Self::Bf16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
        };
        f64::from(epsilon) / 2.0 * value.abs().max(smallest.into())
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
        })
    }
}

pub(crate) trait Float: Element + Into<f32> {
    fn round(value: f32) -> Self;
}

impl Float for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for bf16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// A bell-shaped value of variance 1 that depends on its arguments alone, so that a reference can
/// make any element again without keeping the array.
pub(crate) fn noise(seed: u64, index: usize) -> f32 {
    let state = (index as u64 ^ seed << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = fastrand::Rng::with_seed(state).u64(..);
    let sum: i32 = (0..4).map(|part| i32::from((bits >> (16 * part)) as i16)).sum();
    sum as f32 * (0.75f32.sqrt() / 32_768.0)
}

/// `x` and `y`.
pub(crate) enum Operands {
    F32(Vec<f32>, Vec<f32>),
    F16(Vec<f16>, Vec<f16>),
    Bf16(Vec<bf16>, Vec<bf16>),
}

impl Operands {
    pub(crate) fn new(dtype: Dtype, x_len: usize, y_len: usize) -> Self {
        fn x<T: Float>(len: usize) -> Vec<T> {
            (0..len).map(|index| T::round(noise(1, index))).collect()
        }
        match dtype {
            Dtype::F32 => Self::F32(x(x_len), vec![0.0; y_len]),
            Dtype::F16 => Self::F16(x(x_len), vec![f16::ZERO; y_len]),
            Dtype::Bf16 => Self::Bf16(x(x_len), vec![bf16::ZERO; y_len]),
        }
    }
}

/// Evaluates `$body` with the typed `x` and `y` of an [`Operands`].
macro_rules! typed {
    (($x:pat, $y:pat) = $operands:expr => $body:expr) => {
        match $operands {
            Operands::F32($x, $y) => $body,
            Operands::F16($x, $y) => $body,
            Operands::Bf16($x, $y) => $body,
        }
    };
}
pub(crate) use typed;

pub(crate) fn widen<T: Float>(values: &[T]) -> Vec<f32> {
    values.iter().map(|&value| value.into()).collect()
}
