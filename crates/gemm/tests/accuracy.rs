//! The typical errors that `docs/arithmetic.md` quotes. `--nocapture` prints them.

mod common;

use common::{Format, Type, uniform};
use fastrand::Rng;
use spinpark_gemm::{Gemm, Precision, Quantizer, Ternary, Weights};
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
    match format {
        Format::Dense(element) => {
            let held = element.round(floats);
            (Weights::dense(&Serial, &held, N, K).unwrap(), held)
        }
        Format::Affine { bits, group, .. } => {
            let quantized =
                Quantizer::new().bits(bits).group(group).quantize(&Serial, floats, N, K).unwrap();
            let mut held = vec![0.0; N * K];
            quantized.source().dequantize(&mut held).unwrap();
            (Weights::pack(&Serial, quantized.source()).unwrap(), held)
        }
        Format::Ternary => {
            let scale =
                (floats.iter().map(|w| f64::from(w.abs())).sum::<f64>() / (N * K) as f64) as f32;
            let held =
                floats.iter().map(|w| (w / scale).round_ties_even().clamp(-1.0, 1.0) * scale);
            (Weights::pack(&Serial, Ternary::from_floats(floats, N, K)).unwrap(), held.collect())
        }
    }
}

#[test]
fn typical_errors_are_as_documented() {
    let mut rng = Rng::with_seed(1);
    let (x, floats) = (bell(&mut rng, M * K), bell(&mut rng, N * K));
    let affine = |bits, group| Format::Affine { bits, group, scales: Type::F32 };
    let dense = common::TYPES.map(Format::Dense);
    for format in
        dense.into_iter().chain([affine(8, 64), affine(4, 32), affine(4, 64), Format::Ternary])
    {
        let (weights, held) = pack(format, &floats);
        let expected = product_in_f64(&x, &held);
        print!("{format:?}: format {:.1e}", relative_rms(&expected, &product_in_f64(&x, &floats)));
        let int8 = (!dense.contains(&format)).then_some((Precision::Int8, 1e-2));
        for (precision, bound) in [(Precision::F32, 5e-7)].into_iter().chain(int8) {
            let mut y = [0.0f32; M * N];
            Gemm::new(&x, M, &weights).precision(precision).run(&Serial, &mut y).unwrap();
            let error = relative_rms(&y, &expected);
            print!(", {precision:?} {error:.1e}");
            assert!(error < bound);
        }
        println!();
    }
}
