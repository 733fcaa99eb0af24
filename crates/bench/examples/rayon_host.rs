//! Runs the kernels on a host's own rayon threads, and checks that no bit changes.

use std::error::Error;

use spinpark_bench::{Format, Matrix, Problem};
use spinpark_gemm::Precision;
use spinpark_pool::{Executor, Hosted, Pool};

fn on_rayon(host: &rayon::ThreadPool) -> impl Executor {
    Hosted::new(host.current_num_threads(), |work| {
        host.in_place_scope(|scope| {
            (1..work.threads()).for_each(|thread| scope.spawn(move |_| work.run(thread)));
            work.run(0);
        });
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(3).build()?;
    let (host, pool) = (on_rayon(&threads), Pool::new(2));
    let affine = Format::Affine { bits: 4, group: 64 };
    for (format, precision) in [(Format::Bf16, Precision::F32), (affine, Precision::Int8)] {
        let problem = Problem::new(Matrix::new(format, 1000, 1500), 50).precision(precision);
        let bits = |executor: &dyn Executor| -> Result<Vec<u32>, spinpark_gemm::Error> {
            let weights = problem.matrix.pack(executor)?;
            let mut trial = problem.trial(&weights);
            trial.run(executor);
            Ok(trial.y().into_iter().map(f32::to_bits).collect())
        };
        let expected = bits(&pool)?;
        assert_eq!(bits(&host)?, expected, "called from outside rayon");
        assert_eq!(threads.install(|| bits(&host))?, expected, "called from one of its threads");
        println!("{format:?}, {precision:?}: the same bits on rayon and on the pool");
    }
    Ok(())
}

#[test]
fn rayon_gives_the_same_bits() {
    main().unwrap();
}
