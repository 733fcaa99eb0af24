//! Cells are found by their column's name. Columns may be added, but never renamed or redefined.

pub(in crate::cli) const NAME: &str = "name";
pub(in crate::cli) const MEAN: &str = "met (ms)";
pub(in crate::cli) const CALLS: &str = "iters";
pub(in crate::cli) const SPEC: &str = "spec";
pub(in crate::cli) const STATUS: &str = "status";
pub(in crate::cli) const REASON: &str = "reason";
pub(in crate::cli) const BEST: &str = "best (ms)";
pub(in crate::cli) const MEDIAN: &str = "median (ms)";
pub(in crate::cli) const SPREAD: &str = "spread (%)";
pub(in crate::cli) const GFLOPS: &str = "GFLOP/s";
pub(in crate::cli) const GBS: &str = "GB/s";
pub(in crate::cli) const SHARE: &str = "of limit (%)";
pub(in crate::cli) const PEAK: &str = "peak (GFLOP/s)";
pub(in crate::cli) const BANDWIDTH: &str = "bandwidth (GB/s)";
pub(in crate::cli) const SERIAL: &str = "serial (us)";
pub(in crate::cli) const BY_WORKERS: &str = "by workers (%)";
pub(in crate::cli) const PAYS_FROM: &str = "pays from (us)";
pub(in crate::cli) const PAYS_LOW: &str = "pays from low (us)";
pub(in crate::cli) const PAYS_HIGH: &str = "pays from high (us)";
pub(in crate::cli) const RATIO: &str = "time over Spinpark";
pub(in crate::cli) const CPUS: &str = "usable cpus";
pub(in crate::cli) const CLOCK: &str = "clock (us)";
pub(in crate::cli) const THREADS: &str = "threads";
pub(in crate::cli) const KERNELS: &str = "kernels";
pub(in crate::cli) const CPU: &str = "cpu";
pub(in crate::cli) const RANK: &str = "rank";
pub(in crate::cli) const VERSION: &str = "version";
pub(in crate::cli) const PERCENTILES: [(&str, f64); 6] = [
    ("p50 (us)", 50.0),
    ("p90 (us)", 90.0),
    ("p99 (us)", 99.0),
    ("p99.9 (us)", 99.9),
    ("p99.99 (us)", 99.99),
    ("max (us)", 100.0),
];

pub(in crate::cli) const COUNTS: [&str; 4] = [CALLS, THREADS, CPUS, RANK];

/// Those that results are judged by, and that must hold a number or nothing.
pub(super) fn measures() -> impl Iterator<Item = &'static str> + Clone {
    let percentiles = PERCENTILES.map(|(column, _)| column);
    [MEAN, MEDIAN, SPREAD, GFLOPS, GBS, SHARE, PEAK, BANDWIDTH].into_iter().chain(percentiles)
}

pub(in crate::cli) fn numeric() -> impl Iterator<Item = &'static str> + Clone {
    measures()
        .chain([BEST, SERIAL, BY_WORKERS, PAYS_FROM, PAYS_LOW, PAYS_HIGH, RATIO, CLOCK])
        .chain(COUNTS)
}

/// Any other column is the user's own.
pub(super) fn all() -> impl Iterator<Item = &'static str> + Clone {
    [NAME, SPEC, STATUS, REASON, KERNELS, CPU, VERSION].into_iter().chain(numeric())
}
