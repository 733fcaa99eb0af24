//! A measurement as a row of a result file.

use super::measurement::Measurement;
use super::speed::Speed;
use crate::Timing;
use crate::cli::results::Row;
use crate::cli::results::columns::*;

/// All but the cells that describe the machine.
pub(super) fn row(name: &str, spec: &str, measurement: &Measurement) -> Row {
    let (speed, (status, reason)) = (measurement.speed.as_ref(), measurement.verdict.parts());
    let timing = speed.map(|speed| &speed.timing);
    Row::default()
        .with_text(NAME, name)
        .with_number(MEAN, timing.map(|timing| 1e3 * timing.mean()))
        .with_text(CALLS, timing.map_or(0, Timing::calls))
        .with_text(SPEC, spec)
        .with_text(STATUS, status)
        .with_text(REASON, reason)
        .with_number(BEST, timing.map(|timing| 1e3 * timing.best()))
        .with_number(MEDIAN, timing.map(|timing| 1e3 * timing.median()))
        .with_number(SPREAD, timing.and_then(Timing::spread).map(|spread| 100.0 * spread))
        .with_number(GFLOPS, speed.map(|speed| speed.rate(speed.operations)))
        .with_number(GBS, speed.map(|speed| speed.rate(speed.bytes)))
        .with_number(SHARE, speed.and_then(Speed::share_of_limit).map(|(percent, _)| percent))
        .with_number(PEAK, speed.and_then(|speed| Some(speed.peak? / 1e9)))
        .with_number(BANDWIDTH, speed.and_then(|speed| Some(speed.bandwidth? / 1e9)))
        .with_text(KERNELS, measurement.kernels)
}
