//! ggml's types have the weights that its own package gives; see `data/make_gguf.py`.

mod common;

use common::{Layer, crowded, packers};
use spinpark_gemm::{BlockType, Blocks, Format, Packer, Weights};
use spinpark_pool::Serial;

const BLOCKS: usize = 4096;

fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 29).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

fn digest(weights: &[f32]) -> u64 {
    let bits = |weight: f32| if weight.is_finite() { (weight + 0.0).to_bits() } else { u32::MAX };
    (0u64..)
        .zip(weights)
        .map(|(at, &weight)| mix(at << 32 | u64::from(bits(weight))))
        .fold(0, u64::wrapping_add)
}

fn all_rows(weights: &Weights) -> Vec<f32> {
    let mut all = vec![0.0; weights.experts() * weights.n() * weights.k()];
    all.chunks_mut(weights.k())
        .enumerate()
        .for_each(|(row, out)| weights.read_row(row, out).unwrap());
    all
}

#[test]
fn random_blocks_have_the_weights_that_ggml_gives() {
    let (lines, pool) = (include_str!("data/gguf.txt").lines(), crowded(3));
    assert_eq!(lines.clone().count(), BlockType::ALL.len());
    for line in lines {
        let (name, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<u64> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let block_type: BlockType = name.to_lowercase().parse().unwrap();
        let (len, size) = (block_type.block_len(), block_type.block_bytes());
        assert_eq!(numbers[..3], [block_type.id().into(), len as u64, size as u64], "{name}");
        assert_eq!(BlockType::from_id(numbers[0] as u32), Some(block_type));

        let (experts, n, k) = (2, 32, BLOCKS / 64 * len);
        let mut layer = Layer::random(
            &mut fastrand::Rng::with_seed(0),
            Format::Blocks(block_type),
            experts,
            n,
            k,
        );
        layer.codes = (0..(BLOCKS * size) as u64).map(|at| (mix(at) >> 56) as u8).collect();
        assert_eq!(digest(&layer.dequantized()), numbers[3], "the reference for {name}");
        for packer in packers() {
            let weights = packer
                .pack(&pool, Blocks::new(block_type, &layer.codes, n, k).experts(experts))
                .unwrap();
            assert_eq!(digest(&all_rows(&weights)), numbers[3], "{weights:?}");
        }
    }
}

#[test]
fn packed_blocks_are_within_three_percent_of_their_source() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &block_type in BlockType::ALL {
        for k in [576, 768, 896, 1536, 2048, 2880, 4096, 11_008]
            .into_iter()
            .filter(|k| k % block_type.block_len() == 0)
        {
            let layer = Layer::random(&mut rng, Format::Blocks(block_type), 1, 32, k);
            let (packed, source) = (layer.pack(&Packer::new()).packed_bytes(), layer.codes.len());
            assert!(
                100 * packed <= 103 * source,
                "{block_type} with k = {k}: {packed} of {source}"
            );
            assert_eq!(layer.format.bytes() * (32 * k) as f64, source as f64);
        }
    }
}

#[test]
fn a_block_of_zeros_is_zeros_whatever_its_power() {
    for (power, code) in [(0, 0x00), (1, 0x88), (255, 0x80)] {
        let mut block = [code; 17];
        block[0] = power;
        assert_eq!(
            all_rows(
                &Weights::pack(&Serial, Blocks::new(BlockType::MXFP4, &block, 1, 32)).unwrap()
            ),
            [0.0; 32]
        );
    }
}

#[test]
fn blocks_that_do_not_fit_their_shape_are_refused() {
    let error = |source| Weights::pack(&Serial, source).unwrap_err().to_string();
    assert_eq!(
        error(Blocks::new(BlockType::Q4_K, &[0; 144], 1, 288)),
        "k is 288, expected a multiple of 256 for Q4_K"
    );
    assert_eq!(
        error(Blocks::new(BlockType::Q4_0, &[0; 35], 2, 32)),
        "blocks has 35 elements, but its shape needs 36"
    );
    assert_eq!(
        error(Blocks::new(BlockType::Q8_0, &[], 1, usize::MAX - 31)),
        "the size of weights overflows"
    );
    assert_eq!(BlockType::from_id(15), None);
    assert!("q8_k".parse::<BlockType>().unwrap_err().to_string().contains("one of [Q4_0, "));
}
