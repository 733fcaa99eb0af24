//! Runs the kernels on a host's own rayon threads, and checks that no bit changes.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};

use spinpark_bench::{Format, Matrix, Problem};
use spinpark_gemm::Precision;
use spinpark_pool::{Executor, Pool};

struct Rayon(rayon::ThreadPool);

// SAFETY: the counter hands out each task once, each `drain` has its own worker index, and the
// scope waits for all. Rayon's own thread index would not do: the caller has none.
unsafe impl Executor for Rayon {
    fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let next = AtomicUsize::new(0);
        let drain = &|worker| {
            while let index = next.fetch_add(1, Ordering::Relaxed)
                && index < tasks
            {
                task(index, worker);
            }
        };
        self.0.in_place_scope(|scope| {
            (1..self.threads().min(tasks)).for_each(|worker| scope.spawn(move |_| drain(worker)));
            drain(0);
        });
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (host, pool) =
        (Rayon(rayon::ThreadPoolBuilder::new().num_threads(3).build()?), Pool::new(2));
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
        assert_eq!(host.0.install(|| bits(&host))?, expected, "called from one of its threads");
        println!("{format:?}, {precision:?}: the same bits on rayon and on the pool");
    }
    Ok(())
}

#[test]
fn rayon_gives_the_same_bits() {
    main().unwrap();
}
