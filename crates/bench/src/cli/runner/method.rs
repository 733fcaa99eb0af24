//! What to do with a problem.

use spinpark_gemm::{Error, Isa, Packer};
use spinpark_timing::machine::last_cache_size;

use crate::Timer;

/// Cold runs rotate through this many times the last-level cache.
const COLD_CACHES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::cli) struct Method {
    pub(in crate::cli) verify: bool,
    /// Without one, and without `verify`, the problem runs once.
    pub(in crate::cli) timer: Option<Timer>,
    pub(in crate::cli) cold: bool,
    pub(in crate::cli) threads: usize,
    pub(in crate::cli) isa: Option<Isa>,
}

impl Method {
    pub(super) fn packer(&self) -> Packer {
        self.isa.map_or_else(Packer::new, |isa| Packer::new().isa(isa))
    }

    /// The name of the kernels that would run, or why none can.
    pub(in crate::cli) fn kernels(&self) -> Result<&'static str, Error> {
        self.packer().kernels()
    }

    /// Whether the one run that verifies is all.
    pub(super) fn only_verifies(&self) -> bool {
        self.verify && self.timer.is_none()
    }

    /// The total size of the copies of the operands that runs take in turn.
    pub(in crate::cli) fn rotated_bytes(&self) -> usize {
        if self.cold && !self.only_verifies() { COLD_CACHES * last_cache_size() } else { 0 }
    }
}
