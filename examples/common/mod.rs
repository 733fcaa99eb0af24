//! What the examples share: the command line, the header and the way out.

mod arguments;

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use arguments::{OPTIONS, Request, USAGE};
use spinpark_gemm::Isa;
use spinpark_pool::{Executor, Pool};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Runs `bench` on a pool of the size that the command line asks for.
pub fn main(about: &'static str, bench: fn(&Pool) -> Outcome) -> ExitCode {
    spinpark_timing::pause::watch();
    let name = env!("CARGO_CRATE_NAME");
    let outcome = match Request::from_command_line() {
        Ok(Request::Run { threads }) => Pool::builder()
            .threads(threads)
            .build()
            .map_err(Into::into)
            .and_then(|pool| bench(&pool)),
        Ok(Request::Help) => {
            writeln!(io::stdout(), "{about}\n\n{USAGE}\n\n{OPTIONS}").map_err(Into::into)
        }
        Err(error) => {
            eprintln!("error: {error}\n\n{USAGE}\n\nFor more information, try '--help'.");
            return 2.into();
        }
    };
    let closed_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(closed_pipe) => {
            eprintln!("{name}: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Names the CPU, the instruction set and the threads.
pub fn header(pool: &Pool) -> Outcome<String> {
    let (cpu, isa) = (spinpark_timing::cpu_name(), Isa::selected()?);
    let (threads, at_once) = (pool.threads(), pool.concurrency());
    Ok(format!("cpu: {cpu}\ninstruction set: {isa}\nthreads: {threads} ({at_once} at once)"))
}
