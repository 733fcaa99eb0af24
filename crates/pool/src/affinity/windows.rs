//! Affinity masks on Windows.

use std::ptr;

use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{
    GetActiveProcessorCount, GetActiveProcessorGroupCount, GetCurrentProcess, GetCurrentThread,
    GetProcessAffinityMask, GetThreadGroupAffinity, SetThreadGroupAffinity,
};

use super::groups::{cpus_in, group_and_mask};

/// The process's CPUs, in rising order: a new thread inherits its mask, and not its creator's.
pub(crate) fn allowed() -> Vec<usize> {
    let (mut process, mut system) = (0, 0);
    // SAFETY: both masks are local, and the process's own handle is always valid.
    let known = unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut process, &mut system) };
    // Both masks are of this thread's group, and both are 0 once the process has threads in several.
    // So only a narrowed mask shows that the other groups are not wanted.
    match own_group() {
        Some(group) if known != 0 && process != system => cpus_in(group, process).collect(),
        _ => all_cpus(),
    }
}

fn all_cpus() -> Vec<usize> {
    // SAFETY: it has no requirements.
    let groups = unsafe { GetActiveProcessorGroupCount() };
    let cpus_of = |group: u16| {
        // SAFETY: it takes any number, and returns 0 for one that is no group's.
        let count = unsafe { GetActiveProcessorCount(group) };
        cpus_in(group.into(), usize::MAX).take(count as usize)
    };
    (0..groups).flat_map(cpus_of).collect()
}

/// Keeps this thread to `cpus`, which must be of one group, and returns whether the system agreed.
pub(crate) fn confine(cpus: &[usize]) -> bool {
    let Some((group, mask)) = group_and_mask(cpus) else { return false };
    let affinity = GROUP_AFFINITY { Mask: mask, Group: group, Reserved: [0; 3] };
    // SAFETY: the affinity is local, and the place for the previous one may be null.
    unsafe { SetThreadGroupAffinity(GetCurrentThread(), &affinity, ptr::null_mut()) != 0 }
}

/// How many threads can run on `cpus`, if the process may have them all.
pub(crate) fn parallelism_on(cpus: &[usize]) -> Option<usize> {
    let allowed = allowed();
    (!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu))).then_some(cpus.len())
}

/// This thread's processor group.
pub(crate) fn own_group() -> Option<usize> {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: the affinity is local, and the thread's own handle is always valid.
    let known = unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut affinity) };
    (known != 0).then_some(affinity.Group.into())
}

/// OpenMP binds threads, which leaves the process's mask as it was.
pub(crate) fn openmp_cpus() -> Option<Vec<usize>> {
    None
}
