//! Inputs at the edges: empty shapes, extreme values, and operands at the end of memory.

mod common;

use common::{ACTIVATIONS, Float, Layer, bits, fit, methods, packers, reference, uniform};
use fastrand::Rng;
use spinpark_gemm::{Activation, Dtype, Format, Gemm, Precision, Weights, with_dtype};
use spinpark_pool::{Pool, Serial};

/// Calls `test` with a random layer for each format, precision and instruction set. Its `k` may be larger.
fn for_each_path(n: usize, k: usize, test: impl Fn(&mut Rng, &Layer, &Weights, Precision)) {
    let mut rng = Rng::with_seed(k as u64);
    for (format, precision) in methods() {
        let layer = Layer::random(&mut rng, format, 1, n, fit(format, k));
        for packer in packers() {
            test(&mut rng, &layer, &layer.pack(&packer), precision);
        }
    }
}

#[test]
fn the_old_y_is_not_read_and_its_gaps_are_not_written() {
    let (m, n, stride) = (7, 17, 20);
    for_each_path(n, 40, |rng, &Layer { k, .. }, weights, precision| {
        let mut y = vec![f32::NAN; (m - 1) * stride + n];
        Gemm::new(&uniform(rng, m * k), m, weights)
            .precision(precision)
            .y_stride(stride)
            .run(&Serial, &mut y)
            .unwrap();
        assert!(
            y.iter().enumerate().all(|(at, y)| y.is_finite() == (at % stride < n)),
            "{weights:?}"
        );
    });
}

#[test]
fn with_no_k_the_result_is_the_activated_bias() {
    for_each_path(19, 0, |rng, _, weights, precision| {
        let bias = uniform(rng, 19);
        for m in [1, 8] {
            let mut y = vec![f32::NAN; m * 19];
            let gemm = Gemm::new::<f32>(&[], m, weights).x_stride(5).precision(precision);
            gemm.bias(&bias).activation(Activation::Relu).run(&Serial, &mut y).unwrap();
            assert_eq!(y, Vec::from_iter(bias.iter().map(|bias| bias.max(0.0))).repeat(m));
        }
    });
}

#[test]
fn empty_outputs_take_no_time_however_large_the_other_sizes() {
    let (pool, huge) = (Pool::new(2), usize::MAX);
    let nothing: &[f32] = &[];
    for (m, n, k) in [(0, 0, 0), (huge, 0, 0), (0, huge, 0), (0, 0, 1 << 30)] {
        let weights = Weights::dense(&pool, nothing, n, k).unwrap();
        assert_eq!(Gemm::new(nothing, m, &weights).run::<f32>(&pool, &mut []), Ok(()));
    }
}

#[test]
fn a_nan_or_an_infinity_stays_in_its_row() {
    let (m, n) = (8, 20);
    for_each_path(n, 100, |rng, &Layer { k, .. }, weights, precision| {
        let run = |x: &[f32], activation| {
            let mut y = vec![0.0; m * n];
            Gemm::new(x, m, weights)
                .precision(precision)
                .activation(activation)
                .run(&Serial, &mut y)
                .unwrap();
            y
        };
        let poisons = ACTIVATIONS.map(|activation| (f32::NAN, activation));
        for (poison, activation) in poisons
            .into_iter()
            .chain([f32::INFINITY, f32::NEG_INFINITY].map(|p| (p, Activation::Identity)))
        {
            let mut x = uniform(rng, m * k);
            let (clean, at) = (run(&x, activation), rng.usize(..m * k));
            x[at] = poison;
            for (row, (y, clean)) in run(&x, activation).chunks(n).zip(clean.chunks(n)).enumerate()
            {
                assert!(
                    if row == at / k { y.iter().all(|y| !y.is_finite()) } else { y == clean },
                    "{weights:?} {precision:?}"
                );
            }
        }
    });
}

#[test]
fn zero_and_tiny_activation_blocks_give_finite_results() {
    let (n, k) = (16, 256);
    for_each_path(n, k, |rng, layer, weights, precision| {
        let x = [
            vec![0.0; k],
            vec![1e-40; k],
            [vec![0.0; 64], vec![-1e-40; 64], uniform(rng, 128)].concat(),
        ]
        .concat();
        let mut y = vec![f32::NAN; 3 * n];
        Gemm::new(&x, 3, weights).precision(precision).run(&Serial, &mut y).unwrap();
        for (at, &y) in y.iter().enumerate() {
            let (expected, error) =
                reference::in_f64(layer, at % n, &x[at / n * k..][..k], precision);
            assert!((f64::from(y) - expected).abs() <= error + 1e-35, "{weights:?}: {y}");
        }
    });
}

#[test]
fn activations_are_accurate_over_their_whole_range() {
    let sweep = (-100_000..=100_000).map(|step| step as f32 * 1e-3);
    let magnitudes = (-120..=127).flat_map(|power| [2f32.powi(power), -1.9 * 2f32.powi(power)]);
    let v: Vec<_> = sweep.chain(magnitudes).chain([f32::INFINITY]).collect();
    let weights = Weights::dense::<f32>(&Serial, &[], v.len(), 0).unwrap();
    for activation in ACTIVATIONS {
        let mut y = vec![0.0; v.len()];
        Gemm::new::<f32>(&[], 1, &weights)
            .bias(&v)
            .activation(activation)
            .run(&Serial, &mut y)
            .unwrap();
        for (&v, &y) in v.iter().zip(&y) {
            let (v, y, expected) =
                (f64::from(v), f64::from(y), reference::activate(activation, v.into()));
            // Far down the negative tail, rounding the exponent costs relative accuracy.
            let relative = if v > -1.0 { 4e-7 } else { 2e-5 };
            let bound = (relative * expected.abs()).min(4e-7 * v.abs()).max(1e-35);
            assert!(
                y == expected || (y - expected).abs() <= bound,
                "{activation:?}({v}) is {y}, not {expected}"
            );
        }
    }
}

#[test]
fn narrowing_y_rounds_to_even_and_keeps_special_values() {
    let mut rng = Rng::with_seed(1);
    let ties = (0..3000).flat_map(|_| {
        [0x8000, 0x1000].map(|tie: u32| f32::from_bits(rng.u32(..) & !(2 * tie - 1) | tie))
    });
    let v: Vec<_> = ties
        .chain([f32::MAX, 65_520.0, 6e-8, f32::from_bits(0x7fff_ffff), f32::NEG_INFINITY])
        .collect();
    for packer in packers() {
        let weights = Layer::random(&mut rng, Format::F32, 1, v.len(), 0).pack(&packer);
        for y_type in [Dtype::F16, Dtype::Bf16] {
            with_dtype!(Y = y_type => {
                let mut y = vec![Y::default(); v.len()];
                Gemm::new::<f32>(&[], 1, &weights).bias(&v).run(&Serial, &mut y).unwrap();
                assert!(bits(&y) == bits(&Y::all(&v)), "{weights:?} {y_type:?}");
            });
        }
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod mapped {
    use spinpark_gemm::{Affine, Dense, Ternary};

    use super::*;

    /// Zeroed memory that ends at an unreadable page. Untouched pages cost nothing; none is freed.
    fn guarded<T>(len: usize) -> &'static mut [T] {
        const PAGE: usize = 1 << 16;
        let bytes = len * size_of::<T>();
        let usable = bytes.next_multiple_of(PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a fresh mapping, whose usable part is handed out once, as plain numbers.
        unsafe {
            let map =
                libc::mmap(std::ptr::null_mut(), usable + PAGE, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(map, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            std::slice::from_raw_parts_mut(map.byte_add(usable - bytes).cast(), len)
        }
    }

    fn guard<T: Copy>(values: &[T]) -> &'static mut [T] {
        let guarded = guarded(values.len());
        guarded.copy_from_slice(values);
        guarded
    }

    #[test]
    fn nothing_is_read_or_written_past_an_operand() {
        for (m, n, k) in
            [(1, 17, 64), (7, 5, 192), (3, 33, 576), (2, 15, 37), (7, 19, 21), (2, 9, 1101)]
        {
            for_each_path(n, k, |rng, &Layer { k, .. }, weights, precision| {
                with_dtype!(T = Dtype::ALL[rng.usize(..3)] => {
                    let (x, bias) = (T::all(&uniform(rng, m * k)), T::all(&uniform(rng, n)));
                    let (mut plain, y) = (vec![T::default(); m * n], guarded::<T>(m * n));
                    Gemm::new(&x, m, weights).precision(precision).bias(&bias).accumulate(true).run(&Serial, &mut plain).unwrap();
                    Gemm::new(guard(&x), m, weights).precision(precision).bias(guard(&bias)).accumulate(true).run(&Serial, y).unwrap();
                    assert_eq!(bits(y), bits(&plain));
                });
            });
            let (floats, groups) = (guarded::<f32>(n * k), guarded::<f32>(n * k.div_ceil(64)));
            let sources: [spinpark_gemm::Source<'_>; 7] = [
                Dense::new(floats, n, k).into(),
                Dense::new(floats, n, k).transposed().into(),
                Affine::codes(guarded(n * k), groups, groups, n, k).into(),
                Affine::mlx(guarded(n * (3 * k).div_ceil(32)), groups, groups, n, k).bits(3).into(),
                Ternary::from_floats(floats, n, k).into(),
                Ternary::cortex(guarded((n * k).div_ceil(4)), &[1.0], n, k).into(),
                Ternary::hugging_face(guarded(n.div_ceil(4) * k), &[1.0], n, k).into(),
            ];
            assert!(sources.into_iter().all(|source| Weights::pack(&Serial, source).is_ok()));
        }
    }

    #[test]
    fn strides_of_2_to_the_31_work() {
        const STRIDE: usize = 1 << 31;
        let (matrix, y) = (guarded::<f32>(2 * STRIDE + 4), guarded::<f32>(2 * STRIDE + 3));
        for row in 0..3 {
            matrix[row * STRIDE..][..4].fill(row as f32 + 1.0);
        }
        let weights = Weights::pack(&Serial, Dense::new(matrix, 3, 4).stride(STRIDE)).unwrap();
        Gemm::new(matrix, 3, &weights).x_stride(STRIDE).y_stride(STRIDE).run(&Serial, y).unwrap();
        assert_eq!((&y[..3], &y[2 * STRIDE..]), (&[4.0, 8.0, 12.0][..], &[12.0, 24.0, 36.0][..]));
    }
}
