//! What came of a problem.

use std::fmt;

use super::speed::Speed;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::cli) enum Verdict {
    Passed,
    /// It ran, and was not verified.
    Ran,
    Failed(String),
    Skipped(String),
}

impl Verdict {
    pub(super) fn parts(&self) -> (&str, &str) {
        match self {
            Self::Passed => ("PASSED", ""),
            Self::Ran => ("RAN", ""),
            Self::Failed(reason) => ("FAILED", reason),
            Self::Skipped(reason) => ("SKIPPED", reason),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (status, "") => f.write_str(status),
            (status, reason) => write!(f, "{status} ({reason})"),
        }
    }
}

pub(in crate::cli) struct Measurement {
    pub(in crate::cli) verdict: Verdict,
    pub(in crate::cli) speed: Option<Speed>,
    pub(super) threads: usize,
    pub(super) kernels: &'static str,
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.verdict, &self.speed) {
            (Verdict::Ran, Some(speed)) => speed.fmt(f),
            (verdict, Some(speed)) => write!(f, "{verdict}; {speed}"),
            (verdict, None) => verdict.fmt(f),
        }
    }
}
