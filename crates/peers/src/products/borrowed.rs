//! Weights that are borrowed from a mapped file, beside the same packed and beside ggml. All cold.

use std::ffi::CString;
use std::io::Write;
use std::iter::once;

use anyhow::{Result, ensure};
use memmap2::{Mmap, MmapOptions};
use spinpark_bench::{Dtype, Format, Matrix};
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{BlockType, Blocks, Dense, Precision, Source, Weights};
use spinpark_pool::Pool;

use super::arena::row_columns;
use super::layer::{Layer, block_layers};
use super::peer::floats;
use super::routing::{Routing, of_64};
use super::{ggml, turns};
use crate::Options;
use crate::race::{COLD_BYTES, fastest, geometric_mean, least, race};
use crate::table::{self, micros, times};

const DENSE: [(&str, Format); 3] =
    [("f32", Format::F32), ("f16", Format::F16), ("bf16", Format::Bf16)];

/// The stack is smaller than that of the quantized types, which would take 800 MB in f32.
fn dense_layers((class, format): (&'static str, Format)) -> [Layer; 3] {
    let matrix = |n, k| Matrix::new(format, n, k);
    let shapes = [
        ("4096×4096", matrix(4096, 4096), Routing::None),
        ("12288×4096", matrix(12_288, 4096), Routing::None),
        ("moe64-512×1024", matrix(512, 1024).experts(64), Routing::Sorted(of_64)),
    ];
    let (precision, dtype) = (Precision::F32, Dtype::F32);
    shapes.map(|(shape, matrix, routing)| Layer { class, shape, matrix, precision, dtype, routing })
}

/// The weights as a GGUF file would hold them.
fn file_bytes(matrix: &Matrix, pool: &Pool) -> Vec<u8> {
    let all = || floats(matrix).into_iter();
    match matrix.format.dtype() {
        Some(Dtype::F32) => all().flat_map(f32::to_le_bytes).collect(),
        Some(Dtype::F16) => all().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Some(Dtype::Bf16) => all().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        None => matrix.blocks(pool).expect("one of ggml's types"),
    }
}

fn source<'a>(matrix: &Matrix, bytes: &'a [u8]) -> Source<'a> {
    let Matrix { format, n, k, experts, .. } = *matrix;
    match format {
        Format::Blocks(block_type) => Blocks::new(block_type, bytes, n, k).experts(experts).into(),
        _ => Dense::from_bytes(format.dtype().expect("a dense format"), bytes, n, k)
            .experts(experts)
            .into(),
    }
}

/// Maps a file of `copies` times `bytes`, with every page present so that no fault is timed.
fn mapped(options: &Options, bytes: &[u8], copies: usize) -> Result<Mmap> {
    // The system's temporary folder may be in memory, with other pages than a model's file has.
    let mut file = tempfile::tempfile_in(&options.native)?;
    (0..copies).try_for_each(|_| file.write_all(bytes))?;
    // Otherwise the kernel would write the file out during the race.
    file.sync_all()?;
    // SAFETY: the file has no name, so nothing else can change it.
    Ok(unsafe { MmapOptions::new().populate().map(&file) }?)
}

struct Outcome {
    seconds: f64,
    over_packed: f64,
    over_ggml: f64,
    peer: String,
}

/// One for each number of `rows`.
fn outcomes(options: &Options, pool: &Pool, layer: &Layer, rows: &[usize]) -> Result<Vec<Outcome>> {
    let (matrix, bytes) = (&layer.matrix, file_bytes(&layer.matrix, pool));
    let copies = COLD_BYTES.div_ceil(bytes.len());
    let file = mapped(options, &bytes, copies)?;
    let sources = || file.chunks(bytes.len()).map(|bytes| source(matrix, bytes));
    let borrowed = sources().map(Weights::borrow).collect::<Result<Vec<_>, _>>()?;
    let packed =
        sources().map(|source| Weights::pack(pool, source)).collect::<Result<Vec<_>, _>>()?;
    let peers = ggml::peers_of_bytes(options, &CString::new(layer.class)?, matrix, &bytes, copies)?;

    let outcome = |&tokens: &usize| {
        let problems = layer.problems(tokens, true);
        let (borrowed, reference) = turns::ours("borrowed", pool, &problems, &borrowed)?;
        let (packed, expected) = turns::ours("packed", pool, &problems, &packed)?;
        ensure!(reference.y == expected.y, "borrowed {} differs from packed", layer.class);
        let mut contenders = vec![borrowed, packed];
        contenders.extend(turns::theirs(&peers, &problems, &reference)?);
        let laps = race(options.rounds, contenders);
        let (ours, peer) = (&laps[0], fastest(&laps[0], &laps[2..]));
        Ok(Outcome {
            seconds: ours.median(),
            over_packed: ours.speed_up_over(&laps[1]),
            over_ggml: ours.speed_up_over(peer),
            peer: peer.name.clone(),
        })
    };
    rows.iter().map(outcome).collect()
}

pub fn compare_borrowed(options: &Options, pool: &Pool) -> Result<()> {
    let rows = Vec::from_iter(options.rows.iter().map(|rows| rows.get()));
    let columns =
        |first: &str, last: &str| once(first.into()).chain(row_columns(&rows)).chain([last.into()]);
    table::head(
        "Borrowed from a mapped file, cold: speed-up over packed, and over ggml's fastest path (our µs):",
        columns("Weights, n×k", "Fastest peers"),
    );
    let quantized = BlockType::ALL.iter().copied().flat_map(block_layers);
    let mut results = Vec::new();
    for layer in quantized.chain(DENSE.into_iter().flat_map(dense_layers)) {
        let name = format!("{} {}", layer.class, layer.shape);
        if !options.wants(&name) {
            continue;
        }
        let outcomes = outcomes(options, pool, &layer, &rows)?;
        let mut rivals: Vec<_> = outcomes.iter().map(|outcome| &*outcome.peer).collect();
        rivals.dedup();
        let cells = outcomes.iter().map(|&Outcome { seconds, over_packed, over_ggml, .. }| {
            format!("{}, {} ({})", times(over_packed), times(over_ggml), micros(seconds))
        });
        table::row(once(name).chain(cells).chain([rivals.join(", then ")]));
        results.push((layer.class, outcomes));
    }

    table::head("Geometric means over the shapes:", columns("Weights", "Least over ggml"));
    for class in results.chunk_by(|a, b| a.0 == b.0) {
        let mean = |column: usize, of: fn(&Outcome) -> f64| {
            times(geometric_mean(&Vec::from_iter(
                class.iter().map(|(_, layer)| of(&layer[column])),
            )))
        };
        let cell = |column| {
            format!("{}, {}", mean(column, |it| it.over_packed), mean(column, |it| it.over_ggml))
        };
        let all = Vec::from_iter(class.iter().flat_map(|(_, layer)| layer).map(|it| it.over_ggml));
        table::row(
            once(class[0].0.into()).chain((0..rows.len()).map(cell)).chain([times(least(&all))]),
        );
    }
    Ok(())
}
