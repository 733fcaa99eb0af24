//! How the CPUs share cores, caches and memory.

use std::collections::HashSet;
use std::path::Path;

use crate::affinity;

/// One logical CPU. A core or a cache is named by the lowest CPU that shares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// The system's number, as [`Builder::cpus`](crate::Builder::cpus) takes it.
    pub id: usize,
    /// Equal for SMT siblings.
    pub core: usize,
    /// Whether it is one of a hybrid processor's slow cores.
    pub efficiency: bool,
    /// Equal for CPUs that share their last-level cache.
    pub cache: usize,
    /// The NUMA node.
    pub node: usize,
    /// The socket.
    pub package: usize,
}

/// The CPUs that a pool may use. Only Linux describes them: elsewhere each counts as a
/// performance core, and all share a cache.
///
/// ```
/// use spinpark_pool::{Pool, Topology};
///
/// let topology = Topology::current();
/// # if cfg!(target_os = "linux") {
/// let home = topology.cpus()[0].package;
/// let socket = topology.cpus().iter().filter(|cpu| cpu.package == home);
/// let pool = Pool::builder().cpus(socket.map(|cpu| cpu.id)).build()?;
/// assert!(pool.threads() <= topology.cores());
/// # }
/// # Ok::<(), spinpark_pool::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Topology {
    cpus: Vec<Cpu>,
    is_described: bool,
}

impl Topology {
    /// The CPUs of a pool that is made on this thread.
    pub fn current() -> Self {
        Self::of(&affinity::openmp_cpus().unwrap_or_else(affinity::allowed))
    }

    pub(crate) fn of(ids: &[usize]) -> Self {
        Self::read(Path::new("/sys/devices"), ids)
    }

    fn read(devices: &Path, ids: &[usize]) -> Self {
        let folder = |id: usize| devices.join(format!("system/cpu/cpu{id}"));
        let capacity = |id| first_number(&folder(id).join("cpu_capacity"));
        let best = ids.iter().filter_map(|&id| capacity(id)).max();
        let list =
            |kind| std::fs::read_to_string(devices.join(kind).join("cpus")).unwrap_or_default();
        // Intel lists its efficiency cores, and apart from them its still slower low-power ones.
        let (atoms, low_power) = (list("cpu_atom"), list("cpu_lowpower"));
        let describe = |&id: &usize| {
            let folder = folder(id);
            let number = |file: &str| first_number(&folder.join(file));
            let caches =
                (0..).map_while(|index| number(&format!("cache/index{index}/shared_cpu_list")));
            // Arm's middle cores have over half of the best one's capacity, and its little ones less.
            let little = capacity(id).zip(best).is_some_and(|(own, best)| own <= best / 2);
            Cpu {
                id,
                core: number("topology/thread_siblings_list").unwrap_or(id),
                efficiency: little || list_contains(&atoms, id) || list_contains(&low_power, id),
                cache: caches.last().unwrap_or(0),
                node: node_of(&folder).unwrap_or(0),
                package: number("topology/physical_package_id").unwrap_or(0),
            }
        };
        let mut cpus: Vec<_> = ids.iter().map(describe).collect();
        let slowness = |cpu: &Cpu| (cpu.efficiency, list_contains(&low_power, cpu.id));
        cpus.sort_by_key(|cpu| (slowness(cpu), cpu.package, cpu.node, cpu.cache, cpu.id));
        let mut cores = HashSet::new();
        let (whole, siblings): (Vec<_>, Vec<_>) =
            cpus.iter().partition(|cpu| cores.insert(cpu.core));
        let is_described = ids.first().is_some_and(|&id| folder(id).join("topology").exists());
        Self { cpus: [whole, siblings].concat(), is_described }
    }

    /// Whether the system has told which CPUs share a core.
    pub(crate) fn is_described(&self) -> bool {
        self.is_described
    }

    /// In the order of pinning: one CPU of each performance core, then of each efficiency core,
    /// then their siblings. Within each of these, CPUs that share a cache are next to one another.
    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    /// The number of physical cores.
    pub fn cores(&self) -> usize {
        self.cpus.iter().map(|cpu| cpu.core).collect::<HashSet<_>>().len()
    }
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
