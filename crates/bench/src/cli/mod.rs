//! The `spinpark` command. Its flags and its output are stable; this module is not.

mod attention;
mod bench;
mod benchdnn;
mod console;
mod diff;
mod dispatch;
mod drift;
mod files;
#[cfg(test)]
mod fuzz;
mod info;
mod memory;
mod model;
mod output;
mod ranks;
mod report;
mod results;
mod runner;
mod settings;
mod spec;
mod sweep;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What a shell reports for a program that a closed pipe has ended.
const CLOSED_PIPE: u8 = 141;

/// Verifies and times Spinpark's kernels
#[derive(Parser)]
#[command(
    name = "spinpark",
    version,
    after_help = "Exit status: 1 for a wrong result or a regression, 2 for any other error or if nothing could run."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Describe the machine, and measure its limits
    Info(info::Info),
    /// Verify and time one product, or attention
    Bench(bench::Bench),
    /// Measure the latency of small jobs on the pool
    Dispatch(dispatch::Dispatch),
    /// Sample problems into a benchdnn batch file, and optionally run them
    #[command(visible_alias = "matmul")]
    Synth(benchdnn::Synth),
    /// Run the problems of a benchdnn batch file
    Collect(benchdnn::Collect),
    /// Run `bench` for every combination in a YAML file
    Sweep(sweep::Sweep),
    /// Verify and time the layer shapes of a checkpoint
    Model(model::Model),
    /// Draw result files as one HTML page
    Report(report::Report),
    /// Compare two result files, and fail on a regression
    Diff(diff::Diff),
}

pub fn main() -> ExitCode {
    spinpark_timing::pause::watch();
    let outcome = match Cli::parse().command {
        Command::Info(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Dispatch(command) => command.run(),
        Command::Synth(command) => command.run(),
        Command::Collect(command) => command.run(),
        Command::Sweep(command) => command.run(),
        Command::Model(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Diff(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) {
            return CLOSED_PIPE.into();
        }
        console::note(format_args!("{error:#}"));
        2.into()
    })
}

/// The exit status after `failures` wrong results or regressions.
fn status(failures: usize) -> ExitCode {
    u8::from(failures > 0).into()
}
