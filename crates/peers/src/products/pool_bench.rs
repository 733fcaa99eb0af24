//! The f32 libraries, at the shapes of `pool_bench`.

use anyhow::Result;
use spinpark_bench::{Format, Limit, Matrix, Problem};
use spinpark_pool::Pool;

use super::dense;
use super::peer::check;
use crate::Options;
use crate::limits::at_limit;
use crate::race::{Contender, fastest, geometric_mean, race};
use crate::table::{self, percent, times};

/// pool_bench's m, n and k.
pub const F32_SHAPES: [(usize, usize, usize); 4] =
    [(60, 3072, 1024), (60, 1024, 1024), (960, 3072, 1024), (960, 1024, 2624)];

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
