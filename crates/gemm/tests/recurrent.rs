//! The gated delta rule and its convolution, against f64, and token by token.

mod common;

use common::{Float, bits, crowded, uniform};
use fastrand::Rng;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Activation, CausalConv, DeltaRule, Heads, Isa};
use spinpark_pool::Serial;

struct Sequence {
    tokens: usize,
    key_heads: usize,
    heads: usize,
    key_size: usize,
    value_size: usize,
    tiled: bool,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
    gates: Vec<f32>,
    betas: Vec<f32>,
}

impl Sequence {
    /// Keys have a length of 1, as in models. Every other head hardly forgets.
    fn random(
        rng: &mut Rng,
        tokens: usize,
        [key_heads, heads]: [usize; 2],
        [key_size, value_size]: [usize; 2],
    ) -> Self {
        let mut keys = uniform(rng, tokens * key_heads * key_size);
        for key in keys.chunks_mut(key_size) {
            let length = key.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-6);
            key.iter_mut().for_each(|x| *x /= length);
        }
        let gates =
            (0..tokens * heads).map(|at| -rng.f32() * [1e-4, 2.0][at % heads % 2]).collect();
        let (queries, values) =
            (uniform(rng, keys.len()), uniform(rng, tokens * heads * value_size));
        let betas = (0..tokens * heads).map(|_| rng.f32()).collect();
        Self {
            tokens,
            key_heads,
            heads,
            key_size,
            value_size,
            tiled: rng.bool(),
            queries,
            keys,
            values,
            gates,
            betas,
        }
    }

    fn state_len(&self) -> usize {
        self.heads * self.value_size * self.key_size
    }

    fn rule(&self, first: usize, count: usize) -> DeltaRule<'_> {
        fn part(all: &[f32], len: usize, first: usize, count: usize) -> &[f32] {
            &all[first * len..][..count * len]
        }
        let heads = |all, heads, size| {
            Heads::new(part(all, heads * size, first, count), count, heads, size)
        };
        DeltaRule::new(
            heads(&self.queries, self.key_heads, self.key_size),
            heads(&self.keys, self.key_heads, self.key_size),
            heads(&self.values, self.heads, self.value_size),
            part(&self.gates, self.heads, first, count),
            part(&self.betas, self.heads, first, count),
        )
        .tiled(self.tiled)
    }

    /// The results, and then the last state.
    fn in_f64(&self, initial: &[f32]) -> Vec<f64> {
        let (mut state, mut y) =
            (Vec::from_iter(initial.iter().map(|&x| f64::from(x))), Vec::new());
        let dot =
            |row: &[f64], x: &[f32]| row.iter().zip(x).map(|(s, &x)| s * f64::from(x)).sum::<f64>();
        for token in 0..self.tokens {
            for (index, row) in state.chunks_mut(self.key_size).enumerate() {
                let head = index / self.value_size;
                let key_head = if self.tiled {
                    head % self.key_heads
                } else {
                    head * self.key_heads / self.heads
                };
                let (at, start) = (
                    token * self.heads + head,
                    (token * self.key_heads + key_head) * self.key_size,
                );
                let decay = f64::from(self.gates[at]).exp();
                row.iter_mut().for_each(|s| *s *= decay);
                let value = f64::from(self.values[token * self.heads * self.value_size + index]);
                let change = f64::from(self.betas[at]) * (value - dot(row, &self.keys[start..]));
                row.iter_mut()
                    .zip(&self.keys[start..])
                    .for_each(|(s, &k)| *s += change * f64::from(k));
                y.push(dot(row, &self.queries[start..]) / (self.key_size as f64).sqrt());
            }
        }
        y.extend(state);
        y
    }
}

fn assert_close(actual: &[f32], expected: &[f64], most: f64) {
    assert_eq!(actual.len(), expected.len());
    let worst =
        actual.iter().zip(expected).map(|(&a, e)| (f64::from(a) - e).abs()).max_by(f64::total_cmp);
    assert!(worst.is_none_or(|worst| worst <= most), "{worst:?}");
}

#[test]
fn errors_do_not_grow_over_ten_thousand_tokens() {
    let sequence = Sequence::random(&mut Rng::with_seed(1), 10_000, [1, 2], [64, 32]);
    let (mut state, mut y) =
        (vec![0.0; sequence.state_len()], vec![f32::NAN; sequence.values.len()]);
    let expected = sequence.in_f64(&state);
    sequence.rule(0, 10_000).run(&crowded(2), &mut state, &mut y).unwrap();
    assert_close(&[y, state].concat(), &expected, 1e-5);
}

#[test]
fn a_token_has_the_same_bits_alone_on_any_path_and_threads() {
    let (mut rng, pool) = (Rng::with_seed(2), crowded(3));
    for _ in 0..24 {
        let (tokens, key_heads) = (rng.usize(..70), rng.usize(1..3));
        let (heads, sizes) =
            ([key_heads, key_heads * rng.usize(1..3)], [rng.usize(1..50), rng.usize(1..90)]);
        let sequence = Sequence::random(&mut rng, tokens, heads, sizes);
        let initial = uniform(&mut rng, sequence.state_len());
        let (mut last, mut all) =
            (vec![f32::NAN; initial.len()], vec![f32::NAN; sequence.values.len()]);
        sequence
            .rule(0, tokens)
            .initial(&initial)
            .isa(Isa::Portable)
            .run(&Serial, &mut last, &mut all)
            .unwrap();
        assert_close(&[&all[..], &last].concat(), &sequence.in_f64(&initial), 1e-5);
        for isa in Isa::available() {
            let (mut state, mut y, mut done) = (initial.clone(), vec![f16::NAN; all.len()], 0);
            while done < tokens {
                let (count, len) =
                    ([1, rng.usize(1..=tokens - done)][rng.usize(..2)], all.len() / tokens);
                sequence
                    .rule(done, count)
                    .isa(isa)
                    .run(&pool, &mut state, &mut y[done * len..][..count * len])
                    .unwrap();
                done += count;
            }
            assert!(
                bits(&y) == bits(&f16::all(&all)) && bits(&state) == bits(&last),
                "{isa}: {sizes:?}"
            );
        }
    }
}

#[test]
fn a_convolution_gives_the_defined_bits_in_either_order() {
    let (mut rng, pool) = (Rng::with_seed(3), crowded(3));
    for round in 0..40 {
        let (width, tokens, channels) = (
            rng.usize(1..=8),
            [1, rng.usize(..90)][round % 2],
            rng.usize(..1200 >> (round % 3 * 3)),
        );
        let inputs = tokens + width - 1;
        let (x, weights) =
            (uniform(&mut rng, inputs * channels), uniform(&mut rng, channels * width));
        let transposed =
            Vec::from_iter((0..x.len()).map(|at| x[at % inputs * channels + at / inputs]));
        let sum = |at: usize| {
            (0..width).fold(0.0, |sum, i| {
                weights[at % channels * width + i].mul_add(x[at + i * channels], sum)
            })
        };
        let expected = Vec::from_iter((0..tokens * channels).map(sum));
        let plain = CausalConv::new(&x, tokens, &weights, width);
        let mut y = vec![f32::NAN; expected.len()];
        for isa in Isa::available() {
            for convolution in
                [plain, CausalConv::new(&transposed, tokens, &weights, width).transposed()]
            {
                y.fill(f32::NAN);
                convolution.isa(isa).run(&pool, &mut y).unwrap();
                assert!(bits(&y) == bits(&expected), "{convolution:?} on {isa}");
            }
        }
        plain.activation(Activation::Silu).run(&Serial, &mut y).unwrap();
        let activate = |&sum: &f32| common::reference::activate(Activation::Silu, sum.into());
        assert_close(&y, &Vec::from_iter(expected.iter().map(activate)), 1e-6);
    }
}

#[test]
fn faults_are_named_and_change_nothing() {
    let sequence = Sequence::random(&mut Rng::with_seed(4), 2, [2, 2], [4, 3]);
    let (mut state, mut y) = ([7.0; 24], [7.0; 12]);
    let rule = sequence.rule(0, 2);
    let three = Heads::new(&[0.0; 6], 2, 3, 1);
    let (keys, long) = (Heads::new(&sequence.keys, 2, 2, 4), Heads::new(&sequence.keys, 2, 1, 8));
    for (rule, name) in [
        (rule.initial(&[0.0]), "initial has 1"),
        (rule.scale(f32::NAN), "scale is NaN"),
        (sequence.rule(0, 1), "y has 12"),
        (DeltaRule::new(keys, keys, three, &[], &[]), "value heads is 3"),
        (DeltaRule::new(long, keys, keys, &[], &[]), "shape of queries"),
        (DeltaRule::new(keys, keys, keys, &[], &[]), "gates has 0"),
    ] {
        let message = rule.run(&Serial, &mut state, &mut y).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
    for (convolution, name) in [
        (CausalConv::new(&[0.0; 9], 1, &[0.0; 9], 9), "width is 9"),
        (CausalConv::new(&[0.0; 9], 1, &[0.0; 5], 2), "weights has 5"),
        (CausalConv::new(&[0.0; 9], 6, &[0.0; 4], 2), "x has 9"),
    ] {
        let message = convolution.run(&Serial, &mut y).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
    assert_eq!((state, y), ([7.0; 24], [7.0; 12]));
}
