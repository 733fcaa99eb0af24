//! Reads macOS's counts of CPUs. It tells how many of each kind share a core or a cache, but not
//! which, so they are numbered here: the slowest kind first, with those that share side by side.

use super::{Cpu, Ranked, Topology};

/// `sysctl` gives the number of that name, if the system has it.
pub(super) fn read(sysctl: impl Fn(&str) -> Option<usize>, ids: &[usize]) -> Topology {
    let count = |prefix: &str, name: &str| sysctl(&format!("{prefix}.{name}")).filter(|&n| n > 0);
    // Level 0 is the fastest. Before macOS 12 there are no levels, only the whole machine's counts.
    let levels = match count("hw", "nperflevels") {
        Some(levels) => (0..levels).map(|level| format!("hw.perflevel{level}")).collect(),
        None => vec![String::from("hw")],
    };
    let packages = count("hw", "packages").unwrap_or(1);
    let mut machine = Vec::new();
    for (slowness, level) in levels.iter().enumerate().rev() {
        let Some((cpus, cores)) = count(level, "logicalcpu").zip(count(level, "physicalcpu"))
        else {
            return Topology::among(&[], ids);
        };
        let (per_core, per_package) = (cpus.div_ceil(cores), cpus.div_ceil(packages));
        let per_cache = count(level, "cpusperl3").or_else(|| count(level, "cpusperl2"));
        let first = machine.len();
        machine.extend((0..cpus).map(|index| {
            let lowest_of = |sharers: usize| first + index / sharers * sharers;
            let cpu = Cpu {
                id: first + index,
                core: lowest_of(per_core),
                efficiency: slowness > 0,
                cache: lowest_of(per_cache.unwrap_or(per_package)),
                node: 0,
                package: index / per_package,
            };
            Ranked { cpu, slowness }
        }));
    }
    Topology::among(&machine, ids)
}

/// Every count that [`read`] asks for is a C `int`.
#[cfg(target_os = "macos")]
pub(super) fn sysctl(name: &str) -> Option<usize> {
    let name = std::ffi::CString::new(name).ok()?;
    let mut value: libc::c_int = 0;
    let mut len = size_of_val(&value);
    // SAFETY: the name ends in NUL, `value` holds `len` bytes, and no new value is given.
    let status = unsafe {
        let value = (&raw mut value).cast();
        libc::sysctlbyname(name.as_ptr(), value, &mut len, std::ptr::null_mut(), 0)
    };
    value.try_into().ok().filter(|_| status == 0)
}

#[cfg(test)]
mod tests;
