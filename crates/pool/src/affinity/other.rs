//! A system on which a thread can be pinned to one CPU, at best.

/// This thread's CPUs, in rising order. Empty if the system does not tell.
pub(crate) fn allowed() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|cpu| cpu.id).collect()
}

pub(crate) fn confine(cpus: &[usize]) -> bool {
    matches!(*cpus, [id] if core_affinity::set_for_current(core_affinity::CoreId { id }))
}

pub(crate) fn parallelism_on(cpus: &[usize]) -> Option<usize> {
    let allowed = allowed();
    (!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu))).then_some(cpus.len())
}

/// Only Windows has processor groups.
pub(crate) fn own_group() -> Option<usize> {
    None
}

pub(crate) fn openmp_cpus() -> Option<Vec<usize>> {
    None
}
