//! `spinpark model`: what a checkpoint's products cost for each token.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use regex::Regex;
use spinpark_checkpoint::{Checkpoint, Layer};
use spinpark_gemm::Precision;

use super::console::{Progress, say, significant, time};
use super::results::Writer;
use super::runner::{Method, Runner, Verdict};
use super::settings::{PrecisionName, Threads, routed, seconds, timer};
use super::spec::spec;
use super::status;
use crate::machine::last_cache_size;
use crate::{Format, Matrix, Problem};

#[derive(Args)]
pub(super) struct Model {
    /// A safetensors file, or a model's folder
    path: PathBuf,
    /// The numbers of tokens in a step: 1 is decoding, and many a prompt
    #[arg(long, value_delimiter = ',', default_value = "1,128")]
    rows: Vec<NonZero<usize>>,
    /// For the quantized layers
    #[arg(long, default_value = "f32", ignore_case = true)]
    precision: PrecisionName,
    /// Experts for each token [default: config.json's num_experts_per_tok, or 8]
    #[arg(long)]
    top_k: Option<NonZero<usize>>,
    #[command(flatten)]
    threads: Threads,
    /// Time each shape for about this long
    #[arg(long, default_value = "0.3", value_parser = seconds)]
    max_secs: Duration,
    /// Also write the results to this CSV file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// Layers of one format and shape.
struct Kind<'a> {
    first: &'a str,
    matrix: Matrix,
    /// How many of them a token passes through.
    uses: f64,
}

impl Model {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (checkpoint, mut runner) = (Checkpoint::open(&self.path)?, Runner::new()?);
        let config: serde_json::Value = serde_json::from_str(checkpoint.config().unwrap_or("{}"))?;
        let configured =
            config["num_experts_per_tok"].as_u64().and_then(|count| NonZero::new(count as usize));
        let top_k = self.top_k.or(configured).map_or(8, NonZero::get);
        let kinds = kinds(&checkpoint, top_k)?;
        ensure!(
            !kinds.is_empty(),
            "{} has no layer with a matrix named .weight",
            self.path.display()
        );
        for kind in &kinds {
            runner
                .budget
                .admit(&Problem::new(kind.matrix, 1), 1)
                .with_context(|| kind.first.to_owned())?;
            checkpoint.weights(runner.pool(self.threads.count())?, kind.first)?;
        }
        let mut writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;

        // By the next token, a large model's other layers have pushed each one out of the cache.
        let bytes: f64 = kinds
            .iter()
            .map(|kind| {
                kind.uses * kind.matrix.experts as f64 * Problem::new(kind.matrix, 1).expert_bytes()
            })
            .sum();
        let cold = bytes > last_cache_size() as f64;
        let method = Method {
            verify: true,
            timer: Some(timer(self.max_secs, None)),
            cold,
            threads: self.threads.count(),
            isa: None,
        };
        say!(
            "{} MB of weights in {} shapes, timed {}",
            significant(bytes / 1e6, 3),
            kinds.len(),
            if cold { "cold" } else { "warm" }
        )?;
        let (progress, mut totals) = (Progress::new(self.rows.len() * kinds.len()), Vec::new());
        for rows in self.rows.iter().map(|rows| rows.get()) {
            let mut total = 0.0;
            for Kind { first, matrix, uses } in &kinds {
                let precision = if matrix.format.dtype().is_some() {
                    Precision::F32
                } else {
                    self.precision.into()
                };
                let (problem, top_k) =
                    (Problem::new(*matrix, rows).precision(precision), top_k.min(matrix.experts));
                let spec = spec(&problem, top_k, &method);
                let measurement = runner.measure(routed(problem, top_k, runner.budget), &method)?;
                writer
                    .as_mut()
                    .map(|writer| writer.write(&runner.row(first, &spec, &measurement)))
                    .transpose()?;
                progress.step(format_args!(
                    "{uses} x {spec} ({}): {measurement}",
                    first.escape_debug()
                ))?;
                match measurement.speed {
                    Some(speed) => total += uses * speed.timing.median(),
                    None if matches!(measurement.verdict, Verdict::Failed(_)) => {
                        return Ok(status(1));
                    }
                    None => bail!("cannot run {first}: {measurement}"),
                }
            }
            totals.push((rows, total / rows as f64));
        }
        drop(progress);
        for (rows, seconds) in totals {
            say!(
                "matmul time per token, {rows} at a time: {} ({} tokens/s)",
                time(seconds),
                significant(seconds.recip(), 3)
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// An embedding is looked up, but the largest also serves as the head if there is no other.
/// Experts that are separate layers count by the share of tokens that they get.
fn kinds(checkpoint: &Checkpoint, top_k: usize) -> Result<Vec<Kind<'_>>> {
    let (embedding, head) = (
        Regex::new(r"(embed\w*|wte|wpe|shared)$")?,
        Regex::new(r"^(\w+\.)?(lm_head|output|embed_out)$")?,
    );
    let expert = Regex::new(r"\.experts\.(\d+)\.")?;
    let number = |name| expert.captures(name).and_then(|found| found[1].parse::<usize>().ok());
    let experts = checkpoint.layers().filter_map(number).unique().count();

    let layers: Vec<_> = checkpoint
        .layers()
        .map(|name| Ok::<_, anyhow::Error>((name, matrix(checkpoint.layer(name)?)?)))
        .try_collect()?;
    let (embeddings, mut layers): (Vec<_>, Vec<_>) =
        layers.into_iter().partition(|(name, _)| embedding.is_match(name));
    if !layers.iter().any(|(name, _)| head.is_match(name)) {
        layers.extend(embeddings.into_iter().max_by_key(|(_, matrix)| matrix.n));
    }
    let kind = |&(first, matrix): &(_, Matrix)| {
        let alike = layers.iter().filter(|layer| layer.1 == matrix);
        let routed = alike.clone().filter(|layer| number(layer.0).is_some()).count();
        Kind {
            first,
            matrix,
            uses: (alike.count() - routed) as f64
                + (routed * top_k.min(experts)) as f64 / experts.max(1) as f64,
        }
    };
    Ok(layers.iter().unique_by(|layer| layer.1).map(kind).collect())
}

fn matrix(layer: Layer) -> Result<Matrix> {
    use spinpark_checkpoint::Format as Stored;
    let format = match layer.format {
        Stored::F32 => Format::F32,
        Stored::F16 => Format::F16,
        Stored::Bf16 => Format::Bf16,
        Stored::Affine { bits, group, .. } => Format::Affine { bits, group },
        Stored::Ternary => Format::Ternary,
        other => bail!("{other:?} layers cannot be timed"),
    };
    Ok(Matrix::new(format, layer.n, layer.k).experts(layer.experts))
}
