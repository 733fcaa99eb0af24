//! Proof that products reach every tile that this CPU can run, and that each gives the right bits.
//!
//! It compiles the kernels a second time, so it is behind the feature `census`.

mod common;

use std::collections::BTreeSet;

use common::{Layer, bits, methods, packers, uniform};
use spinpark_gemm::{Format, Gemm, Precision, Weights};
use spinpark_kernels::isa::{Cpu, Extensions};
use spinpark_kernels::tile::census;
use spinpark_pool::Serial;

const K: usize = 256;
const MAX_ROWS: usize = 26;

/// The results of every number of rows.
fn products(
    weights: &Weights<impl spinpark_gemm::Memory>,
    precision: Precision,
    x: &[f32],
) -> Vec<u32> {
    let product = |m: usize| {
        let mut y = vec![f32::NAN; m * weights.n()];
        Gemm::new(&x[..m * K], m, weights).precision(precision).run(&Serial, &mut y).unwrap();
        bits(&y)
    };
    (1..=13).chain([24, MAX_ROWS]).flat_map(product).collect()
}

#[test]
fn every_tile_is_executed_and_gives_the_portable_bits() {
    let (mut rng, packers) = (fastrand::Rng::with_seed(1), packers());
    let x = uniform(&mut rng, MAX_ROWS * K);
    for (format, precision) in methods() {
        // Seven panels take tiles of four, two and one. Floats also have three, and one and a half.
        let widths: &[usize] =
            if format.dtype().is_some() { &[13, 23, 29, 45, 109] } else { &[109] };
        for &n in widths {
            let layer = Layer::random(&mut rng, format, 1, n, K);
            let bytes = layer
                .bytes()
                .filter(|_| precision == Precision::Int8 || !matches!(format, Format::Blocks(_)));
            let portable = products(&layer.pack(&packers[0]), precision, &x);
            for packer in &packers[1..] {
                assert!(
                    products(&layer.pack(packer), precision, &x) == portable,
                    "{format:?} {packer:?}"
                );
                if let Some(bytes) = &bytes {
                    let borrowed = packer.borrow(layer.source(bytes, 0)).unwrap();
                    assert!(
                        products(&borrowed, precision, &x) == portable,
                        "borrowed {format:?} {packer:?}"
                    );
                }
            }
        }
    }
    let cpus = [Extensions::None, Extensions::All]
        .map(|all| [Cpu::avx2(all), Cpu::avx512(all), Cpu::neon(all)]);
    let cpus = cpus.into_iter().flatten().flatten().chain([Cpu::PORTABLE]);
    let (compiled, executed) =
        (BTreeSet::from_iter(cpus.flat_map(census::compiled)), census::EXECUTED.take());
    assert_eq!(Vec::from_iter(compiled.symmetric_difference(&executed)), [""; 0].each_ref());
    println!("\ntiles: {}", executed.len());
}
