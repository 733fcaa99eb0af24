//! What one step of a kernel is made of. Much here only steers the register allocator.

use crate::isa::Simd;
use crate::line::LINE_BYTES;

/// Updates every sum once: `sums[r][p] = add(sums[r][p], weights(p), r)`, where `add` loads the
/// row's activation. The order is the one that needs the fewest registers. If `trimmed`, the
/// last panel's upper half is not needed.
#[inline(always)]
pub(super) fn accumulate<S: Simd, W: Copy, const R: usize, const P: usize>(
    s: S,
    trimmed: bool,
    sums: &mut [[S::I32; P]; R],
    weights: impl Fn(usize) -> W,
    add: impl Fn(S::I32, W, usize) -> S::I32,
) {
    if trimmed || const { R > P && R * P + P < S::VECTORS } {
        let mut panels = [weights(0); P];
        for p in 1..P {
            panels[p] = weights(p);
        }
        for r in 0..R {
            for p in 0..P {
                sums[r][p] = add(sums[r][p], panels[p], r);
            }
            for p in 0..P {
                sums[r][p] =
                    if trimmed && p == P - 1 { s.pin_lower(sums[r][p]) } else { s.pin(sums[r][p]) };
            }
        }
    } else {
        for p in 0..P {
            let panel = weights(p);
            for r in 0..R {
                sums[r][p] = add(sums[r][p], panel, r);
            }
            // Without room to keep the activations for the next panel, have them loaded again.
            if const { R > P } {
                for r in 0..R {
                    sums[r][p] = s.pin(sums[r][p]);
                }
            }
        }
        for r in 0..R {
            for p in 0..P {
                sums[r][p] = s.pin(sums[r][p]);
            }
        }
    }
}

/// A tile of zeros. An array expression would be a loop, and where the compiler fails to unroll
/// that, it keeps the sums in memory.
#[inline(always)]
pub(super) fn zeros<S: Simd, const R: usize, const P: usize>(_: S) -> [[S::I32; P]; R] {
    // SAFETY: by `Simd`'s contract, any bits make a valid vector.
    unsafe { std::mem::zeroed() }
}

/// The same bits, as floats.
#[inline(always)]
pub(super) fn as_floats<S: Simd, const R: usize, const P: usize>(
    _: S,
    words: [[S::I32; P]; R],
) -> [[S::F32; P]; R] {
    // SAFETY: by `Simd`'s contract, both types are 16 lanes with no invalid values.
    unsafe { std::mem::transmute_copy(&words) }
}

/// The same k in each of up to six rows or panels. An x86 address can double or quadruple an
/// offset, so three registers hold the distances; left alone, the compiler takes five.
#[derive(Clone, Copy)]
pub(super) struct Runs<T> {
    first: *const T,
    one: usize,
    three: usize,
    five: usize,
}

pub(super) const MAX_RUNS: usize = 6;

impl<T> Runs<T> {
    #[inline(always)]
    pub(super) fn new(first: *const T, stride: usize) -> Self {
        let bytes = stride * size_of::<T>();
        Self { first, one: opaque(bytes), three: opaque(3 * bytes), five: opaque(5 * bytes) }
    }

    #[inline(always)]
    pub(super) fn all(&self) -> [*const T; MAX_RUNS] {
        let Self { first, one, three, five } = *self;
        [
            first,
            first.wrapping_byte_add(one),
            first.cast::<[u8; 2]>().wrapping_add(one).cast(),
            first.wrapping_byte_add(three),
            first.cast::<[u8; 4]>().wrapping_add(one).cast(),
            first.wrapping_byte_add(five),
        ]
    }

    /// Opaque, or the compiler keeps a pointer for each run, and some of them on the stack.
    #[inline(always)]
    pub(super) fn advance(&mut self, count: usize) {
        self.first = self.first.wrapping_add(count).map_addr(opaque);
    }
}

/// Lines to prefetch, the same for each panel, as a tile reads its weights.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub(super) next: *const u8,
    pub(super) panel_bytes: usize,
    pub(super) bytes_per_turn: usize,
}

impl Prefetch {
    /// Call once in each turn of a loop, which never has more than `lines` to ask for. Where many
    /// tiles share the work it has one: a core that runs two threads is short of instruction slots.
    #[inline(always)]
    pub(super) fn turn<S: Simd>(&mut self, s: S, panels: usize, lines: usize) {
        let next = Runs::new(self.next, self.panel_bytes).all();
        for p in 0..panels {
            s.prefetch(next[p]);
        }
        self.next = self.next.wrapping_add(self.bytes_per_turn).map_addr(opaque);
        if lines > 1 && self.bytes_per_turn > LINE_BYTES {
            for p in 0..panels {
                for line in 1..lines {
                    s.prefetch(next[p].wrapping_add(line * LINE_BYTES));
                }
            }
        }
    }
}

/// Hides where a number came from. The compiler would otherwise keep the offset of every prefetch
/// of an unrolled loop, most of them on the stack, and unroll loops that it knows to be short.
#[inline(always)]
pub(super) fn opaque(#[allow(unused_mut)] mut bits: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) bits, options(pure, nomem, nostack, preserves_flags));
    }
    bits
}
