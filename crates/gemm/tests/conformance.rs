//! One compact suite, small enough for emulators: every path that this CPU has gives the portable
//! path's bits. It prints the paths and a digest of the results, which is the same on every CPU.

mod common;

use std::hash::{DefaultHasher, Hash, Hasher};

use common::{
    ACTIVATIONS, Float, Layer, bits, fit, methods, packers, path, reference, round, uniform,
};
use fastrand::Rng;
use half::f16;
use spinpark_gemm::{BlockType, Dtype, Format, Gemm, Packer, Precision, with_dtype};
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
            let (experts, k) = (if index == 7 { 3 } else { 1 }, fit(format, k));
            let layer = Layer::random(&mut rng, format, experts, n, k);
            let ids: Vec<_> = (0..m).map(|_| rng.u32(..experts as u32)).collect();
            let (x, bias, old) = (
                uniform(&mut rng, m * k),
                uniform(&mut rng, experts * n),
                uniform(&mut rng, m * n),
            );
            // The kernels write a plain `y` themselves. The other options take turns.
            turns += 1;
            for turn in [0, turns] {
                let (element, activation) = (Dtype::ALL[turn % 3], ACTIVATIONS[turn % 5]);
                let run = |packer: &Packer, y_type: Dtype| {
                    with_dtype!(T = element => with_dtype!(Y = y_type => {
                        let (weights, x, bias) = (layer.pack(packer), T::all(&x), T::all(&bias));
                        let mut y = Y::all(&round(element, &old));
                        let gemm = Gemm::new(&x, m, &weights).precision(precision);
                        let gemm = if activation == ACTIVATIONS[0] { gemm } else { gemm.bias(&bias) };
                        let gemm = gemm.activation(activation).accumulate(turn % 2 == 1);
                        if experts > 1 { gemm.gather(&ids, 1) } else { gemm }.run(&Serial, &mut y).unwrap();
                        bits(&y)
                    }))
                };
                let case = format!("{format:?} {precision:?} {activation:?} {m}x{k}x{n}");
                assert_paths_agree(&case, element, run).hash(&mut digest);
            }
        }
    }
    epilogues(&mut rng).hash(&mut digest);
    let paths: Vec<_> = packers().iter().map(path).collect();
    if std::env::var_os("SPINPARK_ISA").is_none() {
        assert_eq!(paths.last(), Some(&path(&Packer::new())), "the default is the best path");
    }
    println!("\npaths: {}\ndigest: {:016x}", paths.join(" "), digest.finish());
}

/// `run` gives `y` in the type that it is asked for.
fn assert_paths_agree(
    case: &str,
    y_type: Dtype,
    run: impl Fn(&Packer, Dtype) -> Vec<u32>,
) -> Vec<u32> {
    let packers = packers();
    let portable = run(&packers[0], y_type);
    // Bochs 2.7 rounds f16 ties away from zero. Only there may a tie come out one step larger.
    let lenient = y_type == Dtype::F16 && std::env::var_os("SPINPARK_TEST_BOCHS").is_some();
    let unrounded = if lenient { run(&packers[0], Dtype::F32) } else { vec![] };
    let away = |at: usize| {
        let value = f32::from_bits(*unrounded.get(at)?);
        let nearest = f16::from_f32_const(value); // in software
        let larger = f16::from_bits(nearest.to_bits().wrapping_add(1)).to_f32();
        (nearest.to_f32().midpoint(larger) == value).then_some(larger.to_bits())
    };
    for packer in &packers[1..] {
        let y = run(packer, y_type);
        let differs = (0..y.len()).find(|&at| y[at] != portable[at] && Some(y[at]) != away(at));
        assert_eq!(differs, None, "{case} {y_type:?} on {}", path(packer));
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
            results.extend(assert_paths_agree(&format!("{activation:?} n={n}"), y_type, |packer, y_type| {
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

/// One output column whose weights all have the same code.
fn assert_exact_sum(format: Format, code: u8, k: usize, weight: f32) {
    let mut layer = Layer::random(&mut Rng::with_seed(0), format, 1, 1, k);
    layer.codes.fill(code);
    layer.scales.fill(1.0);
    layer.biases.fill(0.0);
    let x = [vec![127.0; k], vec![-127.0; k]].concat();
    for packer in packers() {
        let mut y = [0.0; 2];
        Gemm::new(&x, 2, &layer.pack(&packer))
            .precision(Precision::Int8)
            .run(&Serial, &mut y)
            .unwrap();
        assert_eq!(
            y,
            [127.0, -127.0].map(|x| x * weight * k as f32),
            "{format:?}, code {code}: {packer:?}"
        );
    }
}

#[test]
fn integer_sums_never_saturate() {
    for (bits, group) in [(2, 64), (3, 64), (4, 64), (4, 128), (5, 64), (6, 64), (8, 64), (8, 128)]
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
