//! One output, computed two ways: in f64, and step by step as `docs/arithmetic.md` defines it.

use spinpark_gemm::{Activation, Precision};

use super::{Format, Layer};

/// The true dot product, and a bound on the error of `precision`.
pub fn in_f64(layer: &Layer, row: usize, x: &[f32], precision: Precision) -> (f64, f64) {
    let (mut sum, mut error) = (0.0, 0.0);
    let roundings = (x.len().min(512) + x.len() / 16 + 8) as f64 * f64::from(f32::EPSILON) / 2.0;
    let block_len = int8_block(layer);
    for (index, block) in x.chunks(block_len).enumerate() {
        let half_step = f64::from(range(block)) / 254.0 * 1.0001;
        for (k, &x) in (index * block_len..).zip(block) {
            let (x, weight, centre) =
                (f64::from(x), f64::from(layer.weight(row, k)), f64::from(centre(layer, row, k)));
            sum += x * weight;
            error += (x.abs() + half_step) * (weight.abs() + 2.0 * centre.abs()) * roundings;
            if precision == Precision::Int8 {
                error += half_step * (weight - centre).abs();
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
    if precision == Precision::F32 {
        let block = |start: usize| {
            (start..x.len().min(start + 512))
                .fold(0.0, |sum, k| x[k].mul_add(layer.weight(row, k), sum))
        };
        return (0..x.len())
            .step_by(512)
            .map(block)
            .reduce(|total, block| total + block)
            .unwrap_or(0.0);
    }
    let codes = &layer.codes[row * layer.k..][..layer.k];
    let dot = |x: &[f32], codes: &[u8], zero: i32, floor: f32| {
        let range = range(x).max(floor);
        let term = |(x, &code): (&f32, &u8)| {
            (x * (127.0 / range)).round_ties_even() as i32 * (i32::from(code) - zero)
        };
        (x.iter().zip(codes).map(term).sum::<i32>() as f32, range / 127.0)
    };
    let Format::Affine { bits, group, .. } = layer.format else {
        let (dot, step) = dot(x, codes, 1, 1e-5);
        return if x.is_empty() { 0.0 } else { dot * (layer.scales[row / layer.n] * step) };
    };
    let (mut total, len) = (0.0, int8_block(layer));
    for (index, (x, codes)) in x.chunks(len).zip(codes.chunks(len)).enumerate() {
        let (dot, step) = dot(x, codes, 1 << (bits - 1), 127.0 * f32::MIN_POSITIVE);
        let mut sums: Vec<f32> = (0..16)
            .map(|lane| x.iter().skip(lane).step_by(16).fold(0.0, |sum, x| sum + x))
            .collect();
        while let half @ 1.. = sums.len() / 2 {
            sums = (0..half).map(|lane| sums[lane] + sums[lane + half]).collect();
        }
        let scale = layer.scales[row * layer.k.div_ceil(group) + index * len / group];
        total =
            centre(layer, row, index * len).mul_add(sums[0], (scale * step).mul_add(dot, total));
    }
    total
}

fn int8_block(layer: &Layer) -> usize {
    match layer.format {
        Format::Affine { group, .. } => group.min(64),
        _ => layer.k.max(1),
    }
}

fn range(x: &[f32]) -> f32 {
    x.iter().fold(0.0, |range, x| x.abs().max(range))
}

fn centre(layer: &Layer, row: usize, k: usize) -> f32 {
    let Format::Affine { bits, group, .. } = layer.format else { return 0.0 };
    let group = row * layer.k.div_ceil(group) + k / group;
    layer.scales[group].mul_add((1 << (bits - 1)) as f32, layer.biases[group])
}
