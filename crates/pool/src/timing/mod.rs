//! When to share a job, to poll and to sleep. Nothing here bears on correctness, and nothing here
//! computes in floating point, since it runs in the host's mode.

mod history;
mod pace;
mod pulse;

pub(crate) use history::{Choice, Kind, Sample};
pub(crate) use pace::{Pace, Spin};
pub(crate) use pulse::Pulse;

/// Times are whole nanoseconds.
pub(crate) type Nanos = u64;
