//! Racing layers against their peers, at each number of rows, warm or cold.

use anyhow::Result;
use spinpark_bench::{Dtype, Limit, Matrix, Problem};
use spinpark_gemm::{Precision, Weights};
use spinpark_pool::Pool;

use super::routing::{EXPERTS_PER_TOKEN, Routing};
use super::{Peer, check};
use crate::Options;
use crate::limits::at_limit;
use crate::race::{COLD_BYTES, Contender, fastest, geometric_mean, least, race};
use crate::table::{self, micros, percent, times};

/// Warm weights of this size are read mostly from memory too.
const UNCACHED_BYTES: f64 = 40e6;

pub struct Layer {
    /// Its row in the summary.
    pub class: &'static str,
    pub shape: &'static str,
    pub matrix: Matrix,
    pub precision: Precision,
    /// Of our `x` and `y`. The peers get f32, their fastest.
    pub dtype: Dtype,
    pub routing: Routing,
}

impl Layer {
    /// `turn` moves on through the sequence of ids, so that cold runs reach other experts.
    fn problem(&self, tokens: usize, turn: usize) -> Problem {
        let problem = self.routing.problem(self.matrix, turn * tokens, tokens);
        problem.precision(self.precision).dtype(self.dtype)
    }
}

/// Calls `run` on each of `items` in turn.
fn rotating<'a, T: 'a>(name: &str, mut items: Vec<T>, run: impl Fn(&mut T) + 'a) -> Contender<'a> {
    let mut turns = (0..items.len()).cycle();
    Contender::new(name, move || run(&mut items[turns.next().expect("at least one item")]))
}

pub struct Arena<'a> {
    options: &'a Options,
    pool: &'a Pool,
    rows: Vec<usize>,
    memory: Limit,
    classes: Vec<Class>,
}

struct Class {
    name: &'static str,
    /// For each layer, at each number of rows.
    speed_ups: Vec<Vec<f64>>,
    /// Of its first layer.
    one_cold_row: Outcome,
}

impl<'a> Arena<'a> {
    /// Starts the table to which each layer adds a row.
    pub fn open(options: &'a Options, pool: &'a Pool) -> Self {
        let rows = Vec::from_iter(options.rows.iter().map(|rows| rows.get()));
        table::head(
            format_args!(
                "Speed-up over the fastest peer, {} (our µs, and our share of the memory's bandwidth where the weights come from there):",
                if options.cold { "cold" } else { "warm" }
            ),
            ["Weights, n×k".into()]
                .into_iter()
                .chain(row_columns(&rows))
                .chain(["Fastest peers".into()]),
        );
        Self { options, pool, rows, memory: Limit::memory(), classes: Vec::new() }
    }

    /// Races the peers that `peers(copies)` makes, unless the filter leaves the layer out. The layers
    /// of a class come one after another.
    pub fn compare(
        &mut self,
        layer: &Layer,
        peers: impl Fn(usize) -> Result<Vec<Peer>>,
    ) -> Result<()> {
        let name = format!("{} {}", layer.class, layer.shape);
        if !self.options.wants(&name) {
            return Ok(());
        }
        let outcomes = self.outcomes(layer, &self.rows, self.options.cold, &peers)?;
        let mut rivals: Vec<_> = outcomes.iter().map(|outcome| &*outcome.peer).collect();
        rivals.dedup();
        let cells = outcomes.iter().map(Outcome::cell);
        table::row([name].into_iter().chain(cells).chain([rivals.join(", then ")]));

        let speed_ups = outcomes.iter().map(|outcome| outcome.speed_up).collect();
        if let Some(class) = self.classes.last_mut().filter(|class| class.name == layer.class) {
            class.speed_ups.push(speed_ups);
        } else {
            let one_cold_row = self.outcomes(layer, &[1], true, &peers)?.remove(0);
            self.classes.push(Class {
                name: layer.class,
                speed_ups: vec![speed_ups],
                one_cold_row,
            });
        }
        Ok(())
    }

    pub fn summarise(self) {
        table::head(
            "Geometric means over the shapes, and one cold row of the first shape:",
            ["Weights".into()]
                .into_iter()
                .chain(row_columns(&self.rows))
                .chain(["All", "Least", "1 cold row"].map(String::from)),
        );
        for Class { name, speed_ups, one_cold_row } in self.classes {
            let at = |column| {
                geometric_mean(&Vec::from_iter(speed_ups.iter().map(|layer| layer[column])))
            };
            let all = speed_ups.concat();
            let figures = (0..self.rows.len()).map(at).chain([geometric_mean(&all), least(&all)]);
            table::row(
                [name.into()].into_iter().chain(figures.map(times)).chain([one_cold_row.cell()]),
            );
        }
    }

    fn outcomes(
        &self,
        layer: &Layer,
        rows: &[usize],
        cold: bool,
        peers: impl Fn(usize) -> Result<Vec<Peer>>,
    ) -> Result<Vec<Outcome>> {
        let mut ours = vec![layer.matrix.pack(self.pool)?];
        while cold && ours.len() * ours[0].packed_bytes() < COLD_BYTES {
            ours.push(layer.matrix.pack(self.pool)?);
        }
        let peers = peers(ours.len())?;
        rows.iter().map(|&tokens| self.race(layer, tokens, cold, &ours, &peers)).collect()
    }

    fn race(
        &self,
        layer: &Layer,
        tokens: usize,
        cold: bool,
        ours: &[Weights],
        peers: &[Peer],
    ) -> Result<Outcome> {
        let experts = layer.matrix.experts;
        let turns = if cold { experts.div_ceil(tokens * EXPERTS_PER_TOKEN) } else { 1 };
        let problems: Vec<_> = (0..turns).map(|turn| layer.problem(tokens, turn)).collect();
        let mut trials: Vec<_> =
            problems.iter().flat_map(|p| ours.iter().map(|weights| p.trial(weights))).collect();
        trials[0].verify(self.pool)?;
        let (x, y) = (trials[0].x(), trials[0].y());

        let mut contenders = vec![rotating("spinpark", trials, |trial| trial.run(self.pool))];
        for (name, copies) in peers {
            let products =
                problems.iter().flat_map(|p| copies.iter().map(|packed| packed.product(p, &x)));
            let mut products = products.collect::<Result<Vec<_>>>()?;
            check(name, layer.matrix.format, &mut *products[0], &y)?;
            contenders.push(rotating(name, products, |product| product.run()));
        }
        let bytes = problems[0].bytes();
        if cold || bytes > UNCACHED_BYTES {
            contenders.push(at_limit("bandwidth", &self.memory, self.pool, bytes));
        }
        let laps = race(self.options.rounds, contenders);
        let (ours, (theirs, limit)) = (&laps[0], laps[1..].split_at(peers.len()));
        let peer = fastest(ours, theirs);
        Ok(Outcome {
            seconds: ours.median(),
            speed_up: ours.speed_up_over(peer),
            peer: peer.name.clone(),
            share_of_bandwidth: limit.first().map(|limit| ours.speed_up_over(limit)),
        })
    }
}

pub fn row_columns(rows: &[usize]) -> impl Iterator<Item = String> {
    rows.iter().map(|&rows| format!("{rows} {}", if rows == 1 { "row" } else { "rows" }))
}

struct Outcome {
    seconds: f64,
    speed_up: f64,
    peer: String,
    share_of_bandwidth: Option<f64>,
}

impl Outcome {
    fn cell(&self) -> String {
        let share = self.share_of_bandwidth.map(|share| format!(", {}", percent(share)));
        format!("{} ({}{})", times(self.speed_up), micros(self.seconds), share.unwrap_or_default())
    }
}
