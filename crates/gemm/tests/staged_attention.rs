//! Keys and values that are quantized, or chosen by cells, give the bits of a plain array of them.

mod common;

use common::{Float, Layer, bits, crowded, uniform};
use fastrand::Rng;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, BlockType, Format, Heads, Isa};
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
    for round in 0..36 {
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
        let (count, shown) = (cells.len(), [1.0, 0.5, 0.01][round / 12]);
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
