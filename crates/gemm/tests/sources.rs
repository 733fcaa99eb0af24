//! Each way of giving weights yields the matrix that it describes.

mod common;

use common::{Float, Layer, crowded, fit, formats, packers, round, uniform};
use fastrand::Rng;
use spinpark_gemm::{
    Affine, Dense, Dtype, Format, Gemm, Packer, Quantizer, Ternary, Weights, with_dtype,
};
use spinpark_pool::Serial;

const SHAPES: [(usize, usize, usize); 6] =
    [(1, 1, 1), (1, 16, 64), (2, 17, 33), (3, 6, 7), (2, 70, 301), (1, 5, 1100)];

/// The `[experts, n, k]` matrix, read back through products with the identity.
fn unpack(weights: &Weights) -> Vec<f32> {
    let (experts, n, k) = (weights.experts(), weights.n(), weights.k());
    let identity: Vec<f32> = (0..k * k).map(|at| u8::from(at / k == at % k).into()).collect();
    let ids: Vec<_> = (0..k * experts).map(|at| (at % experts) as u32).collect();
    let mut y = vec![f32::NAN; k * experts * n];
    Gemm::new(&identity, k, weights).gather(&ids, experts).run(&Serial, &mut y).unwrap();
    (0..y.len()).map(|at| y[at % k * experts * n + at / k]).collect()
}

#[test]
fn dense_weights_pack_from_either_order_with_any_stride() {
    let (mut rng, pool) = (Rng::with_seed(1), crowded(3));
    // One value is refilled throughout, so nothing stale may show.
    let mut weights = Weights::dense(&pool, &[f32::NAN; 40_000], 200, 200).unwrap();
    for (experts, n, k) in SHAPES {
        for element in Dtype::ALL {
            let expected = round(element, &uniform(&mut rng, experts * n * k));
            let mut by_n = vec![f32::NAN; experts * n * (k + 3)];
            let mut by_k = vec![f32::NAN; experts * k * (n + 5)];
            for (at, &weight) in expected.iter().enumerate() {
                by_n[at / k * (k + 3) + at % k] = weight;
                by_k[(at / k / n * k + at % k) * (n + 5) + at / k % n] = weight;
            }
            with_dtype!(T = element => {
                let (by_n, by_k) = (T::all(&by_n), T::all(&by_k));
                for source in [Dense::new(&by_n, n, k).stride(k + 3), Dense::new(&by_k, n, k).transposed().stride(n + 5)] {
                    weights.refill(&pool, source.experts(experts)).unwrap();
                    assert!(unpack(&weights) == expected, "{source:?}");
                }
            });
        }
    }
}

#[test]
fn affine_weights_pack_from_bit_streams_and_from_bytes() {
    let (mut rng, pool) = (Rng::with_seed(2), crowded(3));
    // As above, nothing stale may show.
    let mut weights = Weights::dense(&pool, &[f32::NAN; 40_000], 200, 200).unwrap();
    for (experts, n, k) in SHAPES {
        for (bits, group) in [(2, 32), (3, 128), (4, 64), (5, 32), (6, 64), (8, 128)] {
            let layer = Layer::random(&mut rng, Format::Affine { bits, group }, experts, n, k);
            // The bits past a row's end are set, and must be ignored.
            let row_bits = (k * bits as usize).next_multiple_of(32);
            let mut stream = vec![u32::MAX; experts * n * row_bits / 32];
            for (at, code) in layer.codes.iter().enumerate() {
                for bit in (0..bits as usize).filter(|bit| code >> bit & 1 == 0) {
                    let position = at / k * row_bits + at % k * bits as usize + bit;
                    stream[position / 32] ^= 1 << (position % 32);
                }
            }
            let Layer { codes, scales, biases, .. } = &layer;
            for source in [
                Affine::mlx(&stream, scales, biases, n, k),
                Affine::codes(codes, scales, biases, n, k),
            ] {
                let source = source.bits(bits).group(group).experts(experts);
                let mut floats = vec![0.0; codes.len()];
                source.dequantize(&mut floats).unwrap();
                assert!(floats == layer.dequantized(), "{source:?}");
                weights.refill(&pool, source).unwrap();
                assert!(unpack(&weights) == floats, "{source:?}");
            }
        }
    }
}

#[test]
fn quantizing_lands_within_a_step_of_every_weight() {
    let (mut rng, pool) = (Rng::with_seed(3), crowded(3));
    for (experts, n, k) in SHAPES.into_iter().chain([(1, 0, 5), (1, 5, 0)]) {
        for (bits, group) in [(2, 64), (3, 32), (4, 128), (5, 64), (6, 128), (8, 32)] {
            let rows = uniform(&mut rng, experts * n * k);
            let quantizer = Quantizer::new().bits(bits).group(group).experts(experts);
            let quantized = quantizer.quantize(&pool, &rows, n, k).unwrap();
            let mut back = vec![0.0f32; rows.len()];
            quantized.source().dequantize(&mut back).unwrap();
            // The grid is stretched to pass through zero, which can leave the far end a step short.
            let step = 2.0 / ((1 << bits) - 1) as f32;
            assert!(
                rows.iter().zip(&back).all(|(a, b)| (a - b).abs() <= 1.01 * step),
                "{quantized:?}"
            );
        }
    }
}

#[test]
fn ternary_weights_pack_from_cortex_and_hugging_face_bytes() {
    let mut rng = Rng::with_seed(4);
    for (experts, n, k) in SHAPES {
        let mut layer = Layer::random(&mut rng, Format::Ternary, experts, n, k);
        layer.scales = [0.25, -2.0, 8.0][..experts].to_vec();
        assert!(unpack(&layer.pack(&Packer::new())) == layer.dequantized());

        let rows = n.div_ceil(4);
        let mut bytes = vec![0; experts * rows * k];
        for (at, code) in layer.codes.iter().enumerate() {
            let (expert, row) = (at / k / n, at / k % n);
            bytes[(expert * rows + row % rows) * k + at % k] |= code << (row / rows * 2);
        }
        let divisors: Vec<_> = layer.scales.iter().map(|scale| 1.0 / scale).collect();
        for source in [
            Ternary::hugging_face(&bytes, &divisors, n, k),
            Ternary::hugging_face_auto(&bytes, &layer.scales, n, k),
        ] {
            assert!(
                unpack(&Weights::pack(&Serial, source.experts(experts)).unwrap())
                    == layer.dequantized()
            );
        }
    }
}

#[test]
fn floats_become_ternary_as_bitnet_rounds_them() {
    let mut rng = Rng::with_seed(5);
    for (experts, n, k) in SHAPES {
        let floats = uniform(&mut rng, experts * n * k);
        let round = |matrix: &[f32]| {
            let scale = (matrix.iter().map(|w| f64::from(w.abs())).sum::<f64>()
                / matrix.len() as f64) as f32;
            Vec::from_iter(
                matrix.iter().map(|w| (w / scale).round_ties_even().clamp(-1.0, 1.0) * scale),
            )
        };
        let weights =
            Weights::pack(&Serial, Ternary::from_floats(&floats, n, k).experts(experts)).unwrap();
        assert!(unpack(&weights) == Vec::from_iter(floats.chunks(n * k).flat_map(round)));
    }
    for (floats, expected) in
        [([0.5, -0.5, 2.0], [0.0, 0.0, 1.0]), ([0.0, 0.0, 9e-6], [0.0, 0.0, 1e-5])]
    {
        assert_eq!(
            unpack(&Weights::pack(&Serial, Ternary::from_floats(&floats, 1, 3)).unwrap()),
            expected
        );
    }
}

#[test]
fn packed_weights_are_no_larger_than_their_sources_but_for_small_gaps() {
    let (mut rng, n) = (Rng::with_seed(6), 48);
    let affine = |bits| Format::Affine { bits, group: 64 };
    for (format, scale_type, bits_per_weight) in [
        (Format::F32, Dtype::F32, 32.0),
        (Format::Bf16, Dtype::F32, 16.0),
        (affine(2), Dtype::F16, 2.5),
        (affine(3), Dtype::Bf16, 3.5),
        (affine(4), Dtype::F16, 4.5),
        (affine(4), Dtype::F32, 5.0),
        (affine(5), Dtype::F16, 5.5),
        (affine(6), Dtype::F16, 6.5),
        (affine(8), Dtype::Bf16, 8.5),
        (Format::Ternary, Dtype::F32, 2.0),
    ] {
        for (k, growth) in [(2624, 1.0), (2048, 1.01)] {
            let bytes = Layer { scale_type, ..Layer::random(&mut rng, format, 1, n, k) }
                .pack(&Packer::new())
                .packed_bytes();
            let source = bits_per_weight / 8.0 * (n * k) as f64 + 64.0;
            assert!(bytes as f64 <= growth * source, "{format:?} with k = {k}");
        }
    }
}

#[test]
fn every_row_reads_back_as_the_weights_that_products_use() {
    let mut rng = Rng::with_seed(9);
    for (format, packer) in formats()
        .into_iter()
        .flat_map(|format| packers().into_iter().map(move |packer| (format, packer)))
    {
        let (n, k) = (rng.usize(1..40), fit(format, rng.usize(..700)));
        let layer = Layer::random(&mut rng, format, 2, n, k);
        let (weights, mut out) = (layer.pack(&packer), vec![f32::NAN; k]);
        for row in 0..2 * n {
            weights.read_row(row, &mut out).unwrap();
            assert_eq!(out, (0..k).map(|k| layer.weight(row, k)).collect::<Vec<_>>(), "{format:?}");
        }
        assert!(weights.read_row(2 * n, &mut out).unwrap_err().to_string().starts_with("row is"));
        assert!(
            weights
                .read_row(0, &mut vec![0.0; k + 1])
                .unwrap_err()
                .to_string()
                .starts_with("out has")
        );
    }
}
