//! What an output should be, in f64, and how far from it f32 arithmetic may land.

use std::borrow::Cow;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use spinpark_gemm::half::bf16;
use spinpark_gemm::{Activation, Error, Precision, Quantizer, with_dtype};
use spinpark_pool::Serial;

use crate::array::{round, widen};
use crate::matrix::Values;
use crate::{Dtype, Format, Matrix};

/// The most that one f32 operation is off, relative to its result.
pub const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// No activation magnifies an error more than this, GELU's steepest slope.
const STEEPEST: f64 = 1.13;

/// The kernels' documented error in an activation, relative to its argument.
const ACTIVATION_ERROR: f64 = 4e-7;

// SAFETY: this is C99's signature, and `std` links the C library's mathematics. A crate for it would
// lengthen the first build.
unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

/// A true value, and how far from it a right kernel may be.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

impl Estimate {
    pub(super) fn plus(self, addend: f32) -> Self {
        Self { value: self.value + f64::from(addend), ..self }.rounded(Dtype::F32)
    }

    pub(super) fn activated(self, activation: Activation) -> Self {
        let v = self.value;
        let value = match activation {
            Activation::Identity => return self,
            Activation::Relu => return Self { value: v.max(0.0), ..self },
            Activation::Gelu => v * erfc(-v * FRAC_1_SQRT_2) / 2.0,
            Activation::GeluTanh => {
                v * (1.0 + (FRAC_2_PI.sqrt() * (v + 0.044_715 * v.powi(3))).tanh()) / 2.0
            }
            Activation::Silu => v / (1.0 + (-v).exp()),
            _ => unreachable!("no problem has {activation:?}"),
        };
        Self { value, error: STEEPEST * self.error + ACTIVATION_ERROR * (v.abs() + self.error) }
    }

    /// After one more rounding, to `dtype`.
    pub fn rounded(self, dtype: Dtype) -> Self {
        Self { error: self.error + rounding_error(dtype, self.value.abs() + self.error), ..self }
    }

    pub(crate) fn allows(self, actual: f32, dtype: Dtype) -> bool {
        let furthest = self.value + self.error.copysign(self.value);
        (f64::from(actual) - self.value).abs() <= self.error
            || actual.is_infinite() && actual == round(dtype, furthest as f32)
    }
}

/// The largest error of rounding `value` to `dtype`.
fn rounding_error(dtype: Dtype, value: f64) -> f64 {
    let [epsilon, smallest] = with_dtype!(T = dtype => [T::EPSILON, T::MIN_POSITIVE].map(widen));
    f64::from(epsilon) / 2.0 * value.abs().max(smallest.into())
}

/// The weights of one output, as the format holds them.
pub(super) struct WeightRow {
    weights: Vec<f64>,
    /// For each weight, the value of its group's middle code; 0 without groups.
    centres: Vec<f64>,
}

impl WeightRow {
    pub(super) fn new(matrix: &Matrix, row: usize) -> Result<Self, Error> {
        if let Format::Blocks(block_type) = matrix.format {
            let weights =
                matrix.read_blocks(block_type, row, 0..matrix.k / block_type.block_len())?;
            let weights = weights.into_iter().map(f64::from).collect();
            return Ok(Self { weights, centres: vec![0.0; matrix.k] });
        }
        let given = (0..matrix.k).map(|k| matrix.weight(row, k));
        let Format::Affine { bits, group } = matrix.format else {
            let dtype = matrix.format.dtype().unwrap_or_default();
            let weights = given.map(|weight| round(dtype, weight).into()).collect();
            return Ok(Self { weights, centres: vec![0.0; matrix.k] });
        };
        if matrix.values != Values::Noise {
            let header = |k| matrix.header(bits, row, k / group);
            return Ok(Self::affine(matrix.k, bits, |k| {
                (matrix.code(bits, row, k).into(), header(k))
            }));
        }
        let floats: Vec<_> = given.map(bf16::from_f32).collect();
        let quantized =
            Quantizer::new().bits(bits).group(group).quantize(&Serial, &floats, 1, matrix.k)?;
        Ok(Self::affine(matrix.k, bits, |k| {
            let (bit, words) = (k * bits as usize, quantized.codes());
            let word = |at: usize| words.get(at).map_or(0, |&word| u64::from(word));
            let code =
                (word(bit / 32) | word(bit / 32 + 1) << 32) >> (bit % 32) & ((1 << bits) - 1);
            (
                code as f64,
                (quantized.scales()[k / group].into(), quantized.biases()[k / group].into()),
            )
        }))
    }

    /// `weight(k)` gives a code with its scale and bias.
    fn affine(k: usize, bits: u32, weight: impl Fn(usize) -> (f64, (f32, f32))) -> Self {
        let middle = f64::from(1 << (bits - 1));
        let decode = |(code, (scale, bias))| {
            [code, middle].map(|code| f64::from(scale) * code + f64::from(bias)).into()
        };
        let (weights, centres) = (0..k).map(weight).map::<(f64, f64), _>(decode).unzip();
        Self { weights, centres }
    }

    /// The sum for `x`, which the kernel sees as `rounded`.
    pub(super) fn dot(&self, x: &[f32], rounded: &[f32]) -> Estimate {
        let (mut value, mut magnitude) = (0.0, 0.0);
        for ((weight, centre), (&x, &rounded)) in
            self.weights.iter().zip(&self.centres).zip(x.iter().zip(rounded))
        {
            let terms = [(weight - centre) * f64::from(rounded), centre * f64::from(x)];
            value += terms[0] + terms[1];
            magnitude += terms[0].abs() + terms[1].abs();
        }
        // No term is rounded more often than this: within its block, then once or twice a block.
        let roundings = x.len().min(512) + x.len() / 16 + 8;
        Estimate { value, error: magnitude * roundings as f64 * ROUNDING }
    }
}

/// A row of activations as `precision` rounds it.
pub(super) fn round_row(x: &[f32], format: Format, precision: Precision) -> Cow<'_, [f32]> {
    let (block, floor) = match (precision, format) {
        (Precision::Int8, Format::Affine { group, .. }) => {
            (group.min(64), 127.0 * f32::MIN_POSITIVE)
        }
        (Precision::Int8, Format::Ternary) => (x.len().max(1), 1e-5),
        (Precision::Bf16, _) => return x.iter().map(|&x| round(Dtype::Bf16, x)).collect(),
        // For ggml's types, `x` is made so that rounding changes nothing.
        _ => return x.into(),
    };
    let mut rounded = x.to_vec();
    for block in rounded.chunks_mut(block) {
        let range = block.iter().fold(floor, |range, value| range.max(value.abs()));
        for value in block {
            *value = (*value * (127.0 / range)).round_ties_even() * (range / 127.0);
        }
    }
    rounded.into()
}
