//! Attention is right against f64, and a query has the same bits however it is run.

mod common;

use common::{Float, bits, crowded, round, uniform};
use fastrand::Rng;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, Dtype, Heads, Isa, KvCache, with_dtype};
use spinpark_pool::{Executor, Serial};

#[derive(Clone, Debug)]
struct Options {
    queries: usize,
    keys: usize,
    heads: usize,
    group: usize,
    key_size: usize,
    value_size: usize,
    dtype: Dtype,
    scale: f32,
    causal: bool,
    window: Option<usize>,
    cap: Option<f32>,
}

struct Case {
    options: Options,
    q: Vec<f32>,
    k: Vec<f32>,
    v: Vec<f32>,
    mask: Option<Vec<f32>>,
    sinks: Option<Vec<f32>>,
}

impl Case {
    fn random(rng: &mut Rng, most_queries: usize, most_keys: usize) -> Self {
        let (keys, sizes) = (rng.usize(1..=most_keys), [1, 7, 16, 32, 40, 64, 64]);
        let options = Options {
            queries: rng.usize(1..=most_queries.min(keys)),
            keys,
            heads: rng.usize(1..4),
            group: rng.usize(1..4),
            key_size: rng.choice(sizes).unwrap(),
            value_size: rng.choice(sizes).unwrap(),
            dtype: rng.choice(Dtype::ALL).unwrap(),
            scale: rng.choice([0.2, 1.0, 30.0]).unwrap(),
            causal: rng.bool(),
            window: (rng.u8(..3) == 0).then(|| rng.usize(1..200)),
            cap: (rng.u8(..4) == 0).then_some(3.0),
        };
        Self::with(rng, options)
    }

    fn with(rng: &mut Rng, options: Options) -> Self {
        let Options { queries, keys, heads, group, key_size, value_size, dtype, .. } = options;
        // Some rows hide every key, and others a long run of them. Some add nothing to the rest.
        let mut mask_row = || {
            let hidden = rng.usize(..=keys)..rng.usize(..=2 * keys);
            let (all, row) = (rng.u8(..8) == 0, uniform(rng, keys).into_iter().enumerate());
            let size = rng.choice([0.0, 1.0, 1.0]).unwrap();
            Vec::from_iter(row.map(|(key, add)| {
                let add = add * size + 0.0;
                if all || hidden.contains(&key) || add > 0.8 { f32::NEG_INFINITY } else { add }
            }))
        };
        let mask: Vec<_> = (0..queries).flat_map(|_| mask_row()).collect();
        Self {
            q: uniform(rng, queries * heads * group * key_size),
            k: round(dtype, &uniform(rng, keys * heads * key_size)),
            v: round(dtype, &uniform(rng, keys * heads * value_size)),
            mask: rng.bool().then(|| round(dtype, &mask)),
            sinks: (rng.u8(..3) == 0).then(|| uniform(rng, heads * group)),
            options,
        }
    }

    /// Some of the queries, against the keys that they may see.
    fn run(&self, tokens: std::ops::Range<usize>, isa: Isa, executor: &dyn Executor) -> Vec<f32> {
        let Options { queries, keys: all_keys, heads, group, key_size, value_size, .. } =
            self.options;
        let (keys, token) = (all_keys - (queries - tokens.end), heads * group * key_size);
        let q = Heads::new(
            &self.q[tokens.start * token..tokens.end * token],
            tokens.len(),
            heads * group,
            key_size,
        );
        with_dtype!(T = self.options.dtype => {
            let (k, v, mask) = (T::all(&self.k), T::all(&self.v), self.mask.as_deref().map(T::all));
            let k = Heads::new(&k, keys, heads, key_size).strides(heads * key_size, key_size);
            let v = Heads::new(&v, keys, heads, value_size).strides(heads * value_size, value_size);
            let mut cache = KvCache::new(self.options.dtype, heads, key_size, value_size);
            cache.append(k, v).unwrap();
            let [from_arrays, from_cache] = [(k, v), (cache.keys(), cache.values())].map(|(k, v)| {
                let mut attention = Attention::new(q, k, v).scale(self.options.scale).causal(self.options.causal).isa(isa);
                attention = self.options.window.map_or(attention, |window| attention.window(window));
                attention = self.options.cap.map_or(attention, |cap| attention.soft_cap(cap));
                attention = mask.as_ref().map_or(attention, |mask| attention.mask(&mask[tokens.start * all_keys..], all_keys));
                attention = self.sinks.as_ref().map_or(attention, |sinks| attention.sinks(sinks));
                let mut y = vec![f32::NAN; tokens.len() * heads * group * value_size];
                attention.run(executor, &mut y).unwrap();
                y
            });
            assert!(bits(&from_arrays) == bits(&from_cache), "a cache differs from arrays: {:?}", self.options);
            from_arrays
        })
    }

    fn in_f64(&self, token: usize, head: usize) -> Vec<f64> {
        let Options {
            queries,
            keys,
            heads,
            group,
            key_size,
            value_size,
            scale,
            causal,
            window,
            cap,
            ..
        } = self.options;
        let (position, q) = (
            keys - queries + token,
            &self.q[(token * heads * group + head) * key_size..][..key_size],
        );
        let score = |key: usize| {
            let dot: f64 = q
                .iter()
                .zip(&self.k[(key * heads + head / group) * key_size..])
                .map(|(&q, &k)| f64::from(q) * f64::from(k))
                .sum();
            let score = dot * f64::from(scale);
            let score = cap.map_or(score, |cap| f64::from(cap) * (score / f64::from(cap)).tanh());
            let add = self.mask.as_ref().map_or(0.0, |mask| mask[token * keys + key]);
            let is_seen = (!causal || key <= position)
                && window.is_none_or(|window| key.abs_diff(position) < window);
            (is_seen && add.is_finite()).then_some((key, score + f64::from(add)))
        };
        let (scores, sink) = (
            Vec::from_iter((0..keys).filter_map(score)),
            self.sinks.as_ref().map(|sinks| f64::from(sinks[head])),
        );
        let most = scores.iter().map(|&(_, score)| score).chain(sink).fold(f64::MIN, f64::max);
        let sum: f64 = scores
            .iter()
            .map(|&(_, score)| score)
            .chain(sink)
            .map(|score| (score - most).exp())
            .sum();
        let value = |key: usize, at: usize| {
            f64::from(self.v[(key * heads + head / group) * value_size + at])
        };
        Vec::from_iter((0..value_size).map(|at| {
            scores.iter().map(|&(key, score)| (score - most).exp() / sum * value(key, at)).sum()
        }))
    }

    fn assert_right(&self, y: &[f32]) {
        let Options { heads, group, value_size, scale, key_size, .. } = self.options;
        // A score's own rounding grows with it.
        let bound = 2e-6 + 2e-7 * f64::from(scale) * key_size as f64;
        for (row, y) in y.chunks(value_size).enumerate() {
            let expected = self.in_f64(row / (heads * group), row % (heads * group));
            assert!(
                y.iter()
                    .zip(&expected)
                    .all(|(&y, expected)| (f64::from(y) - expected).abs() <= bound),
                "row {row} of {:?}",
                self.options
            );
        }
    }
}

#[test]
fn every_option_agrees_with_f64_and_every_path_with_the_portable_one() {
    let (mut rng, pool) = (Rng::with_seed(1), crowded(3));
    for round in 0..90 {
        let case = Case::random(&mut rng, [2, 9, 70][round % 3], 700);
        let portable = case.run(0..case.options.queries, Isa::Portable, &Serial);
        case.assert_right(&portable);
        for isa in Isa::available().skip(1) {
            assert!(
                bits(&case.run(0..case.options.queries, isa, &pool)) == bits(&portable),
                "{:?} on {isa}",
                case.options
            );
        }
    }
}

#[test]
fn a_query_has_the_same_bits_in_a_prompt_and_alone_on_any_threads() {
    let (mut rng, isa, pools) =
        (Rng::with_seed(2), Isa::selected().unwrap(), [crowded(2), crowded(7)]);
    for _ in 0..12 {
        let mut case = Case::random(&mut rng, 150, 1500);
        case.options.causal = true;
        let (queries, whole) =
            (case.options.queries, case.run(0..case.options.queries, isa, &Serial));
        for count in [1, 1, 3, queries].map(|count| count.min(queries)) {
            let (first, token) = (rng.usize(..=queries - count), whole.len() / queries);
            let part = case.run(first..first + count, isa, &pools[rng.usize(..2)]);
            assert!(
                bits(&part) == bits(&whole[first * token..][..count * token]),
                "{count} from {first} of {:?}",
                case.options
            );
        }
    }
}

#[test]
fn keys_longer_than_a_span_and_huge_scores_are_right() {
    let mut rng = Rng::with_seed(3);
    let options = Case::random(&mut rng, 3, 300).options;
    let case =
        Case::with(&mut rng, Options { key_size: 576, value_size: 130, scale: 0.1, ..options });
    case.assert_right(&case.run(0..case.options.queries, Isa::selected().unwrap(), &Serial));

    let (keys, values) = (
        Vec::from_iter((0..300).map(|key| if key == 140 { 1e19 } else { -1e19 })),
        Vec::from_iter((0..300).map(|key| key as f32)),
    );
    let mut y = [0.0];
    Attention::new(
        Heads::new(&[1e19], 1, 1, 1),
        Heads::new(&keys, 300, 1, 1),
        Heads::new(&values, 300, 1, 1),
    )
    .run(&Serial, &mut y)
    .unwrap();
    assert_eq!(y, [140.0]);
}

#[test]
fn what_a_hidden_key_holds_changes_nothing() {
    let mut rng = Rng::with_seed(4);
    for (queries, isa) in Isa::available().flat_map(|isa| [1, 5, 40].map(|queries| (queries, isa)))
    {
        let options = Options { queries, keys: 200, ..Case::random(&mut rng, 1, 1).options };
        let mut case = Case::with(&mut rng, options);
        let entry = |at| if at % 200 == 77 { f32::NEG_INFINITY } else { 0.0 };
        case.mask = Some((0..queries * 200).map(entry).collect());
        let clean = case.run(0..queries, isa, &Serial);
        for (all, poison) in [(&mut case.k, f32::NAN), (&mut case.v, f32::INFINITY)] {
            let token = all.len() / 200;
            all[77 * token..][..token].fill(poison);
        }
        assert_eq!(bits(&case.run(0..queries, isa, &Serial)), bits(&clean));
    }
}

#[test]
fn a_cache_gives_what_arrays_give_as_it_grows_and_is_cut_back() {
    let (mut rng, heads, size) = (Rng::with_seed(5), 2, 24);
    let (mut cache, mut k, mut v) =
        (KvCache::new(Dtype::F16, heads, size, size), Vec::new(), Vec::new());
    for _ in 0..30 {
        let (kept, count) = (cache.len() - rng.usize(..=cache.len() / 3), rng.usize(..300));
        let (new_k, new_v, q) = (
            uniform(&mut rng, count * heads * size),
            uniform(&mut rng, count * heads * size),
            uniform(&mut rng, heads * size),
        );
        cache.truncate(kept);
        cache
            .append(Heads::new(&new_k, count, heads, size), Heads::new(&new_v, count, heads, size))
            .unwrap();
        for (all, new) in [(&mut k, new_k), (&mut v, new_v)] {
            all.truncate(kept * heads * size);
            all.extend(f16::all(&new));
        }
        let run = |k, v| {
            let mut y = vec![f32::NAN; heads * size];
            Attention::new(Heads::new(&q, 1, heads, size), k, v).run(&Serial, &mut y).unwrap();
            y
        };
        let copy = cache.clone();
        assert_eq!(run(copy.keys(), copy.values()), run(cache.keys(), cache.values()));
        assert_eq!(
            run(cache.keys(), cache.values()),
            run(
                Heads::new(&k, kept + count, heads, size),
                Heads::new(&v, kept + count, heads, size)
            )
        );
    }
    let error = cache
        .append(Heads::new(&[0.0; 24], 1, 1, 24), Heads::new(&[0.0; 24], 1, 1, 24))
        .unwrap_err();
    assert_eq!(error.to_string(), "the shape of keys is [1, 1, 24], expected [1, 2, 24]");
}

#[test]
fn bad_arguments_are_refused_before_y_is_touched() {
    let heads =
        |tokens, heads, size| Heads::new(&[0.0; 64][..tokens * heads * size], tokens, heads, size);
    let (q, kv) = (heads(2, 2, 2), heads(3, 1, 2));
    let (plain, mut cache) = (Attention::new(q, kv, kv), KvCache::new(Dtype::F32, 1, 2, 2));
    cache.append(kv, kv).unwrap();
    for (attention, message) in [
        (Attention::new(q, cache.values(), kv), "keys is a cache's values, expected an array"),
        (
            Attention::new(q, cache.keys().strides(2, 2), kv),
            "keys is a cache's keys with strides, expected an array",
        ),
        (
            Attention::new(Heads::new(&[0.0; 7], 2, 2, 2), kv, kv),
            "queries has 7 elements, but its shape needs 8",
        ),
        (Attention::new(q, kv.strides(3, 0), kv), "keys has 6 elements, but its shape needs 8"),
        (Attention::new(q, kv, kv.strides(usize::MAX, 0)), "the size of values overflows"),
        (
            Attention::new(q, heads(3, 1, 4), kv),
            "the size of a query is 2, expected 4, as for the keys",
        ),
        (
            Attention::new(q, kv, heads(2, 1, 2)),
            "the number of values is 2, expected 3, as for the keys",
        ),
        (
            Attention::new(q, heads(3, 3, 2), heads(3, 3, 2)),
            "the number of query heads is 2, expected a multiple of 3",
        ),
        (
            Attention::new(q, heads(1, 1, 2), heads(1, 1, 2)).causal(true),
            "the number of queries is 2, expected at most the 1 keys",
        ),
        (Attention::new(q, kv, heads(3, 1, 3)), "y has 8 elements, but its shape needs 12"),
        (plain.scale(f32::NAN), "scale is NaN, expected a finite number"),
        (plain.mask(&[0.0; 2], 0), "mask has 2 elements, but its shape needs 3"),
        (plain.soft_cap(0.0), "soft_cap is 0, expected a positive number"),
        (plain.mask(&[0.0; 5], 3), "mask has 5 elements, but its shape needs 6"),
        (plain.sinks(&[0.0]), "sinks has 1 elements, but its shape needs 2"),
    ] {
        let mut y = [7.0; 8];
        assert_eq!(attention.run(&Serial, &mut y).unwrap_err().to_string(), message);
        assert_eq!(y, [7.0; 8]);
    }
}

#[test]
fn a_nan_sink_gives_nan_even_to_a_query_that_sees_no_key() {
    let (ones, mask) = ([1.0; 2], [f32::NEG_INFINITY, 0.0]);
    for queries in [1, 2] {
        let (q, kv) = (Heads::new(&ones[..queries], queries, 1, 1), Heads::new(&[1.0], 1, 1, 1));
        let mut y = vec![0.0f32; queries];
        Attention::new(q, kv, kv).mask(&mask, 1).sinks(&[f32::NAN]).run(&Serial, &mut y).unwrap();
        assert!(y[0].is_nan(), "among {queries} queries");
    }
}

#[test]
fn a_window_costs_the_same_however_many_keys_lie_before_it() {
    // With a stride of 0, one vector stands for any number of tokens.
    let repeated = |tokens| Heads::new(&[1.0; 256], tokens, 8, 256).strides(0, 0);
    let attention =
        |queries, keys| Attention::new(repeated(queries), repeated(keys), repeated(keys));
    for (threads, queries, window) in [(1, 1, 128), (3, 1, 128), (16, 1, 1024), (2, 40, 1)] {
        let mut y = vec![0.0; queries * 8 * 256];
        let windowed = attention(queries, usize::MAX / 2).causal(true).window(window);
        windowed.run(&crowded(threads), &mut y).unwrap();
        assert!(y.iter().all(|&y| y == 1.0));
    }
    let error = attention(1, usize::MAX).run(&Serial, &mut [0.0; 8 * 256]).unwrap_err();
    assert_eq!(error.to_string(), "the size of keys overflows");
}

#[test]
fn scattered_keys_have_the_bits_that_they_have_among_many() {
    let (mut rng, pool) = (Rng::with_seed(7), crowded(3));
    for round in 0..60 {
        let options = Case::random(&mut rng, [1, 3, 60][round % 3], 1500).options;
        let key_size = if round == 0 { 576 } else { options.key_size };
        let mut case = Case::with(&mut rng, Options { key_size, ..options });
        let (Options { queries, keys, .. }, one_in) = (case.options.clone(), rng.usize(12..100));
        let shown = Vec::from_iter((0..queries * keys).map(|_| rng.usize(..one_in) == 0));
        let mask = |hidden: f32| {
            shown.iter().enumerate().map(move |(at, &shown)| match shown {
                true => (at % 3) as f32,
                false => hidden,
            })
        };
        // So low a score weighs exactly 0 beside a sink, but its key is multiplied like any other.
        case.sinks = Some(vec![0.5; case.options.heads * case.options.group]);
        case.mask = Some(mask(-60_000.0).collect());
        let among_many = case.run(0..queries, Isa::selected().unwrap(), &Serial);
        case.mask = Some(mask(f32::NEG_INFINITY).collect());
        case.assert_right(&among_many);
        for isa in Isa::available() {
            let scattered = case.run(0..queries, isa, &pool);
            assert!(bits(&scattered) == bits(&among_many), "{:?} on {isa}", case.options);
        }
    }
}

#[test]
fn the_least_float_hides_any_number_of_values() {
    for (hidden, come_first) in [1, 255, 256, 700].into_iter().flat_map(|n| [(n, true), (n, false)])
    {
        let (tokens, shown) = (hidden + 1, if come_first { hidden } else { 0 });
        let (mut mask, mut values) = (vec![f32::MIN; tokens], vec![f32::NAN; tokens]);
        (mask[shown], values[shown]) = (0.0, 3.0);
        let (ones, mut y) = (Heads::new(&[1.0], tokens, 1, 1).strides(0, 0), [0.0]);
        Attention::new(Heads::new(&[1.0], 1, 1, 1), ones, Heads::new(&values, tokens, 1, 1))
            .mask(&mask, tokens)
            .run(&Serial, &mut y)
            .unwrap();
        assert_eq!(y, [3.0], "{hidden} hidden");
    }
}

#[test]
fn one_row_of_a_mask_serves_every_query() {
    let (mut rng, tokens) = (Rng::with_seed(8), 300);
    let (data, row) = (uniform(&mut rng, tokens * 16), uniform(&mut rng, tokens));
    let heads = Heads::new(&data, tokens, 1, 16);
    let [shared, repeated] =
        [(row.clone(), 0), (row.repeat(tokens), tokens)].map(|(mask, stride)| {
            let mut y = vec![0.0; tokens * 16];
            Attention::new(heads, heads, heads).mask(&mask, stride).run(&Serial, &mut y).unwrap();
            y
        });
    assert_eq!(shared, repeated);
}

#[test]
fn empty_shapes_and_windows_give_zeros() {
    let heads = |tokens, heads| Heads::new(&[1.0; 600][..tokens * heads], tokens, heads, 1);
    let (cache, pool) = (KvCache::new(Dtype::Bf16, 1, 1, 1), crowded(2));
    for (attention, len) in [
        (Attention::new(heads(2, 1), heads(0, 1), heads(0, 1)), 2),
        (Attention::new(heads(2, 1), cache.keys(), cache.values()), 2),
        (Attention::new(heads(2, 1), heads(3, 1), heads(3, 1)).window(0), 2),
        (Attention::new(heads(1, 2), heads(300, 2), heads(300, 2)).window(0).causal(true), 2),
        (Attention::new(heads(0, 1), heads(3, 1), heads(3, 1)), 0),
        (Attention::new(heads(2, 0), heads(3, 0), heads(3, 0)), 0),
    ] {
        let mut y = vec![f32::NAN; len];
        assert_eq!(attention.run(&pool, &mut y).map(|()| y), Ok(vec![0.0; len]), "{attention:?}");
    }
}

#[test]
fn what_a_cache_has_dropped_changes_nothing() {
    let (size, mut rng) = (17, Rng::with_seed(6));
    for (dtype, kept) in Dtype::ALL.into_iter().flat_map(|dtype| [(dtype, 5), (dtype, 257)]) {
        let (mut data, q) = (uniform(&mut rng, kept * size), uniform(&mut rng, size));
        data.resize(300 * size, f32::NAN);
        let [cut, fresh] = [300, kept].map(|tokens| {
            let (mut cache, mut y) = (KvCache::new(dtype, 1, size, size), vec![0.0; size]);
            let new = Heads::new(&data[..tokens * size], tokens, 1, size);
            cache.append(new, new).unwrap();
            cache.truncate(kept);
            let attention =
                Attention::new(Heads::new(&q, 1, 1, size), cache.keys(), cache.values());
            attention.run(&Serial, &mut y).unwrap();
            y
        });
        assert_eq!(cut, fresh, "{kept} tokens in {dtype}");
    }
}
