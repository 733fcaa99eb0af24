//! Reads the files in which Linux describes its CPUs.

use std::path::Path;

use super::{Cpu, Ranked, Topology};

/// `devices` is `/sys/devices`. On a system without it, no CPU is described.
pub(super) fn read(devices: &Path, ids: &[usize]) -> Topology {
    let folder = |id: usize| devices.join(format!("system/cpu/cpu{id}"));
    let capacity = |id| first_number(&folder(id).join("cpu_capacity"));
    let best = ids.iter().filter_map(|&id| capacity(id)).max();
    let list = |kind| std::fs::read_to_string(devices.join(kind).join("cpus")).unwrap_or_default();
    // Intel lists its efficiency cores, and apart from them its still slower low-power ones.
    let (atoms, low_power) = (list("cpu_atom"), list("cpu_lowpower"));
    let describe = |&id: &usize| {
        let folder = folder(id);
        let number = |file: &str| first_number(&folder.join(file));
        let caches =
            (0..).map_while(|index| number(&format!("cache/index{index}/shared_cpu_list")));
        // Arm's middle cores have over half of the best one's capacity, and its little ones less.
        let little = capacity(id).zip(best).is_some_and(|(own, best)| own <= best / 2);
        let cpu = Cpu {
            id,
            core: number("topology/thread_siblings_list").unwrap_or(id),
            efficiency: little || list_contains(&atoms, id) || list_contains(&low_power, id),
            cache: caches.last().unwrap_or(0),
            node: node_of(&folder).unwrap_or(0),
            package: number("topology/physical_package_id").unwrap_or(0),
        };
        Ranked { cpu, slowness: usize::from(list_contains(&low_power, id)) }
    };
    let is_described = ids.first().is_some_and(|&id| folder(id).join("topology").exists());
    Topology::in_pinning_order(ids.iter().map(describe).collect(), is_described)
}

/// The number in a file, or the lowest of a list such as `0-3,8`.
fn first_number(file: &Path) -> Option<usize> {
    std::fs::read_to_string(file).ok()?.split([',', '-', '\n']).next()?.parse().ok()
}

fn list_contains(list: &str, id: usize) -> bool {
    let bounds = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(bounds).any(|run| run.contains(&id))
}

fn node_of(cpu: &Path) -> Option<usize> {
    let mut entries = cpu.read_dir().ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

#[cfg(test)]
mod tests;
