//! The examples' command line.

use lexopt::{Arg, Error, Parser, ValueExt};
use spinpark_pool::Pool;

pub const USAGE: &str = concat!("Usage: ", env!("CARGO_CRATE_NAME"), " [threads]");

pub const OPTIONS: &str = "\
Arguments:
  [threads]  Threads, the caller included; 0 is one for each core that may be used [default: 0]

Options:
  -h, --help  Print help";

pub enum Request {
    Run { threads: usize },
    Help,
}

impl Request {
    pub fn from_command_line() -> Result<Self, Error> {
        let (mut parser, mut threads) = (Parser::from_env(), None);
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Short('h') | Arg::Long("help") => return Ok(Self::Help),
                Arg::Value(text) if threads.is_none() => {
                    let text = text.string()?;
                    let invalid = |why| format!("invalid value '{text}' for '[threads]': {why}");
                    threads = Some(thread_count(&text).map_err(invalid)?);
                }
                _ => return Err(argument.unexpected()),
            }
        }
        Ok(Self::Run { threads: threads.unwrap_or(0) })
    }
}

fn thread_count(text: &str) -> Result<usize, String> {
    match text.parse::<usize>() {
        Ok(count @ ..=Pool::MAX_THREADS) => Ok(count),
        Ok(count) => Err(format!("{count} is not in 0..={}", Pool::MAX_THREADS)),
        Err(error) => Err(error.to_string()),
    }
}
