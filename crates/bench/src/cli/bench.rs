//! `spinpark bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::attention::AttentionSettings;
use super::console::say;
use super::results::Writer;
use super::runner::{Measurement, Runner, Verdict};
use super::settings::Settings;
use super::status;

#[derive(Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub(super) struct Bench {
    #[command(subcommand)]
    other: Option<Other>,
    #[command(flatten)]
    product: Option<Settings>,
    #[command(flatten)]
    record: Record,
}

#[derive(Subcommand)]
enum Other {
    /// Verify and time attention, in place of a product
    Attention {
        #[command(flatten)]
        settings: AttentionSettings,
        #[command(flatten)]
        record: Record,
    },
}

#[derive(Args)]
struct Record {
    /// The result's name in the CSV [default: gemm, or attention]
    #[arg(short, long)]
    name: Option<String>,
    /// Also write the result to this CSV file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Bench {
    pub(super) fn run(self) -> Result<ExitCode> {
        match (self.other, self.product) {
            (Some(Other::Attention { settings, record }), _) => {
                record.take("attention", &settings.spec(), &|runner| {
                    runner.measure(settings.problem(), &settings.method())
                })
            }
            (None, Some(settings)) => self.record.take("gemm", &settings.spec(), &|runner| {
                runner.measure(settings.problem(runner.budget), &settings.method())
            }),
            (None, None) => unreachable!("the parser asks for --shape"),
        }
    }
}

impl Record {
    fn take(
        &self,
        default_name: &str,
        spec: &str,
        measure: &dyn Fn(&mut Runner) -> Result<Measurement>,
    ) -> Result<ExitCode> {
        let mut runner = Runner::new()?;
        let writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let measurement = measure(&mut runner)?;
        if let Verdict::Skipped(reason) = measurement.verdict {
            bail!("cannot run {spec}: {reason}");
        }
        let row = runner.row(self.name.as_deref().unwrap_or(default_name), spec, &measurement);
        writer.map(|mut writer| writer.write(&row)).transpose()?;
        let rank = runner.ranks.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        say!("{rank}{spec}: {measurement}")?;
        Ok(status(row.failed().into()))
    }
}
