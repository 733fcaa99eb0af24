//! Shapes drawn at random, since users bring others than those that were tuned for.

use std::cell::RefCell;
use std::ffi::CStr;
use std::time::{Duration, Instant};

use anyhow::Result;
use spinpark_bench::{Format, Limit, Matrix, Problem, Timer, mean_seconds};
use spinpark_gemm::{Gemm, Precision};
use spinpark_pool::{Executor, Pool, Serial};

use super::peer::{Packed, Peer, check, floats};
use super::{dense, ggml, onnx};
use crate::Options;
use crate::onnx::Onnx;
use crate::race::{Contender, Laps, fastest, geometric_mean, least, let_workers_sleep, race_until};
use crate::table::{self, micros, percent, times};

const GROUP: usize = 64;
const CLASSES: [(&str, Format, Precision); 3] = [
    ("f32", Format::F32, Precision::F32),
    ("bf16", Format::Bf16, Precision::F32),
    ("4-bit", Format::Affine { bits: 4, group: GROUP }, Precision::Int8),
];

/// A peer that takes this many times the best one's time in a trial burst is left out of the race.
const HOPELESS: f64 = 1.3;

/// A race that is lost or close goes on, to this many times its rounds or for about this long.
const OVERTIME: (u16, Duration) = (3, Duration::from_secs(3));

/// m, n and k, each log-uniform.
fn sample(count: usize) -> impl Iterator<Item = [usize; 3]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw =
        move |(least, most): (f64, f64)| (least * ((most + 1.0) / least).powf(rng.f64())) as usize;
    (0..count).map(move |_| [(1.0, 2048.0), (16.0, 16_384.0), (16.0, 16_384.0)].map(&mut draw))
}

fn peers(options: &Options, matrix: &Matrix) -> Result<Vec<Peer>> {
    let rows = floats(matrix);
    let session = |model: Vec<u8>| {
        let packed: Box<dyn Packed> = Box::new(Onnx::new(options, &model)?);
        anyhow::Ok(vec![("ONNX Runtime", packed)])
    };
    let (others, ggml_types): (_, &[&CStr]) = match matrix.format {
        Format::F32 => (dense::peers(options, matrix)?, &[c"f32"]),
        Format::Bf16 => (session(onnx::mat_mul(&rows, matrix.n, matrix.k))?, &[c"bf16"]),
        _ => (
            session(onnx::mat_mul_n_bits(matrix, &rows, 4))?,
            if matrix.k.is_multiple_of(256) { &[c"q4_0", c"q4_K"] } else { &[c"q4_0"] },
        ),
    };
    let mut peers: Vec<Peer> =
        others.into_iter().map(|(name, packed)| (name.into(), vec![packed])).collect();
    for name in ggml_types {
        peers.extend(ggml::peers(options, name, matrix, &rows, 1)?);
    }
    Ok(peers)
}

fn timer() -> Timer {
    Timer::new().bursts(1).burst_time(Duration::from_millis(4))
}

/// A long call needs no warm-up.
fn burst(mut call: impl FnMut()) -> f64 {
    match mean_seconds(1, &mut call) {
        seconds @ 0.03.. => seconds,
        _ => timer().time(call).best(),
    }
}

struct Outcome {
    seconds: f64,
    over_one_thread: f64,
    over_peer: f64,
    peer: String,
    share_of_peak: f64,
}

impl Outcome {
    /// `laps` are the multiplier's, ours on the pool and on one thread, and then the peers'.
    fn new(laps: &[Laps], threads: usize) -> Self {
        let (ours, peers) = laps[1..].split_at(threads.min(2));
        let peer = fastest(&ours[0], peers);
        Self {
            seconds: ours[0].median(),
            over_one_thread: ours[0].speed_up_over(&ours[ours.len() - 1]),
            over_peer: ours[0].speed_up_over(peer),
            peer: peer.name.clone(),
            share_of_peak: ours[0].speed_up_over(&laps[0]),
        }
    }

    fn is_clear(&self) -> bool {
        self.over_peer > 1.1 && self.over_one_thread > 0.97
    }
}

fn compare(options: &Options, pool: &Pool, problem: &Problem) -> Result<Outcome> {
    let (weights, peers) = (problem.matrix.pack(pool)?, peers(options, &problem.matrix)?);
    let mut trial = problem.trial(&weights);
    trial.verify(pool)?;
    let (x, y) = (trial.x(), trial.y());
    drop(trial);
    let mut entrants = Vec::new();
    for (name, copies) in &peers {
        let mut product = copies[0].product(problem, &x)?;
        let_workers_sleep();
        check(name, problem.matrix.format, &mut *product, &y)?;
        entrants.push((burst(|| product.run()), name, product));
    }
    let best = entrants.iter().map(|entrant| entrant.0).fold(f64::INFINITY, f64::min);
    entrants.retain(|entrant| entrant.0 <= HOPELESS * best);

    let limit = if problem.precision == Precision::Int8 { Limit::int8() } else { Limit::float() };
    let peak = Contender::with_burst("peak", || problem.operations() / limit.rate(pool, &timer()));
    // Both use the same x and y, so that neither has the luckier addresses.
    let y = RefCell::new(y);
    let run = &|executor| {
        let gemm = Gemm::new(&x, problem.m, &weights).precision(problem.precision);
        gemm.run(executor, &mut y.borrow_mut()).expect("it has been verified");
    };
    let executors: [&dyn Executor; 2] = [pool, &Serial];
    let ours = (executors.into_iter().take(pool.threads()))
        .map(|executor| Contender::with_burst("spinpark", move || burst(|| run(executor))));
    let theirs = entrants
        .into_iter()
        .map(|(_, name, mut product)| Contender::with_burst(name, move || burst(|| product.run())));

    let (start, outcome) = (Instant::now(), |laps: &[Laps]| Outcome::new(laps, pool.threads()));
    let laps = race_until([peak].into_iter().chain(ours).chain(theirs).collect(), |round, laps| {
        let is_over = round / OVERTIME.0 >= options.rounds || start.elapsed() > OVERTIME.1;
        // A median of an even number of rounds would lean to one side.
        round >= options.rounds && round % 2 == 1 && (is_over || outcome(laps).is_clear())
    });
    Ok(outcome(&laps))
}

pub fn compare_shapes(options: &Options, pool: &Pool) -> Result<()> {
    let shapes: Vec<_> = if options.shape.is_empty() {
        sample(options.samples).collect()
    } else {
        options.shape.clone()
    };
    table::head(
        "Each shape:",
        [
            "Weights",
            "m×n×k",
            "µs",
            "Of the multiplier's peak",
            "Speed-up over our one thread",
            "Speed-up over the fastest peer",
        ],
    );
    let mut summaries = Vec::new();
    for (class, format, precision) in CLASSES.into_iter().filter(|(class, ..)| options.wants(class))
    {
        let mut outcomes = Vec::new();
        for &[m, n, k] in &shapes {
            let k = if precision == Precision::Int8 { k.next_multiple_of(GROUP) } else { k };
            let problem = Problem::new(Matrix::new(format, n, k), m).precision(precision);
            let outcome = compare(options, pool, &problem)?;
            table::row([
                class.into(),
                table::shape(m, n, k),
                micros(outcome.seconds),
                percent(outcome.share_of_peak),
                times(outcome.over_one_thread),
                format!("{} {}", times(outcome.over_peer), outcome.peer),
            ]);
            outcomes.push(outcome);
        }
        summaries.push(summary(class, pool.threads(), &outcomes));
    }
    table::head(
        format_args!("All {} shapes:", shapes.len()),
        [
            "Weights",
            "Threads",
            "Ahead of the fastest peer on",
            "At 90% of the peak on others",
            "Geometric mean",
            "Least",
            "Least speed-up over our one thread",
        ],
    );
    summaries.into_iter().for_each(table::row);
    Ok(())
}

fn summary(class: &str, threads: usize, outcomes: &[Outcome]) -> [String; 7] {
    let count = |keep: fn(&&Outcome) -> bool| outcomes.iter().filter(keep).count().to_string();
    let all = |of: fn(&Outcome) -> f64| outcomes.iter().map(of).collect::<Vec<_>>();
    let over_peers = all(|outcome| outcome.over_peer);
    [
        class.into(),
        threads.to_string(),
        count(|outcome| outcome.over_peer > 1.0),
        count(|outcome| outcome.over_peer <= 1.0 && outcome.share_of_peak >= 0.9),
        times(geometric_mean(&over_peers)),
        times(least(&over_peers)),
        times(least(&all(|outcome| outcome.over_one_thread))),
    ]
}
