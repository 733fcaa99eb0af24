//! A decoder's attention beside ggml's: one query against a long cache, and a causal prompt.

use anyhow::Result;
use spinpark_bench::Limit;
use spinpark_pool::Pool;

use super::inputs::{Inputs, Shape};
use super::{ggml, ours};
use crate::Options;
use crate::call::{Call, check};
use crate::limits::at_limit;
use crate::race::{COLD_BYTES, Contender, fastest, race};
use crate::table::{self, micros, percent, times};

/// ggml rounds the queries and the scores to f16, and sums one query's values in it.
const GGML_TOLERANCE: f64 = 0.03;

#[derive(Clone, Copy)]
enum Work {
    /// The same cache every time, which may stay in L3.
    WarmQuery,
    /// Many layers' caches in turn, as in a model.
    ColdQuery,
    Prompt,
}

impl Work {
    fn name(self) -> &'static str {
        match self {
            Self::WarmQuery => "one query, 4,096 keys, warm",
            Self::ColdQuery => "one query, 4,096 keys, cold",
            Self::Prompt => "causal prompt of 2,048",
        }
    }

    fn shape(self, size: usize) -> Shape {
        let (queries, keys) = match self {
            Self::WarmQuery | Self::ColdQuery => (1, 4096),
            Self::Prompt => (2048, 2048),
        };
        Shape { queries, keys, heads: 32, kv_heads: 8, size }
    }

    fn layers(self, shape: Shape) -> usize {
        match self {
            Self::ColdQuery => COLD_BYTES.div_ceil(shape.f16_cache_bytes()),
            Self::WarmQuery | Self::Prompt => 1,
        }
    }

    /// What binds the work, and how much of it one layer takes.
    fn limit(self, shape: Shape) -> Option<(Limit, f64)> {
        match self {
            Self::WarmQuery => None,
            Self::ColdQuery => Some((Limit::memory(), shape.f16_cache_bytes() as f64)),
            Self::Prompt => Some((Limit::float(), shape.operations(shape.causal_pairs()))),
        }
    }
}

pub fn compare_decoder(options: &Options, pool: &Pool) -> Result<()> {
    table::head(
        "Speed-up over ggml's attention, for 32 heads on 8 in f16 (our µs, and our share of the memory's bandwidth when cold, or of the FMA peak in a prompt):",
        ["Work", "Head size", "In `KvCache`", "In ggml's arrays", "ggml's fastest form"],
    );
    for work in [Work::WarmQuery, Work::ColdQuery, Work::Prompt] {
        for size in [64, 128] {
            if options.wants(&format!("{} {size}", work.name())) {
                let cells = compare(options, pool, work, work.shape(size))?;
                table::row([work.name().into(), size.to_string()].into_iter().chain(cells));
            }
        }
    }
    Ok(())
}

fn compare(options: &Options, pool: &Pool, work: Work, shape: Shape) -> Result<[String; 3]> {
    let (inputs, layers, limit) = (Inputs::new(shape), work.layers(shape), work.limit(shape));
    let mut cached = ours::in_kv_cache(pool, &inputs, layers)?;
    cached.run();
    let y = cached.output();
    let mut strided = ours::in_ggml_arrays(pool, &inputs, layers, ggml::BATCH.min(shape.queries));
    check("our attention in ggml's arrays", &mut strided, &y, 1e-6)?;

    let mut contenders = vec![
        Contender::new("cached", move || cached.run()),
        Contender::new("strided", move || strided.run()),
    ];
    let peers = ggml::peers(options, &inputs, layers)?;
    let peer_count = peers.len();
    for (name, mut graph) in peers {
        check(&format!("ggml's attention ({name})"), &mut graph, &y, GGML_TOLERANCE)?;
        contenders.push(Contender::new(name, move || graph.run()));
    }
    if let Some((limit, amount)) = &limit {
        contenders.push(at_limit("limit", limit, pool, amount * layers as f64));
    }

    let laps = race(options.rounds, contenders);
    let (theirs, limit) = laps[2..].split_at(peer_count);
    let [cached, strided] = [&laps[0], &laps[1]].map(|ours| {
        let share = limit.first().map(|limit| format!(", {}", percent(ours.speed_up_over(limit))));
        let speed_up = times(ours.speed_up_over(fastest(ours, theirs)));
        format!(
            "{speed_up} ({}{})",
            micros(ours.median() / layers as f64),
            share.unwrap_or_default()
        )
    });
    Ok([cached, strided, fastest(&laps[0], theirs).name.clone()])
}
