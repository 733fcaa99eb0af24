//! Which CPUs a thread may run on.

pub(crate) mod groups;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(target_os = "linux", windows)), path = "other.rs")]
mod system;

use std::num::NonZero;

pub(crate) use system::{allowed, confine, openmp_cpus, own_group, parallelism_on};

/// How many of this thread's CPUs the container's quota pays for.
pub(crate) fn parallelism() -> usize {
    let paid = std::thread::available_parallelism().map_or(1, NonZero::get);
    // On Windows, `std` reads no quota, and counts only one processor group.
    let most = if cfg!(windows) { usize::MAX } else { paid };
    // On a machine that can have over 1,024 CPUs, `std` cannot read the mask, and counts them all.
    NonZero::new(allowed().len()).map_or(paid, |allowed| most.min(allowed.get()))
}
