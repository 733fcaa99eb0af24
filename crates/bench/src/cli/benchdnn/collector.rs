//! Running a batch, on our kernels or with an outside benchdnn.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::batch::Batch;
use super::case::Case;
use super::lower::{OUR_ENGINE, lower};
use super::outside::{self, Benchdnn};
use super::state::Filter;
use crate::cli::console::{Progress, say, significant};
use crate::cli::ranks::Ranks;
use crate::cli::results::{Dialect, Writer, as_text_cell};
use crate::cli::runner::{Method, Runner, Speed, Verdict};
use crate::cli::settings::{Threads, seconds, timer};
use crate::cli::{files, output, status};

#[derive(Args)]
pub(super) struct Collector {
    /// A benchdnn executable to collect with, instead of our kernels
    #[arg(conflicts_with_all = ["output", "threads", "max_secs"])]
    benchdnn: Option<PathBuf>,
    /// What to collect [default: what the file's --mode says, or corr]
    #[arg(long, ignore_case = true)]
    collect: Option<Kind>,
    /// benchdnn's engine
    #[arg(long, default_value = "cpu", value_parser = word)]
    engine: String,
    /// Run only implementations whose name has one of these; ours is like spinpark:avx2
    #[arg(long = "impl", value_name = "NAMES", value_parser = word)]
    only: Option<String>,
    /// Skip implementations whose name has one of these. Of this and --impl, the later counts
    #[arg(long, value_name = "NAMES", value_parser = word, overrides_with = "only")]
    skip_impl: Option<String>,
    /// The name in perf rows
    #[arg(short, long, default_value = "", value_parser = name)]
    name: String,
    #[command(flatten)]
    threads: Threads,
    /// In perf, time each problem for about this long
    #[arg(long, default_value = "0.1", value_parser = seconds)]
    max_secs: Duration,
    /// Also write the results to this CSV file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Kind {
    /// Verify each problem
    Corr,
    /// Time each problem, with cold caches
    Perf,
}

/// It becomes part of one token of a batch file.
fn word(text: &str) -> Result<String> {
    ensure!(
        !text.contains(|letter: char| letter.is_whitespace() || letter == '\\'),
        "expected no white space or backslash"
    );
    Ok(text.into())
}

fn name(text: &str) -> Result<String> {
    ensure!(
        !text.contains(|letter: char| letter == ',' || letter.is_control()),
        "a name may hold no comma or line break"
    );
    Ok(text.into())
}

#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    File(&'a Path),
    /// A sample, each of whose lines has the command line's filter, and the file that holds it.
    Sample(&'a str, Option<&'a Path>),
}

impl Input<'_> {
    fn read<'a>(self, filter: Option<Filter<'a>>) -> Result<Batch<'a>> {
        let mut batch = Batch::new(filter);
        match self {
            Self::File(path) => batch.read_file(path)?,
            Self::Sample(text, _) => batch.read_text("the sample", text)?,
        }
        ensure!(batch.has_shapes(), "the batch file has no shape");
        ensure!(batch.cases().next().is_some(), "--match keeps none of the batch file's problems");
        Ok(batch)
    }
}

impl Collector {
    pub(super) fn is_wanted(&self) -> bool {
        self.collect.is_some() || self.benchdnn.is_some() || self.output.is_some()
    }

    /// Finds what would stop `run`, before anything is written.
    pub(super) fn check(&self, batch_file: Option<&Path>) -> Result<()> {
        self.benchdnn.as_deref().map(Benchdnn::find).transpose()?;
        if self.benchdnn.is_none() {
            let is_ours = OUR_ENGINE.split(' ').any(|name| name.eq_ignore_ascii_case(&self.engine));
            ensure!(is_ours, "--engine is {}, but our kernels run only on cpu", self.engine);
        } else if self.collect == Some(Kind::Perf) {
            ensure!(!self.name.contains('%'), "benchdnn would take the % in --name for a field");
        }
        let Some(output) = &self.output else { return Ok(()) };
        let output = Writer::path_for_rank(output, Ranks::from_environment()?);
        batch_file.iter().try_for_each(|input| files::refuse_overwriting(input, &output))?;
        output::check_writable(&output)
    }

    pub(super) fn filter(&self) -> Option<Filter<'_>> {
        let options = [("impl", &self.only), ("skip-impl", &self.skip_impl)];
        options.into_iter().find_map(|(option, names)| {
            Some((option, names.as_deref().filter(|names| !names.is_empty())?))
        })
    }

    pub(super) fn run(&self, input: Input<'_>) -> Result<ExitCode> {
        match &self.benchdnn {
            Some(path) => self.run_outside(&Benchdnn::find(path)?, input),
            None => self.run_here(&input.read(self.filter())?),
        }
    }

    /// `--collect` decides, or else the file's `--mode`.
    fn method(&self, case: &Case) -> Method {
        let mode = case.mode.to_ascii_uppercase();
        let (verify, perf) = match self.collect {
            Some(kind) => (kind == Kind::Corr, kind == Kind::Perf),
            // benchdnn's older files may have `CP`, for both.
            None if mode.contains(['P', 'F']) => (mode.contains('C'), true),
            None => (true, false),
        };
        let timer = perf.then(|| timer(self.max_secs, None));
        Method { verify, timer, cold: perf, threads: self.threads.count(), isa: None }
    }

    fn run_here(&self, batch: &Batch<'_>) -> Result<ExitCode> {
        let mut runner = Runner::new()?;
        let ranks = runner.ranks;
        if let Some(output) = self.output.as_ref().map(|path| Writer::path_for_rank(path, ranks)) {
            batch.files.iter().try_for_each(|input| files::refuse_overwriting(input, &output))?;
        }
        let mut writer = Writer::for_rank(self.output.as_deref(), ranks)?;
        let implementation = format!("spinpark:{}", Method::default().kernels()?);
        let problem = |index: usize, case: &Case, budget| {
            ensure!(index >= case.start, "it comes before --start={}", case.start);
            lower(case, &implementation, budget)
        };

        let tests = ranks.announce_share(batch.cases().count());
        let (progress, mut skipped, mut failed) = (Progress::new(tests), 0, 0);
        for (index, case) in ranks.share(batch.cases()) {
            let (start, repro) = (Instant::now(), case.to_string());
            let problem = problem(index, &case, runner.budget);
            let measurement = runner.measure(problem, &self.method(&case))?;
            skipped += usize::from(matches!(measurement.verdict, Verdict::Skipped(_)));
            failed += usize::from(matches!(measurement.verdict, Verdict::Failed(_)));
            if let Some(writer) = &mut writer {
                // Without its dashes, a spreadsheet does not take the spec for a formula.
                writer.write(&runner.row(&self.name, &repro[2..], &measurement))?;
            }
            progress.step(match &measurement.speed {
                Some(speed) => self.perf_row(&repro, speed)?,
                None => format!(
                    "{index}:{} ({} ms) __REPRO: {repro}",
                    measurement.verdict,
                    start.elapsed().as_millis()
                ),
            })?;
        }
        drop(progress);
        writer.map(Writer::finish).transpose()?;
        let passed = tests - skipped - failed;
        say!(
            "tests:{tests} passed:{passed} skipped:{skipped} mistrusted:0 unimplemented:0 invalid_arguments:0 failed:{failed} listed:0"
        )?;
        let runs = |(index, case): (usize, Case)| {
            runner.would_run(problem(index, &case, runner.budget), &self.method(&case))
        };
        ranks.ensure_work(tests - skipped, batch.cases().enumerate(), runs)?;
        Ok(status(failed))
    }

    fn perf_row(&self, problem: &str, speed: &Speed) -> Result<String> {
        let [gflops, gbs] = [speed.operations, speed.bytes]
            .map(|amount| significant(amount / speed.timing.mean() / 1e9, 6));
        Dialect::OURS.line(["sample", &as_text_cell(&self.name), problem, &gflops, &gbs])
    }

    fn run_outside(&self, benchdnn: &Benchdnn, input: Input<'_>) -> Result<ExitCode> {
        let (ranks, filter) = (Ranks::from_environment()?, self.filter());
        // A file's `--reset` would cancel the plain option.
        let scope = if matches!(input, Input::File(_)) { "global-" } else { "" };
        let run = |file: &Path| {
            let filter = filter.map(|(option, names)| format!("--{scope}{option}={names}"));
            let perf_name = (self.collect == Some(Kind::Perf)).then_some(&*self.name);
            benchdnn.run(&self.engine, perf_name, filter, file)
        };
        // benchdnn would let a file's global filter replace the command line's. A file that we
        // cannot read may be for a newer benchdnn, and a pipe can be read only once.
        let loses_filter = |path: &Path| {
            filter.is_some()
                && path.is_file()
                && input.read(filter).is_ok_and(|batch| batch.has_global_filter)
        };
        match input {
            Input::File(path) | Input::Sample(_, Some(path))
                if ranks.count == 1 && !loses_filter(path) =>
            {
                ensure!(path.exists(), "cannot read {}: there is no such file", path.display());
                run(path)
            }
            _ => {
                let batch = input.read(filter)?;
                ranks.announce_share(batch.cases().count());
                run(outside::batch_file(&batch, ranks)?.path())
            }
        }
    }
}
