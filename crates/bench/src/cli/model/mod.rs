//! `spinpark model`: what a checkpoint's products cost for each token.

mod census;
mod path;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use spinpark_checkpoint::{Checkpoint, Error};
use spinpark_gemm::Precision;
use spinpark_timing::machine::last_cache_size;

use super::console::{Progress, say, significant, time};
use super::results::Writer;
use super::runner::{Method, Runner, Verdict};
use super::settings::{PrecisionName, Threads, routed, seconds, timer};
use super::spec::spec;
use super::{files, status};
use crate::Problem;
use census::{Census, Kind};

#[derive(Args)]
pub(super) struct Model {
    /// A GGUF or safetensors file, an index of shards, or a model's folder
    path: PathBuf,
    /// The numbers of tokens in a step: 1 is decoding, and many a prompt
    #[arg(long, value_delimiter = ',', default_value = "1,128")]
    rows: Vec<NonZero<usize>>,
    /// For the layers that take it
    #[arg(long, default_value = "f32", ignore_case = true)]
    precision: PrecisionName,
    /// Experts for each token [default: the model's own number]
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

impl Model {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (checkpoint, mut runner) = (Checkpoint::open(&self.path)?, Runner::new()?);
        self.check_output()?;
        let Census { kinds, left_out, doubt, mut faults } =
            Census::take(&checkpoint, self.top_k.map(NonZero::get))?;
        if kinds.is_empty() {
            expect_none(&faults)?;
            bail!("{} has no linear layer", self.path.display());
        }
        for kind in &kinds {
            runner
                .budget
                .admit(&Problem::new(kind.matrix, 1), 1)
                .with_context(|| kind.first.to_owned())?;
            let pool = runner.pool(self.threads.count())?;
            faults.extend(checkpoint.whole_layer(pool, kind.first).err());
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
        if let Some(first) = left_out.first() {
            let bytes: usize = left_out
                .iter()
                .flat_map(|name| checkpoint.tensor(name))
                .map(|tensor| tensor.byte_len())
                .sum();
            say!(
                "left out, as none of a token's products: {} MB in {} tensors, such as {first:?}",
                significant(bytes as f64 / 1e6, 3),
                left_out.len()
            )?;
        }
        let (progress, mut totals) = (Progress::new(self.rows.len() * kinds.len()), Vec::new());
        for rows in self.rows.iter().map(|rows| rows.get()) {
            let mut total = 0.0;
            for Kind { first, matrix, top_k, uses } in &kinds {
                let precision = if self.precision.misses(matrix.format).is_some() {
                    Precision::F32
                } else {
                    self.precision.into()
                };
                let (problem, top_k) = (Problem::new(*matrix, rows).precision(precision), *top_k);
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
        expect_none(&faults)?;
        if let Some(doubt) = doubt {
            say!("no time per token: {doubt}")?;
            return Ok(ExitCode::SUCCESS);
        }
        for (rows, seconds) in totals {
            say!(
                "matmul time per token, {rows} at a time: {} ({} tokens/s)",
                time(seconds),
                significant(seconds.recip(), 3)
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check_output(&self) -> Result<()> {
        let Some(output) = &self.output else { return Ok(()) };
        let extension = output.extension().unwrap_or_default().to_ascii_lowercase();
        let is_models =
            output.exists() && ["gguf", "safetensors", "json"].iter().any(|&end| extension == end);
        ensure!(!is_models, "{} is a model's file, and would be overwritten", output.display());
        files::refuse_overwriting(&self.path, output)
    }
}

fn expect_none(faults: &[Error]) -> Result<()> {
    let Some(first) = faults.first() else { return Ok(()) };
    bail!("no time per token, as {} of its layers cannot be read: {first}", faults.len())
}
