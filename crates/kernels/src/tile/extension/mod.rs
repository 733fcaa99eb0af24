//! Kernels for instructions that only one instruction set has. Each file is a loop and its tiles.

#[cfg(target_arch = "x86_64")]
mod bf16;
#[cfg(target_arch = "aarch64")]
mod staged;

use super::TileSet;
use crate::isa::Cpu;
use crate::layout::Quantizing;

impl Cpu {
    /// The tiles that multiply bf16 by bf16, if there are any.
    #[inline(never)]
    pub fn pair_tiles(self) -> Option<TileSet> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(s, bf16) => Some(bf16::tiles(s, bf16)),
            _ => None,
        }
    }

    /// Arm's tiles for many rows against codes of a byte each. `None` where the generic tiles
    /// serve.
    #[inline(never)]
    pub fn staged_tiles(self, #[allow(unused)] quantizing: &Quantizing) -> Option<TileSet> {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(s) => Some(staged::tiles(s, None, quantizing)),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm(s, i8mm) => Some(staged::tiles(s, Some(i8mm), quantizing)),
            _ => None,
        }
    }
}
