//! `spinpark bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::console::say;
use super::results::Writer;
use super::runner::{Runner, Verdict};
use super::settings::Settings;
use super::status;

#[derive(Args)]
pub(super) struct Bench {
    #[command(flatten)]
    settings: Settings,
    /// The result's name in the CSV
    #[arg(short, long, default_value = "gemm")]
    name: String,
    /// Also write the result to this CSV file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Bench {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (mut runner, spec) = (Runner::new()?, self.settings.spec());
        let writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let measurement =
            runner.measure(self.settings.problem(runner.budget), &self.settings.method())?;
        if let Verdict::Skipped(reason) = measurement.verdict {
            bail!("cannot run {spec}: {reason}");
        }
        let row = runner.row(&self.name, &spec, &measurement);
        writer.map(|mut writer| writer.write(&row)).transpose()?;
        let rank = runner.ranks.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        say!("{rank}{spec}: {measurement}")?;
        Ok(status(row.failed().into()))
    }
}
