//! Shapes drawn at random, since users bring others than those that were tuned for.

use std::time::Duration;

use anyhow::Result;
use spinpark_bench::{Format, Matrix, Problem, Timer, mean_seconds};
use spinpark_gemm::Precision;
use spinpark_pool::{Executor, Pool, Serial};

use super::onnx::Onnx;
use super::{Packed, check, dense, floats, ggml, onnx_model};
use crate::Options;
use crate::race::{Contender, Laps, fastest, geometric_mean, let_workers_sleep, race};

const GROUP: usize = 64;
const CLASSES: [(&str, Format, Precision); 3] = [
    ("f32", Format::F32, Precision::F32),
    ("bf16", Format::Bf16, Precision::F32),
    ("4-bit", Format::Affine { bits: 4, group: GROUP }, Precision::Int8),
];

/// A peer that takes this many times the best one's time in a trial burst is left out of the race.
const HOPELESS: f64 = 1.3;

/// m, n and k, each log-uniform.
fn sample(count: usize) -> impl Iterator<Item = [usize; 3]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw =
        move |(least, most): (f64, f64)| (least * ((most + 1.0) / least).powf(rng.f64())) as usize;
    (0..count).map(move |_| [(1.0, 2048.0), (16.0, 16_384.0), (16.0, 16_384.0)].map(&mut draw))
}

fn peers(options: &Options, matrix: &Matrix) -> Result<Vec<(&'static str, Box<dyn Packed>)>> {
    let rows = floats(matrix);
    let ggml = |name| anyhow::Ok(ggml::pack(options, name, matrix, &rows, 1)?.remove(0));
    let onnx =
        |model: Vec<u8>| anyhow::Ok(Box::new(Onnx::new(options, &model)?) as Box<dyn Packed>);
    let mut peers = match matrix.format {
        Format::F32 => dense::peers(options, matrix)?,
        Format::Bf16 => {
            vec![("ONNX Runtime", onnx(onnx_model::mat_mul(&rows, matrix.n, matrix.k))?)]
        }
        _ => vec![("ONNX Runtime", onnx(onnx_model::mat_mul_n_bits(matrix, &rows, 4))?)],
    };
    peers.push(match matrix.format {
        Format::F32 => ("ggml", ggml(c"f32")?),
        Format::Bf16 => ("ggml", ggml(c"bf16")?),
        _ => ("ggml Q4_0", ggml(c"q4_0")?),
    });
    if matches!(matrix.format, Format::Affine { .. }) && matrix.k.is_multiple_of(256) {
        peers.push(("ggml Q4_K", ggml(c"q4_K")?));
    }
    Ok(peers)
}

/// A long call needs no warm-up.
fn burst(mut call: impl FnMut()) -> f64 {
    match mean_seconds(1, &mut call) {
        seconds @ 0.03.. => seconds,
        _ => Timer::new().bursts(1).burst_time(Duration::from_millis(5)).time(call).best(),
    }
}

/// Our laps on the pool and on one thread, and then those of the peers that have a chance.
fn compare(options: &Options, pool: &Pool, problem: &Problem) -> Result<Vec<Laps>> {
    let (weights, peers) = (problem.matrix.pack(pool)?, peers(options, &problem.matrix)?);
    let mut trial = problem.trial(&weights);
    trial.verify(pool)?;
    let (x, y) = (trial.x(), trial.y());
    let mut entrants = Vec::new();
    for (name, packed) in &peers {
        let mut product = packed.product(problem, &x)?;
        let_workers_sleep();
        check(name, problem.matrix.format, &mut *product, &y)?;
        entrants.push((burst(|| product.run()), name, product));
    }
    let best = entrants.iter().map(|entrant| entrant.0).fold(f64::INFINITY, f64::min);
    entrants.retain(|entrant| entrant.0 <= HOPELESS * best);

    // Both use the same x and y, so that neither has the luckier addresses.
    let trial = &std::cell::RefCell::new(trial);
    let executors: [&dyn Executor; 2] = [pool, &Serial];
    let ours = executors.into_iter().take(pool.threads()).map(|executor| {
        Contender::with_burst("spinpark", move || {
            let mut trial = trial.borrow_mut();
            burst(|| trial.run(executor))
        })
    });
    let theirs = entrants
        .into_iter()
        .map(|(_, name, mut product)| Contender::with_burst(name, move || burst(|| product.run())));
    Ok(race(options.rounds, ours.chain(theirs).collect()))
}

pub fn compare_shapes(options: &Options, pool: &Pool) -> Result<()> {
    let shapes: Vec<_> = if options.shape.is_empty() {
        sample(options.samples).collect()
    } else {
        options.shape.clone()
    };
    println!(
        "\nm x n x k: our microseconds, the speed-up over our own single thread, and that over the fastest peer"
    );
    for (class, format, precision) in
        CLASSES.into_iter().filter(|(class, ..)| class.contains(&options.filter))
    {
        let (mut speed_ups, mut least_scaling) = (Vec::new(), f64::INFINITY);
        for &[m, n, k] in &shapes {
            let k = if precision == Precision::Int8 { k.next_multiple_of(GROUP) } else { k };
            let laps = compare(
                options,
                pool,
                &Problem::new(Matrix::new(format, n, k), m).precision(precision),
            )?;
            let (ours, theirs) = laps.split_at(pool.threads().min(2));
            let peer = fastest(&ours[0], theirs);
            let [scaling, speed_up] =
                [&ours[ours.len() - 1], peer].map(|other| ours[0].speed_up_over(other));
            let shape = format!("{m}x{n}x{k}");
            println!(
                "  {class} {shape:<18}{:>12.1}{scaling:>6.2}x{speed_up:>7.2}x {}",
                ours[0].median() * 1e6,
                peer.name
            );
            speed_ups.push(speed_up);
            least_scaling = least_scaling.min(scaling);
        }
        println!(
            "{class}: ahead on {} of {}, geometric mean {:.2}x, least {:.2}x; at least {least_scaling:.2}x one thread",
            speed_ups.iter().filter(|&&speed_up| speed_up > 1.0).count(),
            speed_ups.len(),
            geometric_mean(&speed_ups),
            speed_ups.iter().copied().fold(f64::INFINITY, f64::min),
        );
    }
    Ok(())
}
