//! Row operations are right against f64, and have the same bits on every path and thread count.

mod common;

use common::{Float, bits, crowded, reference, uniform};
use fastrand::Rng;
use spinpark_gemm::half::bf16;
use spinpark_gemm::{Activation, Isa, Pairing, RowOp};
use spinpark_pool::Serial;

/// `expected` takes a row's number and its elements.
fn check(op: RowOp<'_>, x: &[f32], columns: usize, expected: impl Fn(usize, &[f64]) -> Vec<f64>) {
    let mut portable = vec![f32::NAN; x.len()];
    op.isa(Isa::Portable).run(&Serial, x, &mut portable).unwrap();
    for (row, (x, y)) in x.chunks(columns).zip(portable.chunks(columns)).enumerate() {
        let expected = expected(row, &Vec::from_iter(x.iter().copied().map(f64::from)));
        let bound = 2e-6 * expected.iter().fold(1e-9, |most, value| value.abs().max(most));
        assert!(
            y.iter().zip(&expected).all(|(&y, expected)| (f64::from(y) - expected).abs() <= bound),
            "row {row} of {op:?}"
        );
    }
    for isa in Isa::available() {
        let (mut in_place, mut rounded) = (x.to_vec(), vec![bf16::NAN; x.len()]);
        op.isa(isa).run_in_place(&crowded(3), &mut in_place).unwrap();
        op.isa(isa).run(&Serial, x, &mut rounded).unwrap();
        let mut apart = vec![f32::NAN; x.len()];
        op.isa(isa).run(&crowded(3), x, &mut apart).unwrap();
        assert!(bits(&apart) == bits(&portable), "{op:?} on {isa}");
        assert!(
            bits(&in_place) == bits(&portable) && bits(&rounded) == bits(&bf16::all(&portable)),
            "{op:?} on {isa}"
        );
    }
}

const SHAPES: [(usize, usize); 5] = [(3, 5), (2, 64), (70, 531), (1, 4096), (300, 112)];

#[test]
fn softmax() {
    let mut rng = Rng::with_seed(1);
    for (rows, columns) in SHAPES {
        let mut x = Vec::from_iter(uniform(&mut rng, rows * columns).iter().map(|x| 1e4 + 8.0 * x));
        x[1] = f32::NEG_INFINITY;
        check(RowOp::softmax(rows, columns), &x, columns, |_, x| {
            let sum: f64 = x.iter().map(|x| (x - 1e4).exp()).sum();
            x.iter().map(|x| (x - 1e4).exp() / sum).collect()
        });
    }
    check(RowOp::softmax(1, 3), &[f32::NEG_INFINITY; 3], 3, |_, _| vec![0.0; 3]);
}

#[test]
fn norms() {
    let mut rng = Rng::with_seed(2);
    for (rows, columns) in SHAPES {
        let (x, weight, bias) = (
            uniform(&mut rng, rows * columns),
            uniform(&mut rng, columns),
            uniform(&mut rng, columns),
        );
        let norm = |x: &[f64], mean: f64| {
            let root =
                (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64 + 1e-3).sqrt();
            Vec::from_iter(
                x.iter().zip(&weight).map(|(x, &weight)| (x - mean) / root * f64::from(weight)),
            )
        };
        check(RowOp::rms_norm(rows, &weight, 1e-3), &x, columns, |_, x| norm(x, 0.0));
        let x = Vec::from_iter(x.iter().map(|x| x + 2.0));
        check(RowOp::layer_norm(rows, &weight, Some(&bias), 1e-3), &x, columns, |_, x| {
            norm(x, x.iter().sum::<f64>() / columns as f64)
                .iter()
                .zip(&bias)
                .map(|(y, &bias)| y + f64::from(bias))
                .collect()
        });
    }
}

#[test]
fn softmax_is_accurate_on_long_rows_and_in_its_tail() {
    let mut long = vec![-17.0; 1 << 18];
    long[0] = 0.0;
    let tail = Vec::from_iter((0..120).map(|step| -step as f32));
    for x in [long, vec![1e30; 100_000], vec![0.0, -61.0], tail] {
        let mut y = vec![f32::NAN; x.len()];
        RowOp::softmax(1, x.len()).run(&Serial, &x, &mut y).unwrap();
        let weight = |value: &f32| (f64::from(*value) - f64::from(x[0])).exp();
        let sum: f64 = x.iter().map(weight).sum();
        for (x, &y) in x.iter().zip(&y) {
            let expected = weight(x) / sum;
            assert!((f64::from(y) - expected).abs() <= 6e-7 * expected + 1e-45, "{x} gave {y}");
        }
    }
}

#[test]
fn norms_are_accurate_on_constant_huge_tiny_and_long_rows() {
    let mut rng = Rng::with_seed(5);
    let rows = [(100.1, 0.0), (30000.7, 0.0), (1e-3, 0.0), (3e38, 0.0), (1e4, 1.0), (4.0, 1.0)]
        .into_iter()
        .chain([1e18, 3e38, 1e-22, 1e-40].map(|spread| (0.0, spread)));
    for ((offset, spread), columns) in rows.flat_map(|row| [77, 4096, 1 << 17].map(|n| (row, n))) {
        // An ordinary row on either side shows that looking ahead survives the odd one.
        let (mut x, ones) = (uniform(&mut rng, 3 * columns), vec![1.0; columns]);
        x[columns..2 * columns].iter_mut().for_each(|x| *x = offset + spread * *x);
        let epsilon = if spread == 0.0 { 1e-5 } else { 0.0 };
        let norm = |x: &[f64], mean: f64| {
            let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
            Vec::from_iter(x.iter().map(|x| (x - mean) / (variance + f64::from(epsilon)).sqrt()))
        };
        check(RowOp::rms_norm(3, &ones, epsilon), &x, columns, |_, x| norm(x, 0.0));
        check(RowOp::layer_norm(3, &ones, None, epsilon), &x, columns, |_, x| {
            norm(x, x.iter().sum::<f64>() / columns as f64)
        });
    }
}

#[test]
fn rotary() {
    let mut rng = Rng::with_seed(3);
    for ([tokens, heads, size], pairs) in
        [([1, 1, 2], 1), ([300, 3, 64], 32), ([4, 5, 81], 19), ([4, 2, 80], 19)]
    {
        let (x, angles) =
            (uniform(&mut rng, tokens * heads * size), uniform(&mut rng, tokens * pairs));
        let (sin, cos): (Vec<_>, Vec<_>) = angles.iter().map(|angle| angle.sin_cos()).unzip();
        for pairing in [Pairing::Adjacent, Pairing::Halves] {
            check(
                RowOp::rotary([tokens, heads, size], &cos, &sin, pairing),
                &x,
                heads * size,
                |token, x| {
                    let mut y = x.to_vec();
                    for (head, pair) in
                        (0..heads).flat_map(|head| (0..pairs).map(move |pair| (head * size, pair)))
                    {
                        let (a, b) = if pairing == Pairing::Adjacent {
                            (2 * pair, 2 * pair + 1)
                        } else {
                            (pair, pair + pairs)
                        };
                        let (length, angle) = (
                            x[head + a].hypot(x[head + b]),
                            x[head + b].atan2(x[head + a])
                                + f64::from(angles[token * pairs + pair]),
                        );
                        (y[head + a], y[head + b]) = (length * angle.cos(), length * angle.sin());
                    }
                    y
                },
            );
        }
    }
}

#[test]
fn gates() {
    let mut rng = Rng::with_seed(4);
    for ((rows, columns), activation) in
        SHAPES.into_iter().zip([Activation::Silu, Activation::Gelu].repeat(3))
    {
        let (x, up) = (uniform(&mut rng, rows * columns), uniform(&mut rng, rows * columns));
        check(RowOp::gated(rows, columns, activation, &up), &x, columns, |row, x| {
            x.iter()
                .zip(&up[row * columns..])
                .map(|(&x, &up)| reference::activate(activation, x) * f64::from(up))
                .collect()
        });
    }
}

#[test]
fn bad_arguments_are_refused_before_y_is_touched() {
    for (op, message) in [
        (RowOp::softmax(3, 2), "x has 4 elements, but its shape needs 6"),
        (
            RowOp::rms_norm(2, &[1.0; 2], -1.0),
            "epsilon is -1, expected a finite number of at least 0",
        ),
        (
            RowOp::layer_norm(2, &[1.0; 2], None, f32::NAN),
            "epsilon is NaN, expected a finite number of at least 0",
        ),
        (RowOp::softmax(usize::MAX, 2), "the size of x overflows"),
        (
            RowOp::layer_norm(2, &[1.0; 2], Some(&[0.0]), 0.0),
            "bias has 1 elements, but its shape needs 2",
        ),
        (
            RowOp::rotary([1, 2, 2], &[1.0; 2], &[0.0; 2], Pairing::Halves),
            "the number of pairs is 2, expected at most 1",
        ),
        (
            RowOp::rotary([2, 1, 2], &[1.0; 2], &[0.0], Pairing::Halves),
            "sin has 1 elements, but its shape needs 2",
        ),
        (
            RowOp::gated(2, 2, Activation::Silu, &[0.0; 3]),
            "up has 3 elements, but its shape needs 4",
        ),
    ] {
        let mut y = [7.0; 4];
        assert_eq!(op.run(&Serial, &[0.0; 4], &mut y).unwrap_err().to_string(), message);
        assert_eq!(y, [7.0; 4]);
    }
}
