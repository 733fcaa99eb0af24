//! AVX-512's bf16 dot product. It is two of the float kernel's multiply-adds, the upper halves'
//! first, but it flushes subnormals: the driver uses it only where none can arise.

use std::arch::asm;
use std::arch::x86_64::__m512i;

use crate::isa::{Avx512, HasBf16, Simd};
use crate::line::Line;
use crate::tile::rectangle::{Pass, Rectangle};
use crate::tile::step::{accumulate, as_floats, zeros};
use crate::tile::{Kernel, Operands, Reads, TileSet, tiles};
use crate::unroll::{always_inline, opaque, unroll};

type S = Avx512<true>;

/// The pairs of k in one turn of the inner loop.
const TURN: usize = 2;

pub(super) fn tiles(s: S, _: HasBf16) -> TileSet {
    tiles!(s: S, PairKernel, [1 => 4 1, 2 => 4 1, 3 => 4 1, 4 => 4, 5 => 4, 6 => 4 1])
}

struct PairKernel;

impl Kernel<S> for PairKernel {
    const READS: Reads = Reads::new(16, 2 * TURN, Operands::Pairs);

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        // SAFETY: the strip holds each tile.
        unsafe { tiles.for_each::<S, false, R, P>(s, always_inline!(|pass| sum::<R, P>(s, pass))) }
    }
}

/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn sum<const R: usize, const P: usize>(s: S, pass: Pass) -> [[<S as Simd>::F32; P]; R] {
    let Pass { depth, mut panels, mut prefetch, .. } = pass;
    let (mut rows, pairs, mut sums) = (pass.float_rows(0), depth.div_ceil(2), zeros::<S, R, P>(s));
    // SAFETY: the loops walk no further than `depth`.
    unsafe {
        for _ in 0..opaque(pairs / TURN) {
            prefetch.turn::<S, P>(s, TURN);
            unroll!(pair in 2 below TURN => { add(s, &mut sums, &rows.all(), &panels.all(), pair); });
            rows.advance(TURN);
            panels.advance(TURN);
        }
        for pair in 0..pairs % TURN {
            add(s, &mut sums, &rows.all(), &panels.all(), pair);
        }
    }
    as_floats(s, sums)
}

/// # Safety
/// `R` rows and `P` panels reach `pair`.
#[inline(always)]
unsafe fn add<const R: usize, const P: usize>(
    s: S,
    sums: &mut [[[__m512i; 1]; P]; R],
    rows: &[*const u32],
    panels: &[*const Line],
    pair: usize,
) {
    // SAFETY: as the caller promises, and the CPU has the instruction.
    unsafe {
        accumulate::<S, false, R, P>(
            s,
            sums,
            always_inline!(|p| s.words(&*panels[p].add(pair))),
            always_inline!(|[sum], [weights], r| {
                let [x] = s.splat_word(*rows[r].add(pair));
                [dot(sum, weights, x)]
            }),
        );
    }
}

/// In assembly, so that it needs no token and no `enter` of its own.
///
/// # Safety
/// The CPU has AVX512-BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: one instruction on registers.
    unsafe {
        asm!(
            "vdpbf16ps {0}, {1}, {2}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
