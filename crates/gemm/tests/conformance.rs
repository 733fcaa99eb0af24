//! One compact suite, small enough for emulators: every path that this CPU has gives the portable
//! path's bits. It prints the paths and a digest of the results, which is the same on every CPU.

mod common;

use std::hash::{DefaultHasher, Hash, Hasher};

use common::{ACTIVATIONS, Float, Layer, bits, fit, methods, packers, path, reference, uniform};
use fastrand::Rng;
use spinpark_gemm::half::bf16;
use spinpark_gemm::{
    Attention, BlockType, Borrowed, Dense, Dtype, Format, Gemm, Heads, Isa, KvCache, Packer,
    Pairing, Precision, RowOp, Weights, with_dtype,
};
use spinpark_pool::Serial;

/// Few rows and many, with and without unpacking to scratch. The widths give whole and partial
/// strips of panels, and the depths whole and partial spans, groups and turns.
const SHAPES: [(usize, usize, usize); 14] = [
    (1, 81, 530),
    (2, 79, 64),
    (3, 70, 33),
    (4, 65, 40),
    (5, 66, 31),
    (6, 67, 20),
    (7, 18, 130),
    (11, 16, 65),
    (17, 40, 33),
    (23, 33, 35),
    (19, 64, 1),
    (39, 3, 515),
    (97, 3, 33),
    (4, 17, 1025),
];

#[test]
fn every_path_gives_the_portable_bits() {
    let (mut rng, mut digest, mut turns) = (Rng::with_seed(1), DefaultHasher::new(), 0);
    for (format, precision) in methods() {
        for (index, (m, n, k)) in SHAPES.into_iter().enumerate() {
            let (experts, k) = (if matches!(index, 5 | 7) { 3 } else { 1 }, fit(format, k));
            // In one shape, each row of `x` goes to two experts.
            let uses = if index == 5 { 2 } else { 1 };
            let layer = Layer::random(&mut rng, format, experts, n, k);
            let ids: Vec<_> = (0..m).map(|_| rng.u32(..experts as u32)).collect();
            let (x, bias, old) = (
                uniform(&mut rng, m / uses * k),
                uniform(&mut rng, experts * n),
                uniform(&mut rng, m * n),
            );
            // The kernels write a plain `y` themselves. The other options take turns.
            turns += 1;
            for turn in [0, turns] {
                let (element, activation) = (Dtype::ALL[turn % 3], ACTIVATIONS[turn % 5]);
                let run = |packer: &Packer| {
                    with_dtype!(T = element => {
                        let (weights, x, bias) = (layer.pack(packer), T::all(&x), T::all(&bias));
                        let mut y = T::all(&old);
                        let gemm = Gemm::new(&x, m / uses, &weights).precision(precision);
                        let gemm = if activation == ACTIVATIONS[0] { gemm } else { gemm.bias(&bias) };
                        let gemm = gemm.activation(activation).accumulate(turn % 2 == 1);
                        if experts > 1 { gemm.gather(&ids, uses) } else { gemm }.run(&Serial, &mut y).unwrap();
                        bits(&y)
                    })
                };
                let case =
                    format!("{format:?} {precision:?} {activation:?} {element:?} {m}x{k}x{n}");
                assert_paths_agree(&case, run).hash(&mut digest);
            }
            if let (0 | 2 | 8, Some(bytes)) = (index, layer.bytes()) {
                let run = |weights: Weights<Borrowed<'_>>| {
                    let mut y = vec![0.0; m * n];
                    Gemm::new(&x, m, &weights).precision(precision).run(&Serial, &mut y).unwrap();
                    bits(&y)
                };
                let case = format!("borrowed {format:?} {precision:?} {m}x{k}x{n}");
                let borrowed = assert_paths_agree(&case, |packer| {
                    run(packer.borrow(layer.source(&bytes, 0)).unwrap())
                });
                assert!(borrowed == run(layer.pack(&Packer::new()).view()), "{case}");
            }
        }
    }
    epilogues(&mut rng).hash(&mut digest);
    attention(&mut rng).hash(&mut digest);
    row_operations(&mut rng).hash(&mut digest);
    let paths: Vec<_> = packers().iter().map(path).collect();
    if std::env::var_os("SPINPARK_ISA").is_none() {
        let best = paths.last().unwrap().trim_end_matches("+bf16");
        assert!(path(&Packer::new()).starts_with(best), "the default is the best path");
    }
    println!("\npaths: {}\ndigest: {:016x}", paths.join(" "), digest.finish());
}

fn assert_paths_agree(case: &str, run: impl Fn(&Packer) -> Vec<u32>) -> Vec<u32> {
    let packers = packers();
    let portable = run(&packers[0]);
    for packer in &packers[1..] {
        assert!(run(packer) == portable, "{case} on {}", path(packer));
    }
    portable
}

/// For what takes no packed weights, and so has one path for each instruction set.
fn assert_isas_agree(case: &str, run: impl Fn(Isa) -> Vec<u32>) -> Vec<u32> {
    let portable = run(Isa::Portable);
    for isa in Isa::available().skip(1) {
        assert!(run(isa) == portable, "{case} on {isa}");
    }
    portable
}

/// Every activation, output type and tail width, over all magnitudes.
fn epilogues(rng: &mut Rng) -> Vec<u32> {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 88.5, -88.5, 65_520.0, 1e-40];
    let mut results = Vec::new();
    for n in 17..=32 {
        let layer = Layer::random(rng, Format::F32, 1, n, 0);
        let mut bias: Vec<_> =
            uniform(rng, n).iter().map(|v| v * (1 << rng.u32(..16)) as f32 / 256.0).collect();
        bias[..special.len()].copy_from_slice(&special);
        for (activation, y_type) in
            ACTIVATIONS.into_iter().flat_map(|activation| Dtype::ALL.map(|y| (activation, y)))
        {
            results.extend(assert_paths_agree(&format!("{activation:?} {y_type:?} n={n}"), |packer| {
                with_dtype!(T = y_type => {
                    let mut y = vec![T::default(); n];
                    Gemm::new::<f32>(&[], 1, &layer.pack(packer)).bias(&bias).activation(activation).run(&Serial, &mut y).unwrap();
                    bits(&y)
                })
            }));
        }
    }
    results
}

/// One query, a few and a prompt, over whole and partial blocks of keys, plain and with every option.
fn attention(rng: &mut Rng) -> Vec<u32> {
    let mut results = Vec::new();
    for (queries, keys, key_size, value_size) in
        [(1, 277, 32, 48), (3, 140, 7, 80), (29, 37, 40, 16)]
    {
        let [q, k, v, mut mask, sinks] =
            [queries * 2 * key_size, keys * key_size, keys * value_size, queries * keys, 2]
                .map(|len| uniform(rng, len));
        mask.iter_mut().step_by(5).for_each(|entry| *entry = f32::NEG_INFINITY);
        for dtype in Dtype::ALL {
            with_dtype!(T = dtype => {
                let (q, mask, mut cache) = (T::all(&q), T::all(&mask), KvCache::new(dtype, 1, key_size, value_size));
                cache.append(Heads::new(&k, keys, 1, key_size), Heads::new(&v, keys, 1, value_size)).unwrap();
                let (q, k, v) = (Heads::new(&q, queries, 2, key_size), T::all(&k), T::all(&v));
                let plain = Attention::new(q, cache.keys(), cache.values());
                let full = Attention::new(q, Heads::new(&k, keys, 1, key_size), Heads::new(&v, keys, 1, value_size));
                let full = full.scale(2.0).causal(true).window(keys - 9).soft_cap(3.0).mask(&mask, keys).sinks(&sinks);
                results.extend(assert_isas_agree(&format!("attention, {queries}x{keys} {dtype:?}"), |isa| {
                    // Rounding would hide the last bits, so only one of the results is narrow.
                    let len = queries * 2 * value_size;
                    let (mut narrow, mut wide) = (vec![T::default(); len], vec![0.0; len]);
                    plain.isa(isa).run(&Serial, &mut narrow).unwrap();
                    full.isa(isa).run(&Serial, &mut wide).unwrap();
                    [bits(&narrow), bits(&wide)].concat()
                }));
            });
        }
    }
    results
}

/// Every operation and type, on part of a vector, on whole ones, and on both.
fn row_operations(rng: &mut Rng) -> Vec<u32> {
    let mut results = Vec::new();
    for (columns, dtype) in
        [5, 112, 83].into_iter().flat_map(|n| Dtype::ALL.map(|dtype| (n, dtype)))
    {
        let (cos, sin) = (uniform(rng, columns / 2 * 2), uniform(rng, columns / 2 * 2));
        let x = Vec::from_iter(uniform(rng, 2 * columns).iter().map(|x| 8.0 * x));
        with_dtype!(T = dtype => {
            let (x, other) = (T::all(&x), T::all(&uniform(rng, 2 * columns)));
            let (weight, bias) = other.split_at(columns);
            let mut ops = vec![
                RowOp::softmax(2, columns),
                RowOp::rms_norm(2, weight, 1e-5),
                RowOp::layer_norm(2, weight, Some(bias), 1e-5),
                RowOp::rotary([2, 1, columns], &cos, &sin, Pairing::Adjacent),
                RowOp::rotary([2, 1, columns], &cos, &sin, Pairing::Halves),
            ];
            ops.extend(ACTIVATIONS.map(|activation| RowOp::gated(2, columns, activation, &other)));
            for (index, op) in ops.iter().enumerate() {
                results.extend(assert_isas_agree(&format!("row operation {index}, {columns} {dtype:?}"), |isa| {
                    let mut y = x.clone();
                    op.isa(isa).run_in_place(&Serial, &mut y).unwrap();
                    let mut apart = x.clone();
                    op.isa(isa).run(&Serial, &x, &mut apart).unwrap();
                    assert_eq!(bits(&apart), bits(&y));
                    bits(&y)
                }));
            }
        });
    }
    results
}

/// Kernels write a plain f32 `y` themselves: every width of the last panel, in one block and in two.
#[test]
fn short_panels_are_stored_whole_and_no_further() {
    let mut rng = Rng::with_seed(2);
    for (n, (m, k)) in (17..=32).flat_map(|n| [(1, 9), (7, 5), (3, 515)].map(|rest| (n, rest))) {
        let (layer, x) = (Layer::random(&mut rng, Format::F32, 1, n, k), uniform(&mut rng, m * k));
        let stride = n + 16;
        let output = |at: usize| match at % stride {
            column if column < n => {
                reference::as_defined(&layer, column, &x[at / stride * k..][..k], Precision::F32)
            }
            _ => 7.0,
        };
        let expected = Vec::from_iter((0..m * stride).map(output));
        for packer in packers() {
            let mut y = vec![7.0; m * stride];
            Gemm::new(&x, m, &layer.pack(&packer)).y_stride(stride).run(&Serial, &mut y).unwrap();
            assert_eq!(y, expected, "{m}x{n}x{k} on {}", path(&packer));
        }
    }
}

/// The bf16 dot product flushes subnormals, which no result may show.
#[test]
fn bf16_is_f32_on_rounded_activations_of_any_size() {
    let (mut rng, (m, n, k)) = (Rng::with_seed(3), (3, 17, 9));
    for (x_exponent, weight_exponent) in
        [(0, 0), (-50, -50), (-55, -55), (-62, -62), (-126, 10), (10, -126), (64, 64)]
    {
        // Sums of these cancel down to their last bits.
        let mut values = |len: usize, exponent: i32| -> Vec<f32> {
            let value = |_| [1.0, -1.0, 0.0][rng.usize(..3)] * (1.0 + rng.f32() / 40.0);
            (0..len)
                .map(value)
                .map(|value| value * 2f32.powi(exponent) / if exponent < -100 { 2.0 } else { 1.0 })
                .collect()
        };
        let (x, weights) = (values(m * k, x_exponent), bf16::all(&values(n * k, weight_exponent)));
        for packer in packers() {
            let weights = packer.pack(&Serial, Dense::new(&weights, n, k)).unwrap();
            let (mut y, mut expected) = (vec![0.0; m * n], vec![0.0; m * n]);
            Gemm::new(&x, m, &weights).precision(Precision::Bf16).run(&Serial, &mut y).unwrap();
            Gemm::new(&bf16::all(&x), m, &weights).run(&Serial, &mut expected).unwrap();
            assert_eq!(
                bits::<f32>(&y),
                bits::<f32>(&expected),
                "2^{x_exponent} by 2^{weight_exponent} on {}",
                path(&packer)
            );
        }
    }
}

/// One output column whose weights all have the same code.
fn assert_exact_sum(format: Format, code: u8, k: usize, weight: f32) {
    let mut layer = Layer::random(&mut Rng::with_seed(0), format, 1, 1, k);
    layer.codes.fill(code);
    layer.scales.fill(1.0);
    layer.biases.fill(0.0);
    // Few rows read the codes as they are packed, and many unpack them.
    for (packer, m) in packers().iter().flat_map(|packer| [(packer, 2), (packer, 26)]) {
        let (x, mut y) = ([vec![127.0; k], vec![-127.0; k]].concat().repeat(m / 2), vec![0.0; m]);
        Gemm::new(&x, m, &layer.pack(packer))
            .precision(Precision::Int8)
            .run(&Serial, &mut y)
            .unwrap();
        let expected = [127.0, -127.0].map(|x| x * weight * k as f32).repeat(m / 2);
        assert_eq!(y, expected, "{format:?}, code {code}: {packer:?}");
    }
}

#[test]
fn integer_sums_never_saturate() {
    for (bits, group) in
        [2, 3, 4, 5, 6, 8].into_iter().flat_map(|bits| [32, 64, 128].map(|group| (bits, group)))
    {
        for code in [0, u8::MAX >> (8 - bits)] {
            assert_exact_sum(Format::Affine { bits, group }, code, group, code.into());
        }
    }
    assert_exact_sum(Format::Ternary, 2, 8192, 1.0);
    assert_exact_sum(Format::Ternary, 0, 8192, -1.0);

    // These bytes give each type's extreme codes. Those that belong to a scale are left alone.
    for (&block_type, byte) in
        BlockType::ALL.iter().flat_map(|known| [0x00, 0xff, 0x77, 0x80].map(|byte| (known, byte)))
    {
        let mut layer =
            Layer::random(&mut Rng::with_seed(0), Format::Blocks(block_type), 1, 1, 256);
        for at in 0..layer.codes.len() {
            let (old, scale) = (layer.codes[at], |layer: &Layer, k| {
                (layer.parts(0, k).scale, layer.parts(0, k).bias)
            });
            let first = at / block_type.block_bytes() * block_type.block_len();
            let scales = |layer: &Layer| {
                Vec::from_iter(
                    (first..first + block_type.block_len()).step_by(16).map(|k| scale(layer, k)),
                )
            };
            let before = scales(&layer);
            layer.codes[at] = byte;
            if scales(&layer) != before {
                layer.codes[at] = old;
            }
        }
        for (packer, x) in
            packers().iter().flat_map(|packer| [(packer, [1.0; 256]), (packer, [-1.0; 256])])
        {
            let mut y = [0.0];
            Gemm::new(&x, 1, &layer.pack(packer))
                .precision(Precision::Int8)
                .run(&Serial, &mut y)
                .unwrap();
            assert_eq!(
                y,
                [reference::as_defined(&layer, 0, &x, Precision::Int8)],
                "{block_type}, {byte:#x}: {packer:?}"
            );
        }
    }
}

#[test]
fn a_last_half_panel_takes_any_rows_over_several_spans() {
    let mut rng = Rng::with_seed(9);
    let (layer, x) = (Layer::random(&mut rng, Format::F32, 1, 24, 520), uniform(&mut rng, 7 * 520));
    let expected = Vec::from_iter((0..7 * 24).map(|at| {
        reference::as_defined(&layer, at % 24, &x[at / 24 * 520..][..520], Precision::F32)
    }));
    for weights in packers().iter().map(|packer| layer.pack(packer)) {
        for m in 1..=7 {
            let mut y = vec![0.0; m * 24];
            Gemm::new(&x[..m * 520], m, &weights).run(&Serial, &mut y).unwrap();
            assert_eq!(y, expected[..m * 24], "{m} rows: {weights:?}");
        }
    }
}
