//! Handing problems to oneDNN's own benchdnn.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::case::Case;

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
        filters: impl Iterator<Item = String>,
        batch_file: &Path,
    ) -> Result<ExitCode> {
        let mut command = Command::new(&self.0);
        command.args([&format!("--engine={engine}"), "--matmul"]);
        match perf_name {
            Some(name) => command.args([
                "--mode=F",
                "--cold-cache=all",
                &format!("--perf-template=sample,{name},%prb%,%0Gflops%,%0Gbw%"),
                "--memory-kind=usm_device",
                "--attr-scratchpad=user",
            ]),
            None => command.arg("--mode-modifier=P"),
        };
        command
            .args(filters)
            .arg(OsString::from_iter(["--batch=".as_ref(), batch_file.as_os_str()]));
        let program = self.0.display();
        let status = command.status().with_context(|| format!("cannot run {program}"))?;
        let code = status.code().with_context(|| format!("{program} ended with {status}"))?;
        Ok(u8::try_from(code).unwrap_or(1).into())
    }
}

/// One line for each problem, which depends on no line before it.
pub(super) fn batch_file(cases: impl Iterator<Item = Case>) -> Result<NamedTempFile> {
    let mut file = BufWriter::new(NamedTempFile::new()?);
    for case in cases {
        case.driver.iter().try_for_each(|(name, value)| write!(file, "--{name}={value} "))?;
        writeln!(file, "{}", case.to_string().replacen("--matmul", "--reset", 1))?;
    }
    Ok(file.into_inner()?)
}
