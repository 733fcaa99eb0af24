//! A system on which a thread can be pinned to one CPU, at best.

pub(crate) fn confine(cpus: &[usize]) -> bool {
    matches!(*cpus, [id] if core_affinity::set_for_current(core_affinity::CoreId { id }))
}

pub(crate) fn parallelism_on(cpus: &[usize]) -> Option<usize> {
    let allowed = super::allowed();
    (!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu))).then_some(cpus.len())
}

pub(crate) fn openmp_cpus() -> Option<Vec<usize>> {
    None
}
