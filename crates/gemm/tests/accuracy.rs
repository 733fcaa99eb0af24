//! The typical errors that `docs/arithmetic.md` quotes. `--nocapture` prints them.

mod common;

use common::{Float, Layer, uniform};
use fastrand::Rng;
use spinpark_gemm::half::f16;
use spinpark_gemm::{
    BlockType, Format, Gemm, Packer, Precision, Quantizer, Ternary, Weights, with_dtype,
};
use spinpark_pool::Serial;

const M: usize = 16;
const N: usize = 64;
const K: usize = 4096;

/// Close to normally distributed.
fn bell(rng: &mut Rng, len: usize) -> Vec<f32> {
    uniform(rng, 12 * len).chunks(12).map(|twelve| twelve.iter().sum()).collect()
}

fn product_in_f64(x: &[f32], w: &[f32]) -> Vec<f64> {
    let dot =
        |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum();
    x.chunks(K).flat_map(|x| w.chunks(K).map(|w| dot(x, w))).collect()
}

fn relative_rms<T: Copy + Into<f64>>(actual: &[T], expected: &[f64]) -> f64 {
    let error: f64 = actual.iter().zip(expected).map(|(&a, e)| (a.into() - e).powi(2)).sum();
    (error / expected.iter().map(|e| e * e).sum::<f64>()).sqrt()
}

/// The packed weights, and the values that they hold.
fn pack(format: Format, floats: &[f32]) -> (Weights, Vec<f32>) {
    let weights = match format {
        Format::Affine { bits, group } => {
            let quantized =
                Quantizer::new().bits(bits).group(group).quantize(&Serial, floats, N, K).unwrap();
            Weights::pack(&Serial, quantized.source())
        }
        Format::Ternary => Weights::pack(&Serial, Ternary::from_floats(floats, N, K)),
        dense => {
            with_dtype!(T = dense.dtype().unwrap() => Weights::dense(&Serial, &T::all(floats), N, K))
        }
    };
    let (weights, mut held) = (weights.unwrap(), vec![0.0; N * K]);
    held.chunks_mut(K).enumerate().for_each(|(row, out)| weights.read_row(row, out).unwrap());
    assert_eq!(weights.format(), format);
    (weights, held)
}

fn error(weights: &Weights, x: &[f32], precision: Precision, expected: &[f64]) -> f64 {
    let mut y = [0.0f32; M * N];
    Gemm::new(x, M, weights).precision(precision).run(&Serial, &mut y).unwrap();
    relative_rms(&y, expected)
}

#[test]
fn typical_errors_are_as_documented() {
    let mut rng = Rng::with_seed(1);
    let (x, floats) = (bell(&mut rng, M * K), bell(&mut rng, N * K));
    let affine = |bits, group| Format::Affine { bits, group };
    for (format, documented) in [
        (Format::F32, [0.0, 4.0e-7, 0.0]),
        (Format::F16, [2.1e-4, 4.1e-7, 0.0]),
        (Format::Bf16, [1.7e-3, 4.1e-7, 1.7e-3]),
        (affine(8, 64), [5.3e-3, 4.0e-7, 5.8e-3]),
        (affine(4, 32), [8.2e-2, 3.9e-7, 5.1e-3]),
        (affine(4, 64), [8.7e-2, 3.8e-7, 5.7e-3]),
        (Format::Ternary, [4.9e-1, 3.4e-7, 7.9e-3]),
    ] {
        let (weights, held) = pack(format, &floats);
        let expected = product_in_f64(&x, &held);
        let errors = [
            relative_rms(&expected, &product_in_f64(&x, &floats)),
            error(&weights, &x, Precision::F32, &expected),
            match format {
                Format::F32 | Format::F16 => 0.0,
                Format::Bf16 => error(&weights, &x, Precision::Bf16, &expected),
                _ => error(&weights, &x, Precision::Int8, &expected),
            },
        ];
        println!("{format:?}: {:?}", errors.map(|error| format!("{error:.1e}")));
        for (error, documented) in errors.into_iter().zip(documented) {
            assert!((error - documented).abs() <= 0.03 * documented, "{format:?}: {error:.2e}");
        }
    }
}

/// `x` as ggml rounds it for a type: in runs of 256 with an f32 step, or of 32 with an f16 one.
fn as_ggml_rounds(block_type: BlockType, x: &[f32]) -> Vec<f32> {
    let run = if block_type.block_len() == 256 { 256 } else { 32 };
    let round_run = |x: &[f32]| {
        let step = x.iter().fold(0f32, |range, x| range.max(x.abs())) / 127.0;
        let kept = if run == 32 { f16::from_f32_const(step).to_f32_const() } else { step };
        Vec::from_iter(x.iter().map(|x| (x / step).round() * kept))
    };
    x.chunks(run).flat_map(round_run).collect()
}

#[test]
fn int8_is_as_accurate_as_ggml_with_and_without_outliers() {
    let mut rng = Rng::with_seed(2);
    let plain = bell(&mut rng, M * K);
    let outliers = Vec::from_iter(
        plain.iter().enumerate().map(|(at, x)| if at % K % 331 == 7 { 60.0 * x } else { *x }),
    );
    for &block_type in BlockType::ALL {
        let layer = Layer::random(&mut rng, Format::Blocks(block_type), 1, N, K);
        let (weights, held) = (layer.pack(&Packer::new()), layer.dequantized());
        for x in [&plain, &outliers] {
            let expected = product_in_f64(x, &held);
            let ours = error(&weights, x, Precision::Int8, &expected);
            let ggml =
                relative_rms(&product_in_f64(&as_ggml_rounds(block_type, x), &held), &expected);
            println!("{block_type}: {ours:.1e}, against {ggml:.1e}");
            // With equal runs, the two differ only by chance.
            assert!(ours <= 1.01 * ggml, "{block_type}: {ours} against {ggml}");
        }
    }
}
