//! FPCR holds the whole mode and nothing else: the flags are in FPSR.

use std::arch::asm;

pub(super) type Bits = u64;

const FLUSH: Bits = 1 << 24;
/// A CPU without half-precision arithmetic ignores it.
const FLUSH_HALVES: Bits = 1 << 19;

#[inline]
pub(super) fn read() -> Bits {
    let mode;
    // SAFETY: any program may read FPCR.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
    mode
}

#[inline]
pub(super) fn flush_to_zero(mode: Bits) -> Bits {
    mode | FLUSH | FLUSH_HALVES
}

#[cold]
pub(super) fn write(mode: Bits) {
    // SAFETY: the bits were read from this CPU, or are the flushing bits. They are a mode that the
    // host has or asked for.
    unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack, preserves_flags)) };
}
