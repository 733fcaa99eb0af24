//! One output, computed two ways: in f64, and step by step as `docs/arithmetic.md` defines it.

use spinpark_gemm::BlockType::{F8_E4M3, IQ2_S, IQ2_XS, IQ2_XXS};
use spinpark_gemm::half::bf16;
use spinpark_gemm::{Activation, Format, Precision};

use super::Layer;
use super::blocks::{Parts, SubScaled, int8_block_and_zero};

/// The true dot product, and a bound on the error of `precision`.
pub fn in_f64(layer: &Layer, row: usize, x: &[f32], precision: Precision) -> (f64, f64) {
    let (mut sum, mut error, precision) = (0.0, 0.0, meaning(layer, precision));
    let roundings = (x.len().min(512) + x.len() / 16 + 8) as f64 * f64::from(f32::EPSILON) / 2.0;
    let block_len = if layer.format == Format::Ternary { x.len().max(1) } else { int8(layer).0 };
    for (index, block) in x.chunks(block_len).enumerate() {
        let half_step = f64::from(range(block) / largest_code(layer, block)) / 2.0 * 1.0001;
        for (k, &x) in (index * block_len..).zip(block) {
            let (x, weight, centre) = (
                f64::from(x),
                f64::from(layer.weight(row, k)),
                f64::from(centre(layer, row, k).unwrap_or(0.0)),
            );
            sum += x * weight;
            error += (x.abs() + half_step) * (weight.abs() + 2.0 * centre.abs()) * roundings;
            if precision == Precision::Int8 {
                // Biases meet the activations before they are rounded, unless they are sub-scales.
                let exact = if layer.sub_scaled(row, k).is_some() { 0.0 } else { centre };
                error += half_step * (weight - exact).abs();
            } else if precision == Precision::Bf16 {
                error += (x * weight).abs() / 256.0;
            }
        }
    }
    (sum, error)
}

pub fn activate(activation: Activation, v: f64) -> f64 {
    match activation {
        Activation::Identity => v,
        Activation::Relu => v.max(0.0),
        Activation::Gelu => v * libm::erfc(-v / 2f64.sqrt()) / 2.0,
        Activation::GeluTanh => {
            v / (1.0 + (-(8.0 / std::f64::consts::PI).sqrt() * (v + 0.044715 * v.powi(3))).exp())
        }
        Activation::Silu => v / (1.0 + (-v).exp()),
        other => panic!("{other:?} has no f64 reference"),
    }
}

/// The sum before the bias, bit for bit.
pub fn as_defined(layer: &Layer, row: usize, x: &[f32], precision: Precision) -> f32 {
    let span = |start: usize| {
        let ks = start..x.len().min(start + 512);
        match meaning(layer, precision) {
            Precision::F32 => ks.fold(0.0, |sum, k| x[k].mul_add(layer.weight(row, k), sum)),
            Precision::Bf16 => ks.fold(0.0, |sum, k| {
                bf16::from_f32(x[k]).to_f32().mul_add(layer.weight(row, k), sum)
            }),
            _ => ks.step_by(int8(layer).0).fold(0.0, |sum, k| add_block(layer, row, x, k, sum)),
        }
    };
    (0..x.len()).step_by(512).map(span).reduce(|total, span| total + span).unwrap_or(0.0)
}

fn add_block(layer: &Layer, row: usize, x: &[f32], start: usize, sum: f32) -> f32 {
    let (len, zero) = int8(layer);
    let block = &x[start..x.len().min(start + len)];
    let range = match layer.format {
        Format::Ternary => range(x).max(1e-5),
        _ => range(block),
    };
    let most = largest_code(layer, block);
    let (step, multiplier) =
        if range < 127.0 * f32::MIN_POSITIVE { (0.0, 0.0) } else { (range / most, most / range) };
    let dot = |weight: &dyn Fn(usize) -> i32| {
        let term = |(k, x): (usize, &f32)| (x * multiplier).round_ties_even() as i32 * weight(k);
        (start..).zip(block).map(term).sum::<i32>() as f32
    };
    if let Some(SubScaled { scale, bias }) = layer.sub_scaled(row, start) {
        let at = |k| layer.sub_scaled(row, k).unwrap();
        let sum = (scale.0 * step).mul_add(dot(&|k| at(k).scale.1 * layer.parts(row, k).code), sum);
        return bias
            .map_or(sum, |bias| (bias.0 * step).mul_add(dot(&|k| at(k).bias.unwrap().1), sum));
    }

    let mut sums: Vec<f32> = (0..16)
        .map(|lane| block.iter().skip(lane).step_by(16).fold(0.0, |sum, x| sum + x))
        .collect();
    while let half @ 1.. = sums.len() / 2 {
        sums = (0..half).map(|lane| sums[lane] + sums[lane + half]).collect();
    }
    let sum = centre(layer, row, start).map_or(sum, |centre| centre.mul_add(sums[0], sum));
    (layer.parts(row, start).scale * step).mul_add(dot(&|k| layer.parts(row, k).code - zero), sum)
}

fn meaning(layer: &Layer, precision: Precision) -> Precision {
    match (layer.format, precision) {
        (Format::Blocks(F8_E4M3), Precision::Int8) => Precision::Bf16,
        _ => precision,
    }
}

fn largest_code(layer: &Layer, block: &[f32]) -> f32 {
    let Format::Blocks(IQ2_XXS | IQ2_XS | IQ2_S) = layer.format else { return 127.0 };
    let multiplier = 127.0 / range(block);
    let half_sum = |run: &[f32], half: usize| -> f32 {
        run.chunks(2)
            .skip(half)
            .step_by(2)
            .flatten()
            .map(|x| (x.abs() * multiplier).round_ties_even())
            .sum()
    };
    if block.chunks(16).any(|run| half_sum(run, 0).max(half_sum(run, 1)) > 760.0) {
        95.0
    } else {
        127.0
    }
}

/// The length of a block, and the code that counts as zero.
fn int8(layer: &Layer) -> (usize, i32) {
    match layer.format {
        Format::Affine { bits, group } => (group.min(64), 1 << (bits - 1)),
        Format::Blocks(block_type) => int8_block_and_zero(block_type),
        _ => (256, 0),
    }
}

fn range(x: &[f32]) -> f32 {
    x.iter().fold(0.0, |range, x| x.abs().max(range))
}

/// The weight that the zero code stands for, where there are biases.
fn centre(layer: &Layer, row: usize, k: usize) -> Option<f32> {
    let Parts { scale, bias, .. } = layer.parts(row, k);
    bias.map(|bias| scale.mul_add(int8(layer).1 as f32, bias))
}
