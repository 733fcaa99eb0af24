//! FPCR holds the whole mode and nothing else: the flags are in FPSR.

use std::arch::asm;

pub(super) type Bits = u64;

#[inline]
pub(super) fn read() -> Bits {
    let mode;
    // SAFETY: any program may read FPCR.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
    mode
}

#[cold]
pub(super) fn write(mode: Bits) {
    // SAFETY: the bits were read from this CPU, so none is reserved. They are a mode in which the
    // host already runs this program's code.
    unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack, preserves_flags)) };
}
