//! How the CPUs share cores, caches and memory.

// Each system's reader is tested on the others too.
#[cfg(any(not(any(windows, target_os = "macos")), test))]
mod linux;
#[cfg(any(target_os = "macos", test))]
mod macos;
#[cfg(any(windows, test))]
mod windows;

use std::collections::HashSet;

use crate::affinity;

/// One logical CPU. A core or a cache is named by the lowest CPU that shares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// The system's number, as [`Builder::cpus`](crate::Builder::cpus) takes it. On Windows it is
    /// 64 times the processor group, plus the number within the group. macOS only counts its CPUs,
    /// so there the number names no particular one.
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

#[derive(Clone, Copy)]
struct Ranked {
    cpu: Cpu,
    /// Orders the kinds of efficiency core, where there are several.
    slowness: usize,
}

/// The CPUs that a pool may use. Linux, Windows and macOS describe them. Elsewhere each counts as
/// a performance core, and all share a cache.
///
/// ```
/// use spinpark_pool::{Pool, Topology};
///
/// let topology = Topology::current();
/// # if cfg!(any(target_os = "linux", windows)) {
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
        #[cfg(windows)]
        return windows::read(&windows::records(), ids);
        #[cfg(target_os = "macos")]
        return macos::read(macos::sysctl, ids);
        #[cfg(not(any(windows, target_os = "macos")))]
        return linux::read("/sys/devices".as_ref(), ids);
    }

    /// Picks `ids` from all of a machine's CPUs. One that is missing counts as a core of its own.
    #[cfg(any(windows, target_os = "macos", test))]
    fn among(machine: &[Ranked], ids: &[usize]) -> Self {
        let find = |&id: &usize| machine.iter().find(|known| known.cpu.id == id).copied();
        let unknown = |id| Cpu { id, core: id, efficiency: false, cache: 0, node: 0, package: 0 };
        let cpus =
            ids.iter().map(|id| find(id).unwrap_or(Ranked { cpu: unknown(*id), slowness: 0 }));
        Self::in_pinning_order(cpus.collect(), ids.first().and_then(find).is_some())
    }

    fn in_pinning_order(mut cpus: Vec<Ranked>, is_described: bool) -> Self {
        cpus.sort_by_key(|&Ranked { cpu, slowness }| {
            (cpu.efficiency, slowness, cpu.package, cpu.node, cpu.cache, cpu.id)
        });
        let mut cores = HashSet::new();
        let (whole, siblings): (Vec<_>, Vec<_>) =
            cpus.iter().map(|ranked| ranked.cpu).partition(|cpu| cores.insert(cpu.core));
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

/// One field of each CPU, in the order of pinning.
#[cfg(test)]
fn each<T>(topology: &Topology, field: fn(&Cpu) -> T) -> Vec<T> {
    topology.cpus().iter().map(field).collect()
}
