//! MXCSR governs `f32` and `f64`. The x87 control word governs a C task's `long double`, and is
//! where glibc's `fegetround` looks.

use std::arch::asm;
use std::mem::MaybeUninit;

/// All but the six flags, which record what has happened on a thread and stay with it.
const SSE_MODE: u32 = 0xffc0;

/// Precision and rounding. Unmasking an x87 exception would trap on a flag raised long before.
const X87_MODE: u16 = 0x0f00;

const FLUSH_RESULTS: u32 = 1 << 15;
const FLUSH_INPUTS: u32 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bits {
    sse: u32,
    x87: u16,
}

#[inline]
pub(super) fn read() -> Bits {
    let (sse, x87) = registers();
    Bits { sse: sse & SSE_MODE, x87: x87 & X87_MODE }
}

#[inline]
pub(super) fn flush_to_zero(mode: Bits) -> Bits {
    Bits { sse: mode.sse | FLUSH_RESULTS | FLUSH_INPUTS, ..mode }
}

#[cold]
pub(super) fn write(mode: Bits) {
    let (sse, x87) = registers();
    let (sse, x87) = (sse & !SSE_MODE | mode.sse, x87 & !X87_MODE | mode.x87);
    // SAFETY: the bits were read from this CPU, or are the flushing bits that every x86-64 has, so
    // none is reserved. They are a mode that the host has or asked for.
    unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack)) };
}

#[inline]
fn registers() -> (u32, u16) {
    let (mut sse, mut x87) = (MaybeUninit::<u32>::uninit(), MaybeUninit::<u16>::uninit());
    // SAFETY: each instruction fills its variable, and changes nothing else.
    unsafe {
        asm!(
            "stmxcsr [{}]",
            "fnstcw [{}]",
            in(reg) sse.as_mut_ptr(),
            in(reg) x87.as_mut_ptr(),
            options(nostack, preserves_flags),
        );
        (sse.assume_init(), x87.assume_init())
    }
}
