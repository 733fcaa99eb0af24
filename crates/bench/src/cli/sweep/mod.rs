//! `spinpark sweep`.

mod grid;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;

use super::console::{Progress, say, time};
use super::results::columns::SPEC;
use super::results::{Row, Writer};
use super::runner::{Method, Runner};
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
    /// Use these values instead of the file's; repeat to add options or values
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
        runner.ranks.announce_share(all.len());
        let share = runner.ranks.share(&all).map(|(_, settings)| settings).collect_vec();
        if self.dry_run {
            share.iter().try_for_each(|settings| say!("{}", settings.spec()))?;
            return Ok(ExitCode::SUCCESS);
        }

        if let Some(output) = &self.output {
            files::refuse_overwriting(&self.file, &Writer::path_for_rank(output, runner.ranks))?;
        }
        let mut writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let earlier = writer.as_mut().filter(|_| self.resume).map(Writer::resume).transpose()?;
        let earlier = earlier.iter().flatten().into_group_map_by(|row| row.text(SPEC));
        let earlier = |spec: &str| earlier.get(spec).map_or(&[][..], Vec::as_slice);

        let (mut results, mut missing) = (Vec::new(), Vec::new());
        for &settings in &share {
            match finished_row(&mut runner, &settings.method(), earlier(&settings.spec()))? {
                Some(row) => results.push((settings, row.clone())),
                None => missing.push(settings),
            }
        }
        if self.resume {
            say!("resuming: {} of {} are done", results.len(), share.len())?;
        }
        let progress = Progress::new(missing.len());
        for settings in missing {
            let spec = settings.spec();
            let measurement =
                runner.measure(settings.problem(runner.budget), &settings.method())?;
            let row = runner.row(&name, &spec, &measurement);
            let skipped_again = row.skipped() && earlier(&spec).iter().any(|old| old.skipped());
            if let Some(writer) = writer.as_mut().filter(|_| !skipped_again) {
                writer.write(&row)?;
            }
            progress.step(format_args!("{spec}: {measurement}"))?;
            results.push((settings, row));
        }
        drop(progress);
        writer.map(Writer::finish).transpose()?;

        let skipped = results.iter().filter(|(_, row)| row.skipped()).count();
        let runs =
            |other: &Settings| runner.would_run(other.problem(runner.budget), &other.method());
        runner.ranks.ensure_work(results.len() - skipped, &all, runs)?;
        if skipped > 0 {
            say!("skipped: {skipped} of {}", results.len())?;
        }
        show_best(&results)?;
        Ok(status(results.iter().filter(|(_, row)| row.failed()).count()))
    }
}

/// One of a spec's `rows` that spares running it again: a failure, or else the last that was timed,
/// if between them they have all that `method` asks for. Only those from a machine like this count,
/// and none that was skipped, since its reason may have passed.
fn finished_row<'a>(
    runner: &mut Runner,
    method: &Method,
    rows: &[&'a Row],
) -> Result<Option<&'a Row>> {
    let mut ran = Vec::new();
    for &row in rows {
        if !row.skipped() && runner.would_repeat(row, method)? {
            ran.push(row);
        }
    }
    let last = |has: fn(&Row) -> bool| ran.iter().copied().rfind(|row| has(row));
    let timed = last(|row| row.seconds().is_some());
    let complete = (!method.verify || last(Row::passed).is_some())
        && (method.timer.is_none() || timed.is_some());
    Ok(last(Row::failed).or(timed.or(ran.last().copied()).filter(|_| complete)))
}

fn show_best(results: &[(&Settings, Row)]) -> Result<()> {
    let timed = results
        .iter()
        .filter_map(|(settings, row)| Some((settings.shape, (row.seconds()?, row.text(SPEC)))));
    let best = timed.clone().into_grouping_map().min_by(|_, a, b| a.0.total_cmp(&b.0));
    if !best.is_empty() {
        say!("\nThe best median for each shape:")?;
    }
    for shape in
        timed.map(|(shape, _)| shape).unique().sorted_by_key(|shape| (shape.n, shape.k, shape.m))
    {
        say!("{:>10}  {}", time(best[&shape].0), best[&shape].1)?;
    }
    Ok(())
}
