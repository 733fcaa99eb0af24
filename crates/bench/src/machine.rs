//! What the measurements run on.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// The CPU's brand name, or its architecture where the system gives none.
///
/// ```
/// assert!(!spinpark_bench::cpu_name().is_empty());
/// ```
pub fn cpu_name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim());
    brand.filter(|brand| !brand.is_empty()).unwrap_or(std::env::consts::ARCH).to_owned()
}

/// The sizes of the first CPU's data caches, from L1 on. Only Linux tells.
pub(crate) fn cache_sizes() -> Vec<usize> {
    let read = |index, file| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}"))
            .ok()
    };
    (0..)
        .map_while(|index| read(index, "type").zip(read(index, "size")))
        .filter(|(kind, _)| kind.trim() != "Instruction")
        .filter_map(|(_, size)| Some(size.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10))
        .collect()
}

/// The size of the last-level cache, or a common one where the system does not tell.
pub(crate) fn last_cache_size() -> usize {
    cache_sizes().last().copied().unwrap_or(32 << 20)
}

/// The size of a buffer that no cache holds.
pub(crate) fn uncached_size() -> usize {
    (8 * last_cache_size()).clamp(256 << 20, 1 << 30)
}
