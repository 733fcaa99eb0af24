//! What an output should be, in f64, and how far from it f32 arithmetic may land.

use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Error, Precision, Quantizer};
use spinpark_pool::Serial;

use crate::data::Float;
use crate::{Format, Matrix};

/// The weights of one output, as the format holds them.
pub(crate) struct WeightRow {
    weights: Vec<f32>,
    /// For each weight, the value of its group's middle code; 0 without groups.
    centres: Vec<f32>,
}

impl WeightRow {
    pub(crate) fn new(matrix: &Matrix, row: usize) -> Result<Self, Error> {
        let exact = (0..matrix.k).map(|k| matrix.weight(row, k));
        let mut centres = vec![0.0; matrix.k];
        let weights = match matrix.format {
            Format::F32 | Format::Ternary => exact.collect(),
            Format::F16 => exact.map(|weight| f16::round(weight).into()).collect(),
            Format::Bf16 => exact.map(|weight| bf16::round(weight).into()).collect(),
            Format::Affine { bits, group } => {
                let row: Vec<_> = exact.map(bf16::round).collect();
                let quantized = Quantizer::new()
                    .bits(bits)
                    .group(group)
                    .quantize(&Serial, &row, 1, matrix.k)?;
                let headers = quantized.scales().iter().zip(quantized.biases());
                for (centres, (scale, bias)) in centres.chunks_mut(group).zip(headers) {
                    centres.fill(scale.to_f32().mul_add((1 << (bits - 1)) as f32, bias.to_f32()));
                }
                let mut weights = vec![0.0; matrix.k];
                quantized.source().dequantize(&mut weights)?;
                weights
            }
        };
        Ok(Self { weights, centres })
    }

    /// The output for `x`, which the kernel sees as `rounded`, and a bound on its error.
    pub(crate) fn expect(&self, x: &[f32], rounded: &[f32]) -> (f64, f64) {
        let (mut sum, mut magnitude) = (0.0, 0.0);
        for k in 0..x.len() {
            let centre = f64::from(self.centres[k]);
            let terms = [
                (f64::from(self.weights[k]) - centre) * f64::from(rounded[k]),
                centre * f64::from(x[k]),
            ];
            sum += terms[0] + terms[1];
            magnitude += terms[0].abs() + terms[1].abs();
        }
        // No term is rounded more often than this: within its block, then once or twice a block.
        let roundings = x.len().min(512) + x.len() / 16 + 8;
        (sum, magnitude * roundings as f64 * f64::from(f32::EPSILON) / 2.0)
    }
}

/// A row of activations as `precision` rounds it.
pub(crate) fn round_row(x: &[f32], format: Format, precision: Precision) -> Vec<f32> {
    let block = match (precision, format) {
        (Precision::Int8, Format::Affine { group, .. }) => group.min(64),
        (Precision::Int8, Format::Ternary) => x.len().max(1),
        _ => return x.to_vec(),
    };
    let round_block = |block: &[f32]| {
        let range = block.iter().fold(1e-30f32, |range, value| range.max(value.abs()));
        let round = |value: &f32| (value * (127.0 / range)).round_ties_even() * (range / 127.0);
        block.iter().map(round).collect::<Vec<_>>()
    };
    x.chunks(block).flat_map(round_block).collect()
}
