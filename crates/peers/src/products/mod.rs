//! Our products beside other libraries'.

mod arena;
mod cortex;
mod dense;
mod extensions;
mod formats;
mod ggml;
mod gguf;
mod onnx;
#[path = "../../../../examples/common/routing.rs"]
mod routing;
mod shapes;

use anyhow::Result;
use rayon::prelude::*;
use spinpark_bench::{Format, Limit, Matrix, Problem};
use spinpark_pool::Pool;

pub use extensions::compare_extensions;
pub use formats::compare_formats;
pub use gguf::compare_gguf;
pub use shapes::compare_shapes;

use crate::Options;
use crate::call::Call;
use crate::limits::at_limit;
use crate::race::{Contender, fastest, geometric_mean, race};
use crate::table::{self, percent, times};

/// pool_bench's m, n and k.
pub const F32_SHAPES: [(usize, usize, usize); 4] =
    [(60, 3072, 1024), (60, 1024, 1024), (960, 3072, 1024), (960, 1024, 2624)];

/// A peer's packed weights.
trait Packed {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>>;
}

/// A peer's name, and its copies of the weights.
type Peer = (String, Vec<Box<dyn Packed>>);

/// The weights before rounding, `[experts · n, k]`.
fn floats(matrix: &Matrix) -> Vec<f32> {
    let indices = (0..matrix.experts * matrix.n * matrix.k).into_par_iter();
    indices.map(|index| matrix.weight(index / matrix.k, index % matrix.k)).collect()
}

/// Fails unless a peer's output is as close to ours as two roundings to `format` allow.
fn check(name: &str, format: Format, product: &mut dyn Call, ours: &[f32]) -> Result<()> {
    let tolerance = match format {
        Format::F32 => 1e-5,
        Format::Affine { bits: 4, .. } => 0.25,
        _ => 0.03,
    };
    crate::call::check(name, product, ours, tolerance)
}

pub fn compare_f32(options: &Options, pool: &Pool) -> Result<()> {
    let (peak, mut speed_ups) = (Limit::float(), Vec::new());
    table::head(
        "f32 products:",
        ["m×n×k", "GFLOP/s", "Of the FMA peak", "Speed-up over the fastest peer"],
    );
    for (m, n, k) in F32_SHAPES {
        let title = table::shape(m, n, k);
        if !options.wants(&title) {
            continue;
        }
        let problem = Problem::new(Matrix::new(Format::F32, n, k), m);
        let weights = problem.matrix.pack(pool)?;
        let mut trial = problem.trial(&weights);
        trial.verify(pool)?;
        let (x, y) = (trial.x(), trial.y());

        let peers = dense::peers(options, &problem.matrix)?;
        let mut contenders = vec![
            at_limit("FMA peak", &peak, pool, problem.operations()),
            Contender::new("spinpark", || trial.run(pool)),
        ];
        for (name, packed) in &peers {
            let mut product = packed.product(&problem, &x)?;
            check(name, Format::F32, &mut *product, &y)?;
            contenders.push(Contender::new(name, move || product.run()));
        }
        let laps = race(options.rounds, contenders);
        let (peak, ours, best) = (&laps[0], &laps[1], fastest(&laps[1], &laps[2..]));
        table::row([
            title,
            format!("{:.0}", problem.operations() / ours.median() / 1e9),
            percent(ours.speed_up_over(peak)),
            format!("{} {}", times(ours.speed_up_over(best)), best.name),
        ]);
        speed_ups.push(ours.speed_up_over(best));
    }
    if !speed_ups.is_empty() {
        table::row(["geometric mean", "", "", &times(geometric_mean(&speed_ups))]);
    }
    Ok(())
}
