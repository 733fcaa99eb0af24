//! Seeded random products in every format: right against f64, and the same bits however they run.

mod common;

use common::{
    ACTIVATIONS, Float, Layer, bits, crowded, fit, formats, packers, reference, round, uniform,
};
use fastrand::Rng;
use spinpark_gemm::{BlockType, Dtype, Format, Gemm, Packer, Precision, Weights, with_dtype};
use spinpark_pool::{Executor, Pool, Serial};

/// Unoptimised, as under the sanitizer, all would take half an hour. One of each kernel stands in.
fn methods() -> Vec<(Format, Precision)> {
    let some = vec![
        (Format::F16, Precision::F32),
        (Format::Affine { bits: 3, group: 128 }, Precision::F32),
        (Format::Ternary, Precision::Int8),
        (Format::Blocks(BlockType::Q4_K), Precision::Int8),
    ];
    if cfg!(debug_assertions) { some } else { common::methods() }
}

/// Mostly small, sometimes up to `max`.
fn size(rng: &mut Rng, max: usize) -> usize {
    let limit = max >> rng.u32(..4);
    rng.usize(..=limit)
}

fn product(gemm: Gemm<'_>, executor: &dyn Executor, len: usize) -> Vec<u32> {
    let mut y = vec![f32::NAN; len];
    gemm.run(executor, &mut y).unwrap();
    bits(&y)
}

#[test]
fn products_with_every_option_agree_with_f64() {
    let (mut rng, pool) = (Rng::with_seed(1), crowded(3));
    for (format, precision) in methods() {
        for round in 0..30 {
            let (m, n, k) =
                (size(&mut rng, 30), size(&mut rng, 150), fit(format, size(&mut rng, 700)));
            let (experts, uses) =
                if round % 3 == 0 { (rng.usize(1..5), rng.usize(1..4)) } else { (1, 1) };
            let layer = Layer::random(&mut rng, format, experts, n, k);
            let ids: Vec<_> = (0..m * uses).map(|_| rng.u32(..experts as u32)).collect();
            let (x_stride, y_stride) = (k + rng.usize(..3), n + rng.usize(..3));
            let (x, bias) = (uniform(&mut rng, m * x_stride), uniform(&mut rng, experts * n));
            let old = uniform(&mut rng, m * uses * y_stride);
            let (activation, accumulate) = (ACTIVATIONS[round % 5], rng.bool());

            let weights = layer.pack(&Packer::new());
            let gemm = Gemm::new(&x, m, &weights)
                .x_stride(x_stride)
                .y_stride(y_stride)
                .precision(precision);
            let gemm = gemm.bias(&bias).activation(activation).accumulate(accumulate);
            let mut y = old.clone();
            if round % 3 == 0 { gemm.gather(&ids, uses) } else { gemm }.run(&pool, &mut y).unwrap();

            for (at, (&y, &old)) in y.iter().zip(&old).enumerate() {
                let (row, column) = (at / y_stride, at % y_stride);
                if column >= n {
                    assert_eq!(y, old, "a gap between rows was written");
                    continue;
                }
                let output = ids[row] as usize * n + column;
                let (sum, error) =
                    reference::in_f64(&layer, output, &x[row / uses * x_stride..][..k], precision);
                let value = reference::activate(activation, sum + f64::from(bias[output]));
                let expected = value + if accumulate { f64::from(old) } else { 0.0 };
                // No activation's slope exceeds 1.2.
                let bound = 1.2 * error + 5e-7 * (1.0 + value.abs());
                assert!(
                    (f64::from(y) - expected).abs() <= bound,
                    "{gemm:?}: y[{row}, {column}] is {y}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn every_instruction_set_follows_the_defined_arithmetic() {
    let mut rng = Rng::with_seed(2);
    for (format, precision) in methods() {
        for _ in 0..8 {
            let (m, n, k) =
                (size(&mut rng, 26), size(&mut rng, 90), fit(format, size(&mut rng, 1100)));
            let (layer, x) = (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, m * k));
            let output =
                |at: usize| reference::as_defined(&layer, at % n, &x[at / n * k..][..k], precision);
            let expected = bits(&Vec::from_iter((0..m * n).map(output)));
            for packer in packers() {
                let weights = layer.pack(&packer);
                let gemm = Gemm::new(&x, m, &weights).precision(precision);
                assert!(product(gemm, &Serial, m * n) == expected, "{gemm:?}");
            }
        }
    }
}

/// At such a k, packed and unpacked panels have gaps between them, and `x` may be copied. The last
/// shapes' unpacked weights fill the scratch.
#[test]
fn a_power_of_two_of_inputs_gives_the_defined_bits() {
    let (mut rng, pool) = (Rng::with_seed(10), crowded(2));
    for (format, precision) in methods() {
        for (m, n, k) in [
            (1, 20, 2048),
            (1, 130, 2048),
            (13, 33, 2048),
            (9, 390, 1024),
            (75, 64, 512),
            (40, 270, 128),
        ] {
            let k = fit(format, k);
            let (layer, x) = (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, m * k));
            let output =
                |at: usize| reference::as_defined(&layer, at % n, &x[at / n * k..][..k], precision);
            let expected = bits(&Vec::from_iter((0..m * n).map(output)));
            let weights = layer.pack(&Packer::new());
            let gemm = Gemm::new(&x, m, &weights).precision(precision);
            for executor in [&Serial as &dyn Executor, &pool] {
                assert!(product(gemm, executor, m * n) == expected, "{gemm:?}");
            }
        }
    }
}

/// Each size of tile is compiled on its own, and writes a plain `y` itself.
#[test]
fn every_tile_writes_its_outputs_and_no_others() {
    let (mut rng, most_rows) = (Rng::with_seed(8), 25);
    for (format, precision) in methods() {
        for n in (0..8).flat_map(|panels| [16 * panels + 7, 16 * panels + 16]) {
            let k = fit(format, 21 + n % 50);
            let (layer, x) =
                (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, most_rows * k));
            let output = |at: usize| match (at / (n + 1), at % (n + 1)) {
                (_, column) if column == n => f32::MAX,
                (row, column) => {
                    reference::as_defined(&layer, column, &x[row * k..][..k], precision)
                }
            };
            let expected = Vec::from_iter((0..most_rows * (n + 1)).map(output));
            for weights in packers().iter().map(|packer| layer.pack(packer)) {
                for m in 1..=most_rows {
                    let gemm =
                        Gemm::new(&x[..m * k], m, &weights).precision(precision).y_stride(n + 1);
                    let mut y = vec![f32::MAX; m * (n + 1)];
                    gemm.run(&Serial, &mut y).unwrap();
                    assert!(bits(&y) == bits(&expected[..y.len()]), "{gemm:?}");
                }
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_on_any_threads() {
    let mut rng = Rng::with_seed(3);
    let executors: [&dyn Executor; 4] = [&Serial, &Pool::new(2), &Pool::new(16), &crowded(7)];
    for (format, precision) in methods() {
        // The last is cut into several batches of rows and several spans of k.
        for (m, n, k) in [(40, 333, 600), (130, 40, 70), (250, 70, 4500)] {
            let k = fit(format, k);
            let (x, bias) = (uniform(&mut rng, m * k), uniform(&mut rng, n));
            let weights = Layer::random(&mut rng, format, 1, n, k).pack(&Packer::new());
            let rows = |first: usize, m: usize| {
                Gemm::new(&x[first * k..][..m * k], m, &weights)
                    .precision(precision)
                    .bias(&bias)
                    .activation(ACTIVATIONS[2])
            };
            let alone: Vec<_> = (0..m).flat_map(|row| product(rows(row, 1), &Serial, n)).collect();
            for count in (1..=14).chain([1, 1, 19, m, m, m, m]) {
                let first = rng.usize(..=m - count);
                let gemm = rows(first, count).max_threads(rng.usize(..5));
                let y = product(gemm, executors[rng.usize(..4)], count * n);
                assert!(y == alone[first * n..][..count * n], "{gemm:?}");
            }
        }
    }
}

#[test]
fn quantized_weights_in_f32_equal_their_dense_form() {
    let mut rng = Rng::with_seed(4);
    for format in formats() {
        let (n, k) = (50, fit(format, 555));
        let layer = Layer::random(&mut rng, format, 1, n, k);
        let (packed, dense) = (
            layer.pack(&Packer::new()),
            Weights::dense(&Serial, &layer.dequantized(), n, k).unwrap(),
        );
        for m in [1, 3, 20] {
            let x = uniform(&mut rng, m * k);
            assert!(
                product(Gemm::new(&x, m, &packed), &Serial, m * n)
                    == product(Gemm::new(&x, m, &dense), &Serial, m * n)
            );
        }
    }
}

#[test]
fn half_precision_operands_are_widened_exactly_and_rounded_once() {
    let mut rng = Rng::with_seed(5);
    for (format, precision) in methods() {
        let (m, n, k) = (7, 37, fit(format, 150));
        let weights = Layer::random(&mut rng, format, 1, n, k).pack(&Packer::new());
        for (x_type, y_type) in Dtype::ALL.into_iter().flat_map(|x| Dtype::ALL.map(|y| (x, y))) {
            let (x, bias) =
                (round(x_type, &uniform(&mut rng, m * k)), round(x_type, &uniform(&mut rng, n)));
            let old = round(y_type, &uniform(&mut rng, m * n));
            let mut wide = old.clone();
            Gemm::new(&x, m, &weights)
                .precision(precision)
                .bias(&bias)
                .accumulate(true)
                .run(&Serial, &mut wide)
                .unwrap();
            with_dtype!(X = x_type => with_dtype!(Y = y_type => {
                let (x, bias, mut y) = (X::all(&x), X::all(&bias), Y::all(&old));
                Gemm::new(&x, m, &weights).precision(precision).bias(&bias).accumulate(true).run(&Serial, &mut y).unwrap();
                assert_eq!(bits(&y), bits(&Y::all(&wide)), "{format:?} {x_type:?} {y_type:?}");
            }));
        }
    }
}

#[test]
fn gathered_rows_equal_plain_products_whatever_the_order_of_ids() {
    let (mut rng, pool) = (Rng::with_seed(6), crowded(3));
    for (format, precision) in methods() {
        for (m, uses, k) in [(1, 8, 100), (9, 8, 100), (50, 1, 100), (100, 3, 3000)] {
            let (experts, n, k) = (6, 40, fit(format, k));
            let stack = Layer::random(&mut rng, format, experts, n, k).pack(&Packer::new());
            let x = uniform(&mut rng, m * k);
            let alone = |(row, id): (usize, &u32)| {
                let gemm = Gemm::new(&x[row / uses * k..][..k], 1, &stack).precision(precision);
                product(gemm.gather(std::slice::from_ref(id), 1), &Serial, n)
            };
            let random: Vec<_> = (0..m * uses).map(|_| rng.u32(..experts as u32)).collect();
            let mut sorted = random.clone();
            sorted.sort_unstable();
            for ids in [random, sorted, vec![0; m * uses]] {
                let gemm = Gemm::new(&x, m, &stack).precision(precision).gather(&ids, uses);
                assert!(
                    product(gemm, &pool, ids.len() * n)
                        == Vec::from_iter(ids.iter().enumerate().flat_map(alone)),
                    "{gemm:?}"
                );
            }
        }
    }
}

#[test]
fn products_run_inside_tasks_and_from_several_callers() {
    let (mut rng, pool) = (Rng::with_seed(7), crowded(3));
    let (m, n, k) = (9, 300, 300);
    let weights = Layer::random(&mut rng, Format::Affine { bits: 4, group: 64 }, 1, n, k)
        .pack(&Packer::new());
    let x = uniform(&mut rng, m * k);
    let gemm = Gemm::new(&x, m, &weights).precision(Precision::Int8);
    let expected = product(gemm, &Serial, m * n);
    let check = || assert!(product(gemm, &pool, m * n) == expected);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| check()));
        pool.run(20, |_, _| check());
        (0..50).for_each(|_| check());
    });
}

/// Like a work-stealing host: starts other work on the calling thread before each job.
struct Reentrant<F>(F);

// SAFETY: the tasks run in order on the caller.
unsafe impl<F: Fn(usize) + Sync> Executor for Reentrant<F> {
    fn threads(&self) -> usize {
        8
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.0(tasks);
        (0..tasks).for_each(|index| task(index, index % 8));
    }
}

#[test]
fn a_host_may_start_a_product_while_another_waits() {
    let mut rng = Rng::with_seed(8);
    let (m, n, k) = (20, 400, 300);
    let weights = Layer::random(&mut rng, Format::Ternary, 1, n, k).pack(&Packer::new());
    let (x, other) = (uniform(&mut rng, m * k), uniform(&mut rng, m * k));
    let host = Reentrant(|_| {
        product(Gemm::new(&other, m, &weights), &Serial, m * n);
        spinpark_gemm::release_workspace();
    });
    let gemm = Gemm::new(&x, m, &weights);
    assert!(product(gemm, &host, m * n) == product(gemm, &Serial, m * n));
    product(gemm.max_threads(3), &Reentrant(|tasks| assert!(tasks <= 3)), m * n);
}

/// The plan cuts such products by rows, by panels and along k.
#[test]
fn extreme_shapes_have_the_defined_bits_on_any_thread_count() {
    let (mut rng, pools) = (Rng::with_seed(7), [crowded(2), crowded(7)]);
    for (format, precision) in methods() {
        for [m, n, k] in
            [[300, 70, 40], [30, 900, 130], [3, 40, 9000], [13, 20, 5000], [2, 17, 20_000]]
                .repeat(2)
        {
            let (m, n, k) = (rng.usize(1..=m), rng.usize(1..=n), fit(format, rng.usize(k / 4..=k)));
            let (layer, x) = (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, m * k));
            let expected: Vec<_> = (0..m * n)
                .map(|at| reference::as_defined(&layer, at % n, &x[at / n * k..][..k], precision))
                .collect();
            for packer in packers() {
                let weights = layer.pack(&packer);
                for executor in [&Serial as &dyn Executor, &pools[0], &pools[1]] {
                    let y =
                        product(Gemm::new(&x, m, &weights).precision(precision), executor, m * n);
                    assert!(y == bits(&expected), "{format:?} {precision:?} {m}x{n}x{k}");
                }
            }
        }
    }
}
