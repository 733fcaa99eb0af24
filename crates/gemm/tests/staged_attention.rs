//! Keys and values that are quantized, latent or chosen by cells give the bits of a plain array of them.

mod common;

use common::{Float, Layer, bits, crowded, round, uniform};
use fastrand::Rng;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, BlockType, Format, Heads, Isa, KvCache};
use spinpark_pool::Serial;

const HEADS: usize = 2;

/// A cache in one of three types.
struct Stored {
    layer: Layer,
    halves: Vec<f16>,
}

impl Stored {
    fn random(rng: &mut Rng, tokens: usize, size: usize) -> Self {
        let format =
            [Format::F16, Format::Blocks(BlockType::Q8_0), Format::Blocks(BlockType::Q4_0)]
                [rng.usize(..3)];
        let layer = Layer::random(rng, format, 1, tokens * HEADS, size);
        Self { halves: f16::all(&layer.floats), layer }
    }

    fn heads(&self) -> Heads<'_> {
        let (tokens, size) = (self.layer.n / HEADS, self.layer.k);
        match self.layer.format {
            Format::Blocks(block_type) => {
                Heads::quantized(block_type, &self.layer.codes, tokens, HEADS, size)
            }
            _ => Heads::new(&self.halves, tokens, HEADS, size),
        }
    }

    fn floats(&self, cells: &[u32]) -> Vec<f32> {
        let (all, len) = (self.layer.dequantized(), HEADS * self.layer.k);
        cells.iter().flat_map(|&cell| &all[cell as usize * len..][..len]).copied().collect()
    }
}

#[test]
fn any_mix_gives_the_bits_of_plain_floats() {
    let (mut rng, pool) = (Rng::with_seed(1), crowded(3));
    for round in 0..72 {
        let (queries, tokens) = ([1, 3, 20][round % 3], rng.usize(20..600));
        let (key_size, value_size) = (32 * rng.usize(1..4), 32 * rng.usize(1..3));
        let (keys, values) = (
            Stored::random(&mut rng, tokens, key_size),
            Stored::random(&mut rng, tokens, value_size),
        );
        let (mut cells, are_chosen) = (Vec::from_iter(0..tokens as u32), round % 2 == 0);
        if are_chosen {
            rng.shuffle(&mut cells);
            cells.truncate(rng.usize(20..=tokens));
        }
        let (count, shown) = (cells.len(), [1.0, 0.5, 0.01][round / 24]);
        let mask = Vec::from_iter(
            (0..queries * count).map(|_| if rng.f32() < shown { 0.0 } else { f32::NEG_INFINITY }),
        );
        let q = uniform(&mut rng, queries * 2 * HEADS * key_size);
        let attention = |keys, values| {
            Attention::new(Heads::new(&q, queries, 2 * HEADS, key_size), keys, values)
                .causal(true)
                .mask(&mask, count)
        };
        let (k, v) = (keys.floats(&cells), values.floats(&cells));
        let mut expected = vec![0.0; queries * 2 * HEADS * value_size];
        attention(Heads::new(&k, count, HEADS, key_size), Heads::new(&v, count, HEADS, value_size))
            .run(&Serial, &mut expected)
            .unwrap();

        let [keys, values] = [keys.heads(), values.heads()]
            .map(|heads| if are_chosen { heads.cells(&cells) } else { heads });
        for isa in Isa::available() {
            let mut y = vec![f32::NAN; expected.len()];
            attention(keys, values).isa(isa).run(&pool, &mut y).unwrap();
            assert!(bits(&y) == bits(&expected), "round {round} on {isa}");
        }
    }
}

/// What a cache in this format holds of `x`, as ggml's reference code rounds.
fn held(format: Format, x: &[f32]) -> Vec<f32> {
    let Format::Blocks(block_type) = format else { return round(format.dtype().unwrap(), x) };
    let block = |x: &[f32]| {
        let peak = x.iter().fold(0f32, |peak, &x| if x.abs() > peak.abs() { x } else { peak });
        let step = if block_type == BlockType::Q8_0 { peak.abs() / 127.0 } else { peak / -8.0 };
        let code = |x: f32| match block_type {
            BlockType::Q8_0 => (x * step.recip()).round(),
            _ => (x * step.recip() + 8.5).floor().min(15.0) - 8.0,
        };
        Vec::from_iter(x.iter().map(|&x| code(x) * f16::round(step).widen()))
    };
    x.chunks(32).flat_map(block).collect()
}

#[test]
fn a_quantized_or_latent_cache_gives_the_bits_of_what_it_holds() {
    let (mut rng, pool) = (Rng::with_seed(2), crowded(3));
    let formats = [
        Format::F16,
        Format::Blocks(BlockType::Q8_0),
        Format::Blocks(BlockType::Q4_0),
        Format::F32,
    ];
    for round in 0..24 {
        let (is_latent, queries, tokens) = (round >= 16, [1, 3, 20][round % 3], rng.usize(20..600));
        let formats = [formats[round % 4], formats[if is_latent { round } else { round / 4 } % 4]];
        let value_size = 32 * rng.usize(1..3);
        let key_size = value_size + [0, 32, 256][rng.usize(..3)];
        let k = uniform(&mut rng, tokens * HEADS * key_size);
        let v = match is_latent {
            true => k.chunks(key_size).flat_map(|key| &key[..value_size]).copied().collect(),
            false => uniform(&mut rng, tokens * HEADS * value_size),
        };
        let mut cache = match is_latent {
            true => KvCache::latent(formats[0], HEADS, key_size, value_size),
            false => KvCache::with_formats(formats, HEADS, key_size, value_size),
        }
        .unwrap();
        while cache.len() < tokens {
            let (first, count) = (cache.len(), rng.usize(1..=tokens - cache.len()));
            let [keys, values] = [(&k, key_size), (&v, value_size)].map(|(all, size)| {
                Heads::new(&all[first * HEADS * size..][..count * HEADS * size], count, HEADS, size)
            });
            if is_latent { cache.append_latent(keys) } else { cache.append(keys, values) }.unwrap();
        }
        let (cache, q) = (cache.clone(), uniform(&mut rng, queries * 2 * HEADS * key_size));
        let shown = [1.0, 0.02][rng.usize(..2)];
        let mask = Vec::from_iter(
            (0..tokens).map(|_| if rng.f32() < shown { 0.0 } else { f32::NEG_INFINITY }),
        );
        let attention = |keys, values| {
            Attention::new(Heads::new(&q, queries, 2 * HEADS, key_size), keys, values)
                .causal(true)
                .mask(&mask, 0)
        };
        let (k, v, mut expected) = (
            held(formats[0], &k),
            held(formats[1], &v),
            vec![0.0; queries * 2 * HEADS * value_size],
        );
        attention(
            Heads::new(&k, tokens, HEADS, key_size),
            Heads::new(&v, tokens, HEADS, value_size),
        )
        .run(&Serial, &mut expected)
        .unwrap();
        for isa in Isa::available() {
            let mut y = vec![f32::NAN; expected.len()];
            attention(cache.keys(), cache.values()).isa(isa).run(&pool, &mut y).unwrap();
            assert!(y == expected, "round {round} on {isa}: {cache:?}");
        }
    }
}

#[test]
fn values_that_start_the_keys_in_an_array_are_read_from_there() {
    let (mut rng, q8_0) = (Rng::with_seed(3), BlockType::Q8_0);
    let (layer, q) =
        (Layer::random(&mut rng, Format::Blocks(q8_0), 1, 300, 96), uniform(&mut rng, 96));
    let attend = |keys, values| {
        let mut y = [0.0; 64];
        Attention::new(Heads::new(&q, 1, 1, 96), keys, values).run(&Serial, &mut y).unwrap();
        y
    };
    let (floats, quantized) = (layer.dequantized(), |size| {
        Heads::quantized(q8_0, &layer.codes, 300, 1, size).strides(102, 0)
    });
    let plain = |size| Heads::new(&floats, 300, 1, size).strides(96, 0);
    assert_eq!(attend(quantized(96), quantized(64)), attend(plain(96), plain(64)));
}

#[test]
fn a_hidden_block_may_have_any_scale() {
    let (mut rng, q8_0, hidden) = (Rng::with_seed(4), BlockType::Q8_0, 7);
    let (layer, q) =
        (Layer::random(&mut rng, Format::Blocks(q8_0), 1, 40, 32), uniform(&mut rng, 32));
    let mut mask = [0.0; 40];
    mask[hidden] = f32::NEG_INFINITY;
    let attend = |bytes: &[u8]| {
        let (cache, mut y) = (Heads::quantized(q8_0, bytes, 40, 1, 32), [0.0; 32]);
        let attention = Attention::new(Heads::new(&q, 1, 1, 32), cache, cache).mask(&mask, 40);
        attention.run(&Serial, &mut y).unwrap();
        y
    };
    for scale in [f16::NAN, f16::INFINITY] {
        let mut bytes = layer.codes.clone();
        bytes[34 * hidden..][..2].copy_from_slice(&scale.to_le_bytes());
        assert_eq!(attend(&bytes), attend(&layer.codes));
    }
}

#[test]
fn a_cache_refuses_what_it_cannot_hold() {
    let (q4_0, one) = (Format::Blocks(BlockType::Q4_0), Heads::new(&[0.0; 32], 1, 1, 32));
    for (error, name) in [
        (KvCache::with_formats([q4_0, Format::Ternary], 1, 32, 32).map(drop), "type of the values"),
        (KvCache::with_formats([q4_0; 2], 1, 48, 32).map(drop), "size of the keys is 48"),
        (KvCache::latent(q4_0, 1, 32, 64).map(drop), "value_size is 64"),
        (KvCache::latent(q4_0, 1, 32, 32).unwrap().append(one, one), "the cache is latent"),
        (KvCache::with_formats([q4_0; 2], 1, 32, 32).unwrap().append_latent(one), "not latent"),
    ] {
        let message = error.unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn faults_are_named() {
    let floats = Heads::new(&[0.0; 32], 1, 1, 32);
    let message = |queries, keys| {
        Attention::new(queries, keys, floats).run(&Serial, &mut [0.0; 32]).unwrap_err().to_string()
    };
    let quantized = |block_type, bytes| Heads::quantized(block_type, bytes, 1, 1, 32);
    assert!(message(floats, floats.cells(&[1])).contains("a cell of the keys is 1"));
    assert!(message(floats, quantized(BlockType::Q5_0, &[0; 22])).contains("Q8_0 or Q4_0"));
    assert!(message(floats, quantized(BlockType::Q8_0, &[0; 33])).contains("34"));
    assert!(message(floats.cells(&[0]), floats).contains("only of keys or values"));
}
