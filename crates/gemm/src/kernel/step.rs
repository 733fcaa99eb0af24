//! What one step of a kernel is made of. Much here only steers the register allocator.

use super::Place;
use crate::isa::Simd;
use crate::lines::Line;

/// Updates every sum once: `sums[r][p] = add(sums[r][p], weights(p), r, p)`, where `add` loads the
/// row's activation. The order is the one that needs the fewest registers. If `trimmed`, the
/// last panel's upper half is not needed.
#[inline(always)]
pub(super) fn accumulate<S: Simd, W: Copy, const R: usize, const P: usize>(
    s: S,
    trimmed: bool,
    sums: &mut [[S::I32; P]; R],
    weights: impl Fn(usize) -> W,
    add: impl Fn(S::I32, W, usize, usize) -> S::I32,
) {
    if trimmed || const { R > P && R * P + P < S::VECTORS } {
        let mut panels = [weights(0); P];
        for p in 1..P {
            panels[p] = weights(p);
        }
        for r in 0..R {
            for p in 0..P {
                sums[r][p] = add(sums[r][p], panels[p], r, p);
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
                sums[r][p] = add(sums[r][p], panel, r, p);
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

/// The distances from the first of up to six rows or panels to the others. An x86 address can
/// double or quadruple an offset, so three registers do; left alone, the compiler takes five.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    one: usize,
    three: usize,
    five: usize,
}

impl Offsets {
    pub(super) const RUNS: usize = 6;

    #[inline(always)]
    pub(super) fn new<T>(stride: usize) -> Self {
        let bytes = stride * size_of::<T>();
        Self { one: opaque(bytes), three: opaque(3 * bytes), five: opaque(5 * bytes) }
    }

    /// `first`, and the same place in each of the others.
    #[inline(always)]
    pub(super) fn runs<T>(self, first: *const T) -> [*const T; Self::RUNS] {
        [
            first,
            first.wrapping_byte_add(self.one),
            first.cast::<[u8; 2]>().wrapping_add(self.one).cast(),
            first.wrapping_byte_add(self.three),
            first.cast::<[u8; 4]>().wrapping_add(self.one).cast(),
            first.wrapping_byte_add(self.five),
        ]
    }
}

/// Where so many tiles share the prefetching, each asks only once for this many lines that it reads.
/// A core that also runs another thread is short of slots for instructions.
pub(super) const SPARSE_LINES: usize = 4;

/// Lines to prefetch, the same for each panel, as a kernel reads its weights.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub(super) next: *const u8,
    pub(super) bytes_per_line: usize,
    pub(super) panel_bytes: usize,
    /// How much further on the tile below starts.
    pub(super) tile_bytes: usize,
}

impl Prefetch {
    /// Call as `lines` more lines of each panel are read.
    #[inline(always)]
    pub(super) fn step<S: Simd>(&mut self, s: S, panels: usize, lines: usize) {
        for &next in &Offsets::new::<u8>(self.panel_bytes).runs(self.next)[..panels] {
            s.prefetch(next);
        }
        self.next = self.next.wrapping_add(lines * self.bytes_per_line).map_addr(opaque);
    }

    #[inline(always)]
    pub(super) fn is_off(&self) -> bool {
        self.bytes_per_line == 0
    }

    /// Whether steps of `SPARSE_LINES` miss no line.
    #[inline(always)]
    pub(super) fn is_sparse(&self) -> bool {
        self.bytes_per_line <= size_of::<Line>() / SPARSE_LINES
    }

    /// For the tile that is `tiles` further down.
    #[inline(always)]
    pub(super) fn below(self, tiles: usize) -> Self {
        Self { next: self.next.wrapping_add(tiles * self.tile_bytes), ..self }
    }

    /// For the panels of the tile at `place`.
    #[inline(always)]
    pub(super) fn of(self, place: Place) -> Self {
        let next = self.next.wrapping_add(place.panel * self.panel_bytes);
        Self { next, panel_bytes: place.spacing * self.panel_bytes, ..self }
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

/// Repeats `$body` for `$index` in `0..$count`, a constant of at most 16. The compiler gives up on
/// unrolling bodies this large, and then keeps the register arrays in memory.
/// A debug build gets a plain loop, which compiles in a fraction of the time.
macro_rules! unroll {
    ($index:ident in $count:expr => $body:block) => {{
        const { assert!($count <= 16) };
        #[cfg(debug_assertions)]
        for $index in 0..$count $body
        #[cfg(not(debug_assertions))]
        unroll!(@ [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] $index, $count, $body);
    }};
    (@ [$($value:literal)*] $index:ident, $count:expr, $body:block) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}
pub(crate) use unroll;
