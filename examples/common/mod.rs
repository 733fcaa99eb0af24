//! What the examples share: the command line, the header and the way out.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Command, value_parser};
use spinpark_gemm::Isa;
use spinpark_pool::{Executor, Pool};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Runs `bench` on a pool of the size that the command line asks for.
pub fn main(about: &'static str, bench: fn(&Pool) -> Outcome) -> ExitCode {
    let name = env!("CARGO_CRATE_NAME");
    let threads = Arg::new("threads")
        .help("Threads, the caller included; 0 is one for each core that may be used")
        .value_parser(value_parser!(u16).range(..=Pool::MAX_THREADS as i64))
        .default_value("0");
    let mut command = Command::new(name).about(about).arg(threads);
    let arguments =
        command.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|mut error| {
            error.insert(ContextKind::Usage, ContextValue::StyledStr(command.render_usage()));
            error.exit()
        });
    let threads: u16 = *arguments.get_one("threads").expect("it has a default");
    let closed_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match Pool::builder()
        .threads(threads.into())
        .build()
        .map_err(Into::into)
        .and_then(|pool| bench(&pool))
    {
        Err(error) if !error.downcast_ref().is_some_and(closed_pipe) => {
            eprintln!("{name}: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Names the CPU, the instruction set and the threads.
pub fn header(pool: &Pool) -> Outcome<String> {
    let (cpu, isa) = (spinpark_bench::cpu_name(), Isa::selected()?);
    let (threads, at_once) = (pool.threads(), pool.concurrency());
    Ok(format!("cpu: {cpu}\ninstruction set: {isa}\nthreads: {threads} ({at_once} at once)"))
}
