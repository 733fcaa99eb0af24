//! Turning errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinpark_pool::BuildError;

/// What became of a call. Later versions may have more kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum spinpark_status {
    SPINPARK_OK = 0,
    /// A pointer is null.
    SPINPARK_NULL_POINTER = 1,
    /// A size, an option or an element cannot be used.
    SPINPARK_INVALID_ARGUMENT = 2,
    /// This CPU lacks the instruction set, or this version an option.
    SPINPARK_UNSUPPORTED = 3,
    /// The system would not start or pin a thread.
    SPINPARK_SYSTEM_ERROR = 4,
    /// A bug in Spinpark. The call's outputs may be half written.
    SPINPARK_INTERNAL_ERROR = 5,
}
use spinpark_status::*;

pub(crate) struct Failure(pub(crate) spinpark_status, pub(crate) String);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn null(name: &str) -> Self {
        Self(SPINPARK_NULL_POINTER, format!("{name} is null"))
    }

    #[cold]
    pub(crate) fn invalid(
        name: impl Display,
        actual: impl Display,
        expected: impl Display,
    ) -> Self {
        Self(SPINPARK_INVALID_ARGUMENT, format!("{name} is {actual}, expected {expected}"))
    }
}

impl From<spinpark_gemm::Error> for Failure {
    fn from(error: spinpark_gemm::Error) -> Self {
        let unsupported = matches!(error, spinpark_gemm::Error::Unavailable(_));
        Self(
            if unsupported { SPINPARK_UNSUPPORTED } else { SPINPARK_INVALID_ARGUMENT },
            error.to_string(),
        )
    }
}

impl From<BuildError> for Failure {
    fn from(error: BuildError) -> Self {
        let system = matches!(error, BuildError::Spawn(_) | BuildError::Pin);
        Self(
            if system { SPINPARK_SYSTEM_ERROR } else { SPINPARK_INVALID_ARGUMENT },
            error.to_string(),
        )
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The body of every function that can fail.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> spinpark_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SPINPARK_OK,
        Ok(Err(failure)) => record(failure),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            record(Failure(SPINPARK_INTERNAL_ERROR, text.unwrap_or("a panic").into()))
        }
    }
}

#[cold]
fn record(Failure(status, message): Failure) -> spinpark_status {
    let _ = MESSAGE.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

/// Why this thread's last failed call failed. Never null; valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn spinpark_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("broken {}", line!() > 0)), SPINPARK_INTERNAL_ERROR);
        assert_eq!(&*MESSAGE.take(), c"broken true");
    }
}
