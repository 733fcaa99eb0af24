//! Telling the user what runs, and what does not.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use crate::Result;

/// Not through ggml's log, which most tools silence.
pub(crate) fn say(message: impl Display) {
    _ = stderr().write_all(format!("spinpark: {message}\n").as_bytes());
}

/// Says the first time only that `what` stays with ggml.
pub(crate) fn leave(what: &'static str, why: &'static str) {
    static SAID: Mutex<Vec<[&str; 2]>> = Mutex::new(Vec::new());
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    if !said.contains(&[what, why]) {
        said.push([what, why]);
        say(format_args!("ggml keeps {what}: {why}"));
    }
}

/// Keeps a panic from unwinding into the host.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("a fault of Spinpark's own".into()))
}
