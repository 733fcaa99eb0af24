//! Handing problems to oneDNN's own benchdnn.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::batch::Batch;
use super::options::Scope;
use crate::cli::ranks::Ranks;

pub(super) struct Benchdnn(PathBuf);

impl Benchdnn {
    /// In the working directory, or on the PATH.
    pub(super) fn find(path: &Path) -> Result<Self> {
        let found = which::which(Path::new(".").join(path)).or_else(|_| which::which(path));
        let missing = || format!("cannot run {}: there is no such program", path.display());
        found.ok().map(Self).with_context(missing)
    }

    /// With synthdnn's arguments. `perf_name` asks for timing.
    pub(super) fn run(
        &self,
        engine: &str,
        perf_name: Option<&str>,
        filter: Option<String>,
        batch_file: &Path,
    ) -> Result<ExitCode> {
        let mut command = Command::new(&self.0);
        command.args([&format!("--engine={engine}"), "--matmul"]);
        match perf_name {
            Some(name) => {
                let template = format!("--perf-template=sample,{name},%prb%,%0Gflops%,%0Gbw%");
                // A benchdnn that is built only for CPUs exits at `--memory-kind`.
                let on_gpu = engine.to_ascii_lowercase().starts_with("gpu");
                command
                    .args(["--mode=F", "--cold-cache=all", &template])
                    .args(on_gpu.then_some("--memory-kind=usm_device"))
                    .arg("--attr-scratchpad=user")
            }
            None => command.arg("--mode-modifier=P"),
        };
        command
            .args(filter)
            .arg(OsString::from_iter(["--batch=".as_ref(), batch_file.as_os_str()]));
        let program = self.0.display();
        let status = command.status().with_context(|| format!("cannot run {program}"))?;
        let code = status.code().with_context(|| format!("{program} ended with {status}"))?;
        Ok(u8::try_from(code).unwrap_or(1).into())
    }
}

/// This rank's problems, one on each line.
///
/// The global options change as they do in `batch`, even where the problem after a change is
/// another rank's: some leave a lasting effect. They are never repeated, because benchdnn aborts
/// at a second `--cpu-isa-hints`.
pub(super) fn batch_file(batch: &Batch<'_>, ranks: Ranks) -> Result<NamedTempFile> {
    let (mut file, mut written) = (BufWriter::new(NamedTempFile::new()?), 0);
    // benchdnn would number only this rank's problems, so `--start` is applied here.
    for (_, case) in ranks.share(batch.cases()).filter(|(index, case)| *index >= case.start) {
        let changes = batch.changes()[written..case.changes].split_inclusive(' ');
        for change in changes.filter(|change| !change.starts_with("--start=")) {
            write!(file, "{change}")?;
        }
        written = case.changes;
        write!(file, "--reset")?;
        for (key, value) in case.options.iter().filter(|(key, _)| key.scope == Scope::Local) {
            write!(file, " --{}={value}", key.name)?;
        }
        writeln!(file, " {}", case.shape.text)?;
    }
    Ok(file.into_inner()?)
}
