//! Running a batch, on our kernels or with an outside benchdnn.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use spinpark_gemm::Packer;

use super::batch::Batch;
use super::lower::lower;
use crate::cli::console::{Progress, say, significant};
use crate::cli::ranks::Ranks;
use crate::cli::results::{Writer, as_text_cell, csv_line};
use crate::cli::runner::{Method, Runner, Speed, Verdict};
use crate::cli::settings::{Threads, seconds, timer};
use crate::cli::{files, info, status};

#[derive(Args)]
pub(super) struct Collector {
    /// A benchdnn executable to collect with, instead of our kernels
    #[arg(conflicts_with_all = ["output", "threads", "max_secs"])]
    benchdnn: Option<PathBuf>,
    /// What to collect [default: corr]
    #[arg(long, ignore_case = true)]
    collect: Option<Kind>,
    /// benchdnn's engine
    #[arg(long, default_value = "cpu", value_parser = word)]
    engine: String,
    /// Run only implementations whose name has one of these; ours is like spinpark:avx2
    #[arg(long = "impl", value_name = "NAMES", value_parser = word)]
    only: Option<String>,
    /// Skip implementations whose name has one of these
    #[arg(long, value_name = "NAMES", value_parser = word)]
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

/// In the working directory, or on the PATH.
fn find_program(path: &Path) -> Result<PathBuf> {
    let found = which::which(Path::new(".").join(path)).or_else(|_| which::which(path));
    found.ok().with_context(|| format!("cannot run {}: there is no such program", path.display()))
}

#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    File(&'a Path),
    Text(&'a str),
}

impl Collector {
    pub(super) fn is_wanted(&self) -> bool {
        self.collect.is_some() || self.benchdnn.is_some() || self.output.is_some()
    }

    /// Finds what would stop `run`, before anything is written.
    pub(super) fn check(&self, batch_file: Option<&Path>) -> Result<()> {
        self.benchdnn.as_deref().map(find_program).transpose()?;
        let has_engine = self.benchdnn.is_some() || self.engine.eq_ignore_ascii_case("cpu");
        ensure!(has_engine, "--engine is {}, but our kernels run only on cpu", self.engine);
        if let (Some(input), Some(output)) = (batch_file, &self.output) {
            files::refuse_overwriting(input, output)?;
        }
        Writer::for_rank(self.output.as_deref(), Ranks::from_environment()?).map(drop)
    }

    pub(super) fn implementations(&self) -> impl Iterator<Item = String> {
        let options = [("impl", &self.only), ("skip-impl", &self.skip_impl)];
        options
            .into_iter()
            .filter_map(|(option, names)| Some(format!("--{option}={}", names.as_ref()?)))
    }

    pub(super) fn run(&self, input: Input<'_>) -> Result<ExitCode> {
        match &self.benchdnn {
            Some(benchdnn) => self.run_outside(benchdnn, input),
            None => self.run_here(input),
        }
    }

    fn read(&self, input: Input<'_>) -> Result<Batch> {
        let mut batch = Batch::default();
        self.implementations()
            .try_for_each(|option| batch.read_text("the command line", &option))?;
        match input {
            Input::File(path) => batch.read_file(path)?,
            Input::Text(text) => batch.read_text("the sample", text)?,
        }
        ensure!(!batch.is_empty(), "the batch file has no shape");
        Ok(batch)
    }

    fn run_here(&self, input: Input<'_>) -> Result<ExitCode> {
        let (batch, mut runner) = (self.read(input)?, Runner::new()?);
        if let Some(output) = &self.output {
            batch.files.iter().try_for_each(|input| files::refuse_overwriting(input, output))?;
        }
        let mut writer = Writer::for_rank(self.output.as_deref(), runner.ranks)?;
        let perf = self.collect == Some(Kind::Perf);
        let timer = perf.then(|| timer(self.max_secs, None));
        let method =
            Method { verify: !perf, timer, cold: perf, threads: self.threads.count(), isa: None };
        let implementation = format!("spinpark:{}", info::kernels(&Packer::new())?);

        let tests = runner.ranks.share(batch.cases()).count();
        let (progress, mut skipped, mut failed) = (Progress::new(tests), 0, 0);
        for (index, case) in runner.ranks.share(batch.cases()) {
            let (start, repro) = (Instant::now(), case.to_string());
            let measurement =
                runner.measure(lower(&case, &implementation, runner.budget), &method)?;
            skipped += usize::from(matches!(measurement.verdict, Verdict::Skipped(_)));
            failed += usize::from(matches!(measurement.verdict, Verdict::Failed(_)));
            // Without its dashes, a spreadsheet does not take the spec for a formula.
            writer
                .as_mut()
                .map(|writer| writer.write(&runner.row(&self.name, &repro[2..], &measurement)))
                .transpose()?;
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
        Ok(status(failed))
    }

    fn perf_row(&self, problem: &str, speed: &Speed) -> Result<String> {
        let [gflops, gbs] = [speed.operations, speed.bytes]
            .map(|amount| significant(amount / speed.timing.mean() / 1e9, 6));
        let line = csv_line(["sample", &as_text_cell(&self.name), problem, &gflops, &gbs])?;
        Ok(String::from_utf8(line)?.trim_end().into())
    }

    fn run_outside(&self, benchdnn: &Path, input: Input<'_>) -> Result<ExitCode> {
        let (ranks, mut temporary) = (Ranks::from_environment()?, tempfile::NamedTempFile::new()?);
        let mut file = temporary.path().to_owned();
        match input {
            _ if ranks.count > 1 => {
                for (_, case) in ranks.share(self.read(input)?.cases()) {
                    writeln!(temporary, "{}", case.to_string().replacen("--matmul", "--reset", 1))?;
                }
            }
            Input::Text(text) => temporary.write_all(text.as_bytes())?,
            Input::File(path) => {
                ensure!(path.exists(), "cannot read {}: there is no such file", path.display());
                file = path.into();
            }
        }
        let mut command = Command::new(find_program(benchdnn)?);
        command.args([&format!("--engine={}", self.engine), "--matmul"]);
        if self.collect == Some(Kind::Perf) {
            let template = format!("--perf-template=sample,{},%prb%,%0Gflops%,%0Gbw%", self.name);
            command.args([
                "--mode=F",
                "--cold-cache=all",
                &template,
                "--memory-kind=usm_device",
                "--attr-scratchpad=user",
            ]);
        } else {
            command.arg("--mode-modifier=P");
        }
        command
            .args(self.implementations())
            .arg(OsString::from_iter(["--batch=".as_ref(), file.as_os_str()]));
        let status =
            command.status().with_context(|| format!("cannot run {}", benchdnn.display()))?;
        let code =
            status.code().with_context(|| format!("{} ended with {status}", benchdnn.display()))?;
        Ok(u8::try_from(code).unwrap_or(1).into())
    }
}
