//! Affinity masks on Linux, and those that OpenMP has narrowed.

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::mem::transmute;

use super::parallelism;

/// Beyond any kernel's limit, which is 8,192 at present.
const MAX_CPUS: usize = 1 << 16;

const WORD_BITS: usize = c_ulong::BITS as usize;

/// OpenMP binds no thread unless one of these is set.
const BINDING_VARIABLES: [&str; 4] =
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// A plug-in's runtime is not among the global symbols, so it is looked for by name too.
const OPENMP_RUNTIMES: [&CStr; 4] = [c"libgomp.so.1", c"libomp.so.5", c"libomp.so", c"libiomp5.so"];

/// This thread's CPUs, in rising order. Empty if the system does not tell.
pub(crate) fn allowed() -> Vec<usize> {
    // SAFETY: the size is the mask's.
    read_mask(|mask| unsafe {
        libc::sched_getaffinity(0, size_of_val(mask), mask.as_mut_ptr().cast()) == 0
    })
}

/// The kernel refuses a mask that is too short for all the CPUs that it could have, which the C
/// library's `cpu_set_t` may be.
fn read_mask(read: impl Fn(&mut [c_ulong]) -> bool) -> Vec<usize> {
    let masks = [libc::CPU_SETSIZE as usize, MAX_CPUS].into_iter();
    let mask = masks
        .map(|cpus| vec![0; cpus / WORD_BITS])
        .find_map(|mut mask| read(&mut mask).then_some(mask));
    let mask = mask.unwrap_or_default();
    (0..mask.len() * WORD_BITS)
        .filter(|cpu| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1)
        .collect()
}

/// Keeps this thread to `cpus`, and returns whether the system agreed.
pub(crate) fn confine(cpus: &[usize]) -> bool {
    let Some(&last) = cpus.iter().max().filter(|&&last| last < MAX_CPUS) else { return false };
    let mut mask: Vec<c_ulong> = vec![0; last / WORD_BITS + 1];
    cpus.iter().for_each(|cpu| mask[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS));
    // SAFETY: the size is the mask's.
    unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) == 0 }
}

/// The [`parallelism`] of a thread on `cpus`, which are in rising order, if it may have them all.
/// Only trying tells, so this thread borrows that mask for a moment.
pub(crate) fn parallelism_on(cpus: &[usize]) -> Option<usize> {
    let own = allowed();
    let count = (!own.is_empty() && confine(cpus) && allowed() == cpus).then(parallelism);
    confine(&own);
    count
}

/// Only Windows has processor groups.
pub(crate) fn own_group() -> Option<usize> {
    None
}

/// The CPUs of all of OpenMP's places, if this thread is bound to one place. They keep within the
/// mask that the process started with, which the thread's own no longer shows.
pub(crate) fn openmp_cpus() -> Option<Vec<usize>> {
    BINDING_VARIABLES.iter().find_map(std::env::var_os)?;
    let (places, own) = (openmp_places()?, allowed());
    places.iter().find(|place| own.iter().all(|cpu| place.contains(cpu)))?;
    let mut cpus = places.concat();
    cpus.sort_unstable();
    cpus.dedup();
    Some(cpus)
}

fn openmp_places() -> Option<Vec<Vec<usize>>> {
    type Count = unsafe extern "C" fn() -> c_int;
    type Size = unsafe extern "C" fn(c_int) -> c_int;
    type List = unsafe extern "C" fn(c_int, *mut c_int);
    // SAFETY: these are the signatures of OpenMP 4.5, and `ids` has room for the place's CPUs.
    unsafe {
        let count = transmute::<*mut c_void, Count>(openmp_symbol(c"omp_get_num_places")?);
        let size = transmute::<*mut c_void, Size>(openmp_symbol(c"omp_get_place_num_procs")?);
        let list = transmute::<*mut c_void, List>(openmp_symbol(c"omp_get_place_proc_ids")?);
        let cpus_of = |place| {
            let mut ids = vec![0; size(place).max(0) as usize];
            list(place, ids.as_mut_ptr());
            ids.into_iter().map(|id| id as usize).collect()
        };
        Some((0..count()).map(cpus_of).collect())
    }
}

fn openmp_symbol(name: &CStr) -> Option<*mut c_void> {
    if cfg!(target_feature = "crt-static") {
        return None;
    }
    // SAFETY: the names end in NUL, and `RTLD_NOLOAD` runs no code. A runtime that is found is never
    // closed, so its symbols stay valid.
    unsafe {
        let open = |file: &&CStr| libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let runtime = OPENMP_RUNTIMES.iter().map(open).find(|runtime| !runtime.is_null());
        let symbol = libc::dlsym(runtime.unwrap_or(libc::RTLD_DEFAULT), name.as_ptr());
        // The host should not find an error of ours.
        libc::dlerror();
        (!symbol.is_null()).then_some(symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_with_room_for_thousands_of_cpus_gives_its_true_mask() {
        let kernel = |mask: &mut [c_ulong]| {
            let fits = mask.len() * WORD_BITS >= 8192;
            if fits {
                (mask[0], mask[4096 / WORD_BITS]) = (0b110, 1);
            }
            fits
        };
        assert_eq!(read_mask(kernel), [1, 2, 4096]);
    }
}
