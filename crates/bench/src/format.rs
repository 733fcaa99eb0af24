//! Formats and element types, and arrays whose element type is chosen at run time.

use std::fmt;

use spinpark_gemm::Element;
use spinpark_gemm::half::{bf16, f16};

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Dense f32.
    F32,
    /// Dense f16.
    F16,
    /// Dense bf16.
    Bf16,
    /// Group-affine codes, with bf16 scales and biases.
    Affine {
        /// The width of a code.
        bits: u32,
        /// How many codes share a scale and a bias.
        group: usize,
    },
    /// −1, 0 or +1, times one scale.
    Ternary,
}

impl Format {
    pub(crate) fn dense(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Self::F32,
            Dtype::F16 => Self::F16,
            Dtype::Bf16 => Self::Bf16,
        }
    }

    /// The type of dense weights.
    pub(crate) fn dtype(self) -> Option<Dtype> {
        [Dtype::F32, Dtype::F16, Dtype::Bf16].into_iter().find(|&dtype| Self::dense(dtype) == self)
    }

    /// What a weight takes in memory, with its share of the scales.
    pub(crate) fn bytes(self) -> f64 {
        match self {
            Self::F32 => 4.0,
            Self::F16 | Self::Bf16 => 2.0,
            Self::Affine { bits, group } => {
                f64::from(bits.next_multiple_of(4)) / 8.0 + 4.0 / group as f64
            }
            Self::Ternary => 0.25,
        }
    }
}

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
    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    pub(crate) fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::F16 => f16::round(value).into(),
            Self::Bf16 => bf16::round(value).into(),
        }
    }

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

#[derive(Clone)]
pub(crate) enum Array {
    F32(Vec<f32>),
    F16(Vec<f16>),
    Bf16(Vec<bf16>),
}

/// Evaluates `$body` with the typed vectors of one [`Array`], or of two of the same type.
macro_rules! typed {
    ($values:ident = $array:expr => $body:expr) => {
        match $array {
            Array::F32($values) => $body,
            Array::F16($values) => $body,
            Array::Bf16($values) => $body,
        }
    };
    (($a:ident, $b:ident) = $arrays:expr => $body:expr) => {
        match $arrays {
            (Array::F32($a), Array::F32($b)) => $body,
            (Array::F16($a), Array::F16($b)) => $body,
            (Array::Bf16($a), Array::Bf16($b)) => $body,
            _ => unreachable!("the arrays have one type"),
        }
    };
}
pub(crate) use typed;

impl Array {
    pub(crate) fn zeros(dtype: Dtype, len: usize) -> Self {
        match dtype {
            Dtype::F32 => Self::F32(vec![0.0; len]),
            Dtype::F16 => Self::F16(vec![f16::ZERO; len]),
            Dtype::Bf16 => Self::Bf16(vec![bf16::ZERO; len]),
        }
    }

    pub(crate) fn from_fn(dtype: Dtype, len: usize, element: impl Fn(usize) -> f32) -> Self {
        let mut array = Self::zeros(dtype, len);
        array.fill_with(element);
        array
    }

    pub(crate) fn fill_with(&mut self, element: impl Fn(usize) -> f32) {
        typed!(values = self => for (index, value) in values.iter_mut().enumerate() {
            *value = Float::round(element(index));
        });
    }
}
