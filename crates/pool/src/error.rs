//! Why a pool could not be built, or scratch could not grow.

use std::{error, fmt, io};

use crate::Pool;

/// The error of [`Builder::build`](crate::Builder::build). No thread is left running.
#[derive(Debug)]
#[non_exhaustive]
pub enum BuildError {
    /// This many threads were asked for, which is more than [`Pool::MAX_THREADS`].
    TooManyThreads(usize),
    /// This thread name holds a NUL byte.
    InvalidName(String),
    /// The system would not start a thread. The kind is [`io::ErrorKind::OutOfMemory`] if there
    /// was no room for it.
    Spawn(io::Error),
    /// The system would not pin a worker to a CPU.
    Pin,
    /// This list of CPUs is empty, or names one that the process may not use.
    InvalidCpus(Vec<usize>),
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyThreads(threads) => {
                write!(f, "threads is {threads}, expected at most {}", Pool::MAX_THREADS)
            }
            Self::InvalidName(name) => write!(f, "the thread name {name:?} holds a NUL byte"),
            Self::Spawn(cause) => write!(f, "cannot start a worker thread: {cause}"),
            Self::Pin => f.write_str("this system would not pin a worker thread to a CPU"),
            Self::InvalidCpus(cpus) => {
                write!(f, "cpus is {cpus:?}, expected CPUs that this process may use")
            }
        }
    }
}

impl error::Error for BuildError {}

/// The error of [`Scratch::try_reserve`](crate::Scratch::try_reserve) and its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// The size that was refused, or `usize::MAX` if it overflows.
    pub bytes: usize,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "out of memory: cannot allocate {} bytes", self.bytes)
    }
}

impl error::Error for OutOfMemory {}
