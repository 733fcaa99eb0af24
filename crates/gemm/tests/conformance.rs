//! One compact suite, small enough for emulators: every path that this CPU has gives the portable
//! path's bits. It prints the paths and a digest of the results, which is the same on every CPU.

mod common;

use std::hash::{DefaultHasher, Hash, Hasher};

use common::{
    ACTIVATIONS, Float, Format, Layer, TYPES, Type, bits, methods, packers, path, reference,
    uniform,
};
use fastrand::Rng;
use half::f16;
use spinpark_gemm::{Gemm, Packer, Precision};
use spinpark_pool::Serial;

/// Every tile height, alone and in strips, with and without decoding to scratch. The widths give
/// whole and partial strips of panels, and the depths whole and partial blocks, groups and steps.
/// The last four are split over k.
const SHAPES: [(usize, usize, usize); 17] = [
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
    (1, 9, 2100),
    (2, 3, 1100),
    (3, 5, 1030),
    (4, 17, 1025),
];

#[test]
fn every_path_gives_the_portable_bits() {
    let (mut rng, mut digest, mut turns) = (Rng::with_seed(1), DefaultHasher::new(), 0);
    for (format, precision) in methods() {
        for (index, (m, n, k)) in SHAPES.into_iter().enumerate() {
            let experts = if index == 7 { 3 } else { 1 };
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
                let (element, activation) = (TYPES[turn % 3], ACTIVATIONS[turn % 5]);
                let run = |packer: &Packer, y_type: Type| {
                    with_type!(T = element => with_type!(Y = y_type => {
                        let (weights, x, bias) = (layer.pack(packer), T::all(&x), T::all(&bias));
                        let mut y = Y::all(&element.round(&old));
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
    y_type: Type,
    run: impl Fn(&Packer, Type) -> Vec<u32>,
) -> Vec<u32> {
    let packers = packers();
    let portable = run(&packers[0], y_type);
    // Bochs 2.7 rounds f16 ties away from zero. Only there may a tie come out one step larger.
    let lenient = y_type == Type::F16 && std::env::var_os("SPINPARK_TEST_BOCHS").is_some();
    let unrounded = if lenient { run(&packers[0], Type::F32) } else { vec![] };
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
        let layer = Layer::random(rng, Format::Dense(Type::F32), 1, n, 0);
        let mut bias: Vec<_> =
            uniform(rng, n).iter().map(|v| v * (1 << rng.u32(..16)) as f32 / 256.0).collect();
        bias[..special.len()].copy_from_slice(&special);
        for (activation, y_type) in
            ACTIVATIONS.into_iter().flat_map(|activation| TYPES.map(|y| (activation, y)))
        {
            results.extend(assert_paths_agree(&format!("{activation:?} n={n}"), y_type, |packer, y_type| {
                with_type!(T = y_type => {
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
        let (layer, x) =
            (Layer::random(&mut rng, Format::Dense(Type::F32), 1, n, k), uniform(&mut rng, m * k));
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

/// Narrow f32 weights have a kernel for one row: every width, with each count of whole blocks that
/// a tile can have, and with and without a short one.
#[test]
fn one_row_of_a_narrow_product_follows_the_defined_arithmetic() {
    let mut rng = Rng::with_seed(3);
    let narrowest =
        [1, 8, 17, 24].map(|n| [513, 1024, 1300, 1536, 2047, 2048, 2100].map(|k| (n, k)));
    for (n, k) in narrowest.concat().into_iter().chain((2..=73).map(|n| (n, 520))) {
        let (layer, x) =
            (Layer::random(&mut rng, Format::Dense(Type::F32), 1, n, k), uniform(&mut rng, k));
        let output = |column| reference::as_defined(&layer, column, &x, Precision::F32);
        let expected = Vec::from_iter((0..n).map(output));
        for packer in packers() {
            let mut y = vec![f32::NAN; n];
            Gemm::new(&x, 1, &layer.pack(&packer)).run(&Serial, &mut y).unwrap();
            assert_eq!(y, expected, "1x{n}x{k} on {}", path(&packer));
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
            assert_exact_sum(
                Format::Affine { bits, group, scales: Type::F32 },
                code,
                group,
                code.into(),
            );
        }
    }
    assert_exact_sum(Format::Ternary, 2, 8192, 1.0);
    assert_exact_sum(Format::Ternary, 0, 8192, -1.0);
}
