//! `spinpark synth` and `spinpark collect`, which stand in for oneDNN's synthdnn and benchdnn.

mod batch;
mod case;
mod collector;
mod grouped;
mod kinds;
mod lower;
mod options;
mod outside;
mod pattern;
mod region;
mod state;
mod tag;
mod tokens;
mod values;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use itertools::Itertools;

use super::output;
use super::ranks::Ranks;
use collector::{Collector, Input};
use kinds::Kinds;
use region::Region;

/// For a sample, and for a batch file with all that it includes.
const MAX_PROBLEMS: usize = 1_000_000;

const SAMPLE_START: &str = "#### Sampled by spinpark ";

#[derive(Args)]
pub(super) struct Collect {
    /// The batch file to run
    #[arg(short, long, value_name = "FILE")]
    batch_file: PathBuf,
    #[command(flatten)]
    collector: Collector,
}

impl Collect {
    pub(super) fn run(self) -> Result<ExitCode> {
        self.collector.check(Some(&self.batch_file))?;
        self.collector.run(Input::File(&self.batch_file))
    }
}

#[derive(Args)]
pub(super) struct Synth {
    /// (min):(max):(align), each [b…,]m,n,k. Sizes are drawn log-uniformly, and no shape repeats
    #[arg(short, long, default_value = "(1,1,1,1):(8,8192,8192,8192):(1,1,1,1)")]
    region: Region,
    /// How many problems
    #[arg(short, long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_PROBLEMS as i64))]
    samples: u32,
    /// How the samples meet the kinds, which are every layout with every type
    #[arg(short = 'm', long, default_value = "zip", ignore_case = true)]
    iter_mode: IterMode,
    /// `all`, or a comma list of stag:wtag:dtag
    #[arg(short, long, default_value = "all")]
    layouts: String,
    /// `all`, `native` for those that we run, or a comma list of src:wei:dst[(fpmath)] or of patterns such as *f16
    #[arg(short, long, default_value = "all")]
    types: String,
    /// The same seed gives the same problems
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where to write the problems [default: stdout, unless they are collected]
    #[arg(short, long, value_name = "FILE")]
    batch_file: Option<PathBuf>,
    #[command(flatten)]
    collector: Collector,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum IterMode {
    /// That many in all, cycling through the shuffled kinds
    Zip,
    /// That many of every kind
    Product,
}

impl Synth {
    pub(super) fn run(self) -> Result<ExitCode> {
        if self.collector.is_wanted() {
            self.collector.check(self.batch_file.as_deref())?;
        }
        let (text, ranks) = (self.sample()?, Ranks::from_environment()?);
        match &self.batch_file {
            _ if !ranks.is_first() => {}
            Some(path) => output::replace(path, &text, SAMPLE_START)?,
            None if self.collector.is_wanted() => {}
            None => stdout().write_all(text.as_bytes())?,
        }
        if !self.collector.is_wanted() {
            return Ok(ExitCode::SUCCESS);
        }
        let file = self.batch_file.as_deref().filter(|path| !output::names_stream(path));
        self.collector.run(Input::Sample(&text, file))
    }

    fn sample(&self) -> Result<String> {
        let kinds = Kinds::new(&self.layouts, self.region.rank(), &self.types)?;
        let lines = (self.samples as usize)
            .saturating_mul(if self.iter_mode == IterMode::Product { kinds.count() } else { 1 });
        ensure!(
            lines <= MAX_PROBLEMS,
            "{} kinds make {lines} problems, over the limit of {MAX_PROBLEMS}",
            kinds.count()
        );

        let mut rng = fastrand::Rng::with_seed(self.seed);
        let kinds = kinds.shuffled(lines, &mut rng);
        // Escaped, so that no argument can end the comment.
        let command = std::env::args_os()
            .skip(1)
            .map(|word| word.to_string_lossy().escape_debug().to_string())
            .join(" ");
        let mut text =
            format!("{SAMPLE_START}{}\n#### spinpark {command}\n", env!("CARGO_PKG_VERSION"));
        let filter = self.collector.filter().map(|(option, names)| format!(" --{option}={names}"));
        let filter = filter.unwrap_or_default();
        for (shape, kind) in self.region.sample(lines, &mut rng)?.iter().zip(kinds) {
            text += &format!("--reset{filter} {kind} {shape}\n");
        }
        Ok(text)
    }
}
