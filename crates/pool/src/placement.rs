//! Where a pool's workers run.

use crate::affinity::groups::Spread;
use crate::{BuildError, Cpu, Topology, affinity};

pub(crate) struct Placement {
    /// The workers' CPUs, unless they just inherit the builder's mask.
    mask: Option<Vec<usize>>,
    /// The CPUs that workers take in turn. Empty if they are not pinned.
    pins: Vec<Cpu>,
    /// Set if the CPUs are in several processor groups, which no one mask can cover.
    spread: Option<Spread>,
    parallelism: usize,
}

impl Placement {
    pub(crate) fn new(cpus: Option<Vec<usize>>, pin: bool) -> Result<Self, BuildError> {
        let usable = |cpus: Vec<usize>| Some((affinity::parallelism_on(&cpus)?, Some(cpus)));
        let (parallelism, mask) = match cpus {
            Some(cpus) => usable(cpus.clone()).ok_or(BuildError::InvalidCpus(cpus))?,
            None => affinity::openmp_cpus()
                .and_then(usable)
                .unwrap_or_else(|| (affinity::parallelism(), None)),
        };
        let mut placement = Self { mask, pins: Vec::new(), spread: None, parallelism };
        if pin {
            placement.pins = placement.topology().cpus().to_vec();
        } else if let Some(home) = affinity::own_group() {
            let topology = placement.topology();
            placement.spread = Spread::new(topology.cpus(), topology.cores(), home);
        }
        if pin && placement.pins.is_empty() { Err(BuildError::Pin) } else { Ok(placement) }
    }

    /// How many threads can run at once.
    pub(crate) fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// How many threads can each have a physical core.
    pub(crate) fn cores(&self) -> usize {
        let topology = self.topology();
        let cores =
            if topology.is_described() { topology.cores() } else { num_cpus::get_physical() };
        cores.min(self.parallelism)
    }

    /// The mask that `worker` must set, if any.
    pub(crate) fn mask_of(&self, worker: usize) -> Option<Vec<usize>> {
        match &self.spread {
            // Left alone, a worker starts in the builder's group, and Windows 11 may move it on.
            Some(spread) if self.mask.is_none() && spread.is_at_home(worker) => None,
            Some(spread) => Some(spread.mask_of(worker)),
            None => self.pin_of(worker).map(|cpu| vec![cpu.id]).or_else(|| self.mask.clone()),
        }
    }

    /// Whether a mask that the system refuses is an error. It is not if the pool chose the masks
    /// only to reach other processor groups, which a job object may forbid.
    pub(crate) fn is_required(&self) -> bool {
        self.mask.is_some() || !self.pins.is_empty()
    }

    /// Workers that are not pinned move about, so all count as sharing one cache.
    pub(crate) fn cache_of(&self, worker: usize) -> usize {
        self.pin_of(worker).map_or(0, |cpu| cpu.cache)
    }

    fn pin_of(&self, worker: usize) -> Option<Cpu> {
        worker.checked_rem(self.pins.len()).map(|index| self.pins[index])
    }

    fn topology(&self) -> Topology {
        Topology::of(&self.mask.clone().unwrap_or_else(affinity::allowed))
    }
}
