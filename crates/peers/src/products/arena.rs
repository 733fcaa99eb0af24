//! Racing layers against their peers, at each number of rows, warm or cold.

use anyhow::Result;
use spinpark_bench::Limit;
use spinpark_gemm::Weights;
use spinpark_pool::Pool;

use super::layer::Layer;
use super::peer::Peer;
use super::turns;
use crate::Options;
use crate::limits::at_limit;
use crate::race::{COLD_BYTES, fastest, geometric_mean, least, race};
use crate::table::{self, micros, percent, times};

/// Warm weights of this size are read mostly from memory too.
const UNCACHED_BYTES: f64 = 40e6;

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
        let problems = layer.problems(tokens, cold);
        let (ours, reference) = turns::ours("spinpark", self.pool, &problems, ours)?;
        let mut contenders = vec![ours];
        contenders.extend(turns::theirs(peers, &problems, &reference)?);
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
