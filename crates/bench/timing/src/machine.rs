//! What the measurements run on.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// The CPU's brand name, or its architecture where the system gives none.
///
/// ```
/// assert!(!spinpark_timing::cpu_name().is_empty());
/// ```
pub fn cpu_name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim());
    brand.filter(|brand| !brand.is_empty()).unwrap_or(std::env::consts::ARCH).to_owned()
}

/// How many CPUs this thread may use, within its affinity mask and its container's quota.
pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A warning to print beside the times, if there are more `threads` than [`cpus`].
pub fn crowding(threads: usize) -> Option<String> {
    let cpus = cpus();
    (threads > cpus).then(|| {
        format!("more threads than CPUs ({threads} on {cpus}): a machine with {threads} CPUs would give other times")
    })
}

/// The sizes of the first CPU's data caches, from L1 on. Only Linux tells.
pub fn cache_sizes() -> Vec<usize> {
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
pub fn last_cache_size() -> usize {
    cache_sizes().last().copied().unwrap_or(32 << 20)
}

/// The size of a buffer that no cache holds.
pub fn uncached_size() -> usize {
    (8 * last_cache_size()).clamp(256 << 20, 1 << 30)
}
