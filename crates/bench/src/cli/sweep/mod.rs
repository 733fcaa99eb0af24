//! `spinpark sweep`.

mod grid;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;

use super::console::{Progress, say, time};
use super::results::{Row, SPEC, Writer};
use super::runner::Runner;
use super::settings::Settings;
use super::{files, status};
use grid::{Assignment, Grid};

#[derive(Args)]
pub(super) struct Sweep {
    /// A YAML file with a `name`, and `params`: a list of maps from `bench`'s options to values
    file: PathBuf,
    /// List the combinations, and run none
    #[arg(long, alias = "dryrun")]
    dry_run: bool,
    /// Keep only the combinations that have one of these values; repeat to narrow further
    #[arg(long, value_name = "OPTION=A,B")]
    filter: Vec<Assignment>,
    /// Use these values instead of the file's; may be repeated
    #[arg(long, value_name = "OPTION=A,B")]
    param: Vec<Assignment>,
    /// Write each result to this CSV file as it finishes
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the output's rows, and run only the combinations that it lacks
    #[arg(long, requires = "output")]
    resume: bool,
}

impl Sweep {
    pub(super) fn run(self) -> Result<ExitCode> {
        let text = files::read_text(&self.file)?;
        let expand = |grid: Grid| Ok((grid.expand(&self.param, &self.filter)?, grid.name));
        let (all, name) =
            Grid::parse(&text).and_then(expand).with_context(|| self.file.display().to_string())?;
        let mut runner = Runner::new()?;
        let share: Vec<_> = runner.ranks.share(all).map(|(_, settings)| settings).collect();
        if self.dry_run {
            share.iter().try_for_each(|settings| say!("{}", settings.spec()))?;
            return Ok(ExitCode::SUCCESS);
        }

        let (mut writer, mut rows) = (None, HashMap::new());
        if let Some(path) = self.output.map(|path| runner.ranks.own_file(&path)) {
            files::refuse_overwriting(&self.file, &path)?;
            let (opened, earlier) = if self.resume {
                Writer::resume(&path)?
            } else {
                (Writer::new(&path)?, Vec::new())
            };
            rows.extend(earlier.into_iter().map(|row| (row.text(SPEC).to_owned(), row)));
            writer = Some(opened);
        }
        let missing: Vec<_> = share
            .iter()
            .filter(|settings| {
                !rows.get(&settings.spec()).is_some_and(|row| is_done(settings, row))
            })
            .collect();
        if self.resume {
            say!("resuming: {} of {} are done", share.len() - missing.len(), share.len())?;
        }
        let progress = Progress::new(missing.len());
        for settings in missing {
            let (spec, measurement) = (
                settings.spec(),
                runner.measure(settings.problem(runner.budget), &settings.method())?,
            );
            let row = runner.row(&name, &spec, &measurement);
            writer.as_mut().map(|writer| writer.write(&row)).transpose()?;
            progress.step(format_args!("{spec}: {measurement}"))?;
            rows.insert(spec, row);
        }
        drop(progress);
        writer.map(Writer::finish).transpose()?;
        let results: Vec<_> =
            share.iter().map(|settings| (settings, &rows[&settings.spec()])).collect();
        show_best(&results)?;
        Ok(status(results.iter().filter(|(_, row)| row.failed()).count()))
    }
}

/// Whether `row` has all that the settings' modes ask for, or never will.
fn is_done(settings: &Settings, row: &Row) -> bool {
    let method = settings.method();
    let complete = (!method.verify || row.has_status("PASSED"))
        && (method.timer.is_none() || row.seconds().is_some());
    complete || row.failed() || row.has_status("SKIPPED")
}

fn show_best(results: &[(&Settings, &Row)]) -> Result<()> {
    let timed = results
        .iter()
        .filter_map(|(settings, row)| Some((settings.shape, (row.seconds()?, row.text(SPEC)))));
    let best = timed.clone().into_grouping_map().min_by(|_, a, b| a.0.total_cmp(&b.0));
    if !best.is_empty() {
        say!("\nThe best median for each shape:")?;
    }
    for shape in timed.map(|(shape, _)| shape).unique() {
        say!("{:>10}  {}", time(best[&shape].0), best[&shape].1)?;
    }
    Ok(())
}
