//! Which CPUs a thread may run on.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod system;

use std::num::NonZero;

pub(crate) use system::{confine, openmp_cpus, parallelism_on};

/// This thread's CPUs, in rising order. Empty if the system does not tell.
pub(crate) fn allowed() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|cpu| cpu.id).collect()
}

/// How many of this thread's CPUs the container's quota pays for.
pub(crate) fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
