//! Few rows may take other tiles once a process has more weights than caches hold. This test has a
//! process to itself, so that it sees both.

mod common;

use common::{Layer, bits, fit, formats, packers, uniform};
use fastrand::Rng;
use spinpark_gemm::{Gemm, Precision, Weights};
use spinpark_pool::Pool;

#[test]
fn other_weights_in_the_process_change_no_result() {
    let pool = Pool::new(2);
    let results = || {
        let (mut rng, mut results) = (Rng::with_seed(1), Vec::new());
        for format in formats().into_iter().filter(|format| format.dtype().is_none()) {
            let (n, k) = (150, fit(format, 1100));
            let (layer, x) = (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, 4 * k));
            for weights in packers().iter().map(|packer| layer.pack(packer)) {
                for m in 1..=4 {
                    let mut y = vec![0.0f32; m * n];
                    let gemm = Gemm::new(&x[..m * k], m, &weights).precision(Precision::Int8);
                    gemm.run(&pool, &mut y).unwrap();
                    results.push((format, weights.kernels(), bits(&y)));
                }
            }
        }
        results
    };
    let alone = results();
    let _large = Weights::dense(&pool, &vec![0.0f32; 5000 * 4096], 5000, 4096).unwrap();
    for (alone, beside) in alone.iter().zip(results()) {
        assert_eq!(*alone, beside);
    }
}
