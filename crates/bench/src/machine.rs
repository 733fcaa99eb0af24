//! What the measurements ran on.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// The CPU's brand name, or its architecture where the system gives none.
pub fn cpu_name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim());
    brand.filter(|brand| !brand.is_empty()).unwrap_or(std::env::consts::ARCH).to_owned()
}
