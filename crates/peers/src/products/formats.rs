//! Every weight format, at the shapes of `rows_bench` and `bitlinear_bench`.

use std::collections::BTreeMap;
use std::ffi::CStr;

use anyhow::Result;
use spinpark_bench::{Dtype, Format, Limit, Matrix, Problem};
use spinpark_gemm::{Precision, Weights};
use spinpark_pool::Pool;

use super::cortex::Cortex;
use super::onnx::Onnx;
use super::routing::{EXPERTS_PER_TOKEN, Routing, of_64, of_128};
use super::{Packed, Peer, check, floats, ggml, onnx_model};
use crate::Options;
use crate::limits::at_limit;
use crate::race::{Contender, fastest, geometric_mean, race};

/// Cold runs rotate through this much, many times an L3 cache.
const COLD_BYTES: usize = 256 << 20;
/// Warm weights of this size are read mostly from memory too.
const UNCACHED_BYTES: f64 = 40e6;

struct Case {
    class: &'static str,
    name: &'static str,
    matrix: Matrix,
    precision: Precision,
    routing: Routing,
}

fn cases() -> Vec<Case> {
    use Precision::{F32, Int8};
    let square = |format| Matrix::new(format, 4096, 4096);
    let affine = |bits, group| Format::Affine { bits, group };
    let wide = Matrix::new(affine(4, 64), 12_288, 4096);
    let ternary = Matrix::new(Format::Ternary, 8192, 8192);
    let moe128 = Matrix::new(affine(4, 64), 768, 2048).experts(128);
    let moe64 = Matrix::new(Format::Bf16, 512, 1024).experts(64);
    let cases = [
        ("4-bit Int8", "4096x4096", square(affine(4, 64)), Int8, Routing::None),
        ("4-bit Int8", "12288x4096", wide, Int8, Routing::None),
        ("4-bit Int8", "moe128-768x2048", moe128, Int8, Routing::TopK(of_128)),
        ("4-bit Int8", "sorted-moe128-768x2048", moe128, Int8, Routing::Sorted(of_128)),
        ("4-bit group 32 Int8", "4096x4096", square(affine(4, 32)), Int8, Routing::None),
        ("ternary Int8", "8192x8192", ternary, Int8, Routing::None),
        ("8-bit Int8", "4096x4096", square(affine(8, 64)), Int8, Routing::None),
        ("8-bit group 32 Int8", "4096x4096", square(affine(8, 32)), Int8, Routing::None),
        ("half", "f16-4096x4096", square(Format::F16), F32, Routing::None),
        ("half", "bf16-4096x4096", square(Format::Bf16), F32, Routing::None),
        (
            "half",
            "bf16-head-151936x1024",
            Matrix::new(Format::Bf16, 151_936, 1024),
            F32,
            Routing::None,
        ),
        ("half", "bf16-moe64-512x1024", moe64, F32, Routing::Sorted(of_64)),
        ("f32", "4096x4096", square(Format::F32), F32, Routing::None),
        ("4-bit F32", "4096x4096", square(affine(4, 64)), F32, Routing::None),
        ("4-bit F32", "12288x4096", wide, F32, Routing::None),
        ("ternary F32", "8192x8192", ternary, F32, Routing::None),
    ];
    cases
        .map(|(class, name, matrix, precision, routing)| Case {
            class,
            name,
            matrix,
            precision,
            routing,
        })
        .into()
}

impl Case {
    /// `turn` moves on through the sequence of ids, so that cold runs reach other experts.
    fn problem(&self, tokens: usize, turn: usize) -> Problem {
        let problem = self.routing.problem(self.matrix, turn * tokens, tokens);
        // The peers get f32 activations, their fastest; we convert from the examples' types.
        problem.precision(self.precision).dtype(match self.matrix.format {
            Format::F32 | Format::Ternary => Dtype::F32,
            Format::F16 => Dtype::F16,
            _ => Dtype::Bf16,
        })
    }

    fn peers(&self, options: &Options, copies: usize) -> Result<Vec<Peer>> {
        let (matrix, rows) = (&self.matrix, floats(&self.matrix));
        let int8 = self.precision == Precision::Int8;
        let ggml_types: &[&CStr] = match matrix.format {
            Format::F32 => &[c"f32"],
            Format::F16 => &[c"f16"],
            Format::Bf16 => &[c"bf16"],
            // ggml always rounds the activations of quantized weights.
            _ if !int8 => &[],
            Format::Affine { bits: 4, .. } => &[c"q4_0", c"q4_K"],
            Format::Affine { .. } => &[c"q8_0"],
            _ => &[c"tq2_0"],
        };
        let mut peers = Vec::new();
        for name in ggml_types {
            peers.extend(ggml::peers(options, name, matrix, &rows, copies)?);
        }
        let mut add = |name: &str, pack: &dyn Fn() -> Result<Box<dyn Packed>>| -> Result<()> {
            peers.push((name.into(), (0..copies).map(|_| pack()).collect::<Result<_>>()?));
            Ok(())
        };
        match matrix.format {
            // ONNX Runtime has no gathered product.
            _ if matrix.experts > 1 => {}
            Format::Ternary if !int8 => {
                add("cortex_rust", &|| Ok(Box::new(Cortex::new(matrix, &rows)?)))?
            }
            Format::Ternary | Format::Affine { .. } => {
                let model = onnx_model::mat_mul_n_bits(matrix, &rows, if int8 { 4 } else { 1 });
                add("ORT", &|| Ok(Box::new(Onnx::new(options, &model)?)))?;
                if matrix.format == Format::Ternary {
                    let config = [("mlas.use_lut_gemm", "1")];
                    add("ORT LUT", &|| Ok(Box::new(Onnx::with_config(options, &model, &config)?)))?;
                }
            }
            // Its CPU back end multiplies half-precision weights by widening them at load time.
            _ => {
                let model = onnx_model::mat_mul(&rows, matrix.n, matrix.k);
                add("ORT f32", &|| Ok(Box::new(Onnx::new(options, &model)?)))?;
            }
        }
        Ok(peers)
    }
}

/// Calls `run` on each of `items` in turn.
fn rotating<'a, T: 'a>(name: &str, mut items: Vec<T>, run: impl Fn(&mut T) + 'a) -> Contender<'a> {
    let mut turns = (0..items.len()).cycle();
    Contender::new(name, move || run(&mut items[turns.next().expect("at least one item")]))
}

struct Arena<'a> {
    options: &'a Options,
    pool: &'a Pool,
    memory: Limit,
    float: Limit,
    int8: Limit,
}

impl Arena<'_> {
    /// Prints one line, and returns our speed-up over the fastest peer.
    fn compare(&self, case: &Case, tokens: usize, ours: &[Weights], peers: &[Peer]) -> Result<f64> {
        let experts = case.matrix.experts;
        let turns =
            if self.options.cold { experts.div_ceil(tokens * EXPERTS_PER_TOKEN) } else { 1 };
        let problems: Vec<_> = (0..turns).map(|turn| case.problem(tokens, turn)).collect();
        let mut trials: Vec<_> =
            problems.iter().flat_map(|p| ours.iter().map(|weights| p.trial(weights))).collect();
        trials[0].verify(self.pool)?;
        let (x, y) = (trials[0].x(), trials[0].y());

        let mut contenders = vec![rotating("spinpark", trials, |trial| trial.run(self.pool))];
        for (name, copies) in peers {
            let products =
                problems.iter().flat_map(|p| copies.iter().map(|packed| packed.product(p, &x)));
            let mut products = products.collect::<Result<Vec<_>>>()?;
            check(name, case.matrix.format, &mut *products[0], &y)?;
            contenders.push(rotating(name, products, |product| product.run()));
        }
        let (operations, bytes) = (problems[0].operations(), problems[0].bytes());
        if self.options.cold || bytes > UNCACHED_BYTES {
            contenders.push(at_limit("bandwidth", &self.memory, self.pool, bytes));
        }
        contenders.push(match case.precision {
            Precision::Int8 => at_limit("int8 peak", &self.int8, self.pool, operations),
            _ => at_limit("FMA peak", &self.float, self.pool, operations),
        });
        let laps = race(self.options.rounds, contenders);
        let (theirs, limit) = laps[1..].split_at(peers.len());
        let speed_up = laps[0].speed_up_over(fastest(&laps[0], theirs));
        print!("  {tokens:>4} rows {speed_up:>6.2}x");
        for lap in &laps[..=peers.len()] {
            print!("  {} {:.0}", lap.name, lap.median() * 1e6);
        }
        for limit in limit {
            print!("  ({:.0}% of {})", 100.0 * laps[0].speed_up_over(limit), limit.name);
        }
        println!();
        Ok(speed_up)
    }
}

pub fn compare_formats(options: &Options, pool: &Pool) -> Result<()> {
    let arena = Arena {
        options,
        pool,
        memory: Limit::memory(),
        float: Limit::float(),
        int8: Limit::int8(),
    };
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for case in cases() {
        let title = format!("{} {}", case.class, case.name);
        if !title.contains(&options.filter) {
            continue;
        }
        let mut ours = vec![case.matrix.pack(pool)?];
        while options.cold && ours.len() * ours[0].packed_bytes() < COLD_BYTES {
            ours.push(case.matrix.pack(pool)?);
        }
        let peers = case.peers(options, ours.len())?;
        println!(
            "\n{title}, {} (speed-up over the fastest peer, and us)",
            if options.cold { "cold" } else { "warm" }
        );
        for tokens in &options.rows {
            classes.entry(case.class).or_default().push(arena.compare(
                &case,
                tokens.get(),
                &ours,
                &peers,
            )?);
        }
    }
    println!();
    for (class, speed_ups) in classes {
        let least = speed_ups.iter().copied().fold(f64::INFINITY, f64::min);
        println!("{class}: geometric mean {:.2}x, least {least:.2}x", geometric_mean(&speed_ups));
    }
    Ok(())
}
