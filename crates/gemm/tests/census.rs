//! Proof that products reach every tile that this CPU can run, and that each gives the right bits.
//!
//! It compiles the kernels a second time, so it is behind the feature `census`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use spinpark_pool::Serial;

use super::Tile;
use crate::element::Float;
use crate::encoding::{Coding, Scaling};
use crate::isa::{Cpu, Extensions, Isa};
use crate::layout::Codes;
use crate::{
    Affine, BlockType, Blocks, Dense, Dtype, Gemm, Packer, Precision, Source, Ternary, with_dtype,
};

const MAX_ROWS: usize = 26;
const MAX_PANELS: usize = 7;
const K: usize = 256;

thread_local! {
    static EXECUTED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

pub(super) fn record(tile: &Tile) {
    EXECUTED.with_borrow_mut(|executed| executed.insert((tile.name)()));
}

fn compiled(cpu: Cpu) -> BTreeSet<&'static str> {
    let floats =
        Dtype::ALL.into_iter().flat_map(|dtype| [cpu.float_tiles(dtype), cpu.trimmed_tiles(dtype)]);
    let codes = [2, 3, 4, 5, 6, 8].map(Codes::Bits).into_iter().chain([
        Codes::Signs,
        Codes::Table(&[0; 16]),
        Codes::Table(&[255; 16]),
    ]);
    let codes = codes.flat_map(|codes| {
        let coding = Coding::new(codes, 128, Scaling::Matrix, 1);
        let long = Coding { has_long_blocks: matches!(codes, Codes::Bits(5 | 6)), ..coding };
        [cpu.code_tiles(&coding, 1), cpu.code_tiles(&long, 1), cpu.decoding_tiles(codes, 1)]
    });
    let codes = codes.flatten();
    let sets = floats.chain(codes).chain([cpu.byte_tiles(false)]).chain(cpu.pair_tiles());
    sets.flat_map(|set| set.by_rows)
        .flat_map(|tiles| tiles.iter().map(|tile| (tile.name)()))
        .collect()
}

/// The results of every number of rows, on one path.
fn products(packer: &Packer, source: Source<'_>, x: &[f32]) -> Vec<f32> {
    let weights = packer.pack(&Serial, source).unwrap();
    let (mut results, precisions) = (
        Vec::new(),
        match weights.format().dtype() {
            Some(Dtype::Bf16) => &[Precision::F32, Precision::Bf16][..],
            Some(_) => &[Precision::F32],
            None => &[Precision::F32, Precision::Int8],
        },
    );
    for &precision in precisions {
        for m in (1..=13).chain([MAX_ROWS]) {
            let mut y = vec![f32::NAN; m * weights.n()];
            Gemm::new(&x[..m * K], m, &weights).precision(precision).run(&Serial, &mut y).unwrap();
            results.extend(y);
        }
    }
    results
}

#[test]
fn every_tile_is_executed_and_gives_the_portable_bits() {
    let mut rng = fastrand::Rng::with_seed(1);
    let floats: Vec<f32> = (0..16 * MAX_PANELS * K).map(|_| rng.f32() - 0.5).collect();
    let paths: Vec<_> = Isa::available().flat_map(|isa| [(isa, false), (isa, true)]).collect();
    let check = |source: Source<'_>| {
        let mut results = paths.iter().map(|&(isa, dots)| {
            products(&Packer::new().isa(isa).dot_instructions(dots), source, &floats)
        });
        let portable = results.next().unwrap();
        assert!(results.all(|result| result == portable), "{source:?}");
    };
    for n in (1..=MAX_PANELS).map(|panels| 16 * panels - 3).chain([23]) {
        for dtype in Dtype::ALL {
            with_dtype!(T = dtype => {
                let weights: Vec<T> = floats[..n * K].iter().copied().map(T::narrow).collect();
                check(Dense::new(&weights, n, K).into());
            });
        }
        for bits in [2, 3, 4, 5, 6, 8] {
            let codes: Vec<_> = (0..n * K).map(|_| rng.u8(..) >> (8 - bits)).collect();
            let (scales, biases) = floats[..n * K / 32].split_at(n * K / 64);
            check(Affine::codes(&codes, scales, biases, n, K).bits(bits).into());
        }
        check(Ternary::from_floats(&floats[..n * K], n, K).into());
        for block_type in [BlockType::Q5_0, BlockType::Q6_K, BlockType::IQ4_NL, BlockType::MXFP4] {
            // With bit 6 clear, every scale is finite.
            let bytes: Vec<_> = (0..n * K / block_type.block_len() * block_type.block_bytes())
                .map(|_| rng.u8(..) & 0xbf | 0x20)
                .collect();
            check(Blocks::new(block_type, &bytes, n, K).into());
        }
    }
    let cpus = Isa::available()
        .flat_map(|isa| [Extensions::None, Extensions::All].map(|all| Cpu::new(isa, all)));
    let compiled: BTreeSet<_> = cpus.flatten().flat_map(compiled).collect();
    let executed = EXECUTED.take();
    assert_eq!(Vec::from_iter(compiled.symmetric_difference(&executed)), [""; 0].each_ref());
    println!("\ntiles: {}", executed.len());
}
