//! Turning errors and panics into a status and a message.

use std::fmt::Display;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinpark_pool::{BuildError, OutOfMemory};

use crate::message;

/// What became of a call. Later versions may have more kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum spinpark_status {
    SPINPARK_OK = 0,
    /// A pointer is null.
    SPINPARK_NULL_POINTER = 1,
    /// A size, an option or an element cannot be used.
    SPINPARK_INVALID_ARGUMENT = 2,
    /// This CPU lacks the instruction set, or this version an option or a type.
    SPINPARK_UNSUPPORTED = 3,
    /// The system would not start or pin a thread.
    SPINPARK_SYSTEM_ERROR = 4,
    /// A bug in Spinpark. The call's outputs may be half written.
    SPINPARK_INTERNAL_ERROR = 5,
    /// There is not enough memory. The call can be tried again.
    SPINPARK_OUT_OF_MEMORY = 6,
}
use spinpark_status::*;

/// A failed call's status. Making one records its message, without allocating.
pub(crate) struct Failure(spinpark_status);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(status: spinpark_status, text: impl Display) -> Self {
        message::record(&text);
        Self(status)
    }

    #[cold]
    pub(crate) fn null(name: &str) -> Self {
        Self::new(SPINPARK_NULL_POINTER, format_args!("{name} is null"))
    }

    #[cold]
    pub(crate) fn invalid(
        name: impl Display,
        actual: impl Display,
        expected: impl Display,
    ) -> Self {
        Self::new(
            SPINPARK_INVALID_ARGUMENT,
            format_args!("{name} is {actual}, expected {expected}"),
        )
    }
}

impl From<spinpark_gemm::Error> for Failure {
    fn from(error: spinpark_gemm::Error) -> Self {
        let status = match error {
            spinpark_gemm::Error::Unavailable(_) => SPINPARK_UNSUPPORTED,
            spinpark_gemm::Error::OutOfMemory { .. } => SPINPARK_OUT_OF_MEMORY,
            _ => SPINPARK_INVALID_ARGUMENT,
        };
        Self::new(status, error)
    }
}

impl From<BuildError> for Failure {
    fn from(error: BuildError) -> Self {
        match error {
            // The system's own text would be allocated.
            BuildError::Spawn(cause) if cause.kind() == ErrorKind::OutOfMemory => {
                Self::new(SPINPARK_OUT_OF_MEMORY, "out of memory: cannot start the pool")
            }
            BuildError::Spawn(_) | BuildError::Pin => Self::new(SPINPARK_SYSTEM_ERROR, error),
            _ => Self::new(SPINPARK_INVALID_ARGUMENT, error),
        }
    }
}

impl From<OutOfMemory> for Failure {
    fn from(error: OutOfMemory) -> Self {
        Self::new(SPINPARK_OUT_OF_MEMORY, error)
    }
}

/// The body of every function that can fail.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> spinpark_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SPINPARK_OK,
        Ok(Err(Failure(status))) => status,
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Failure::new(SPINPARK_INTERNAL_ERROR, text.unwrap_or("a panic")).0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("broken {}", line!() > 0)), SPINPARK_INTERNAL_ERROR);
        assert_eq!(message::last(), "broken true");
    }
}
