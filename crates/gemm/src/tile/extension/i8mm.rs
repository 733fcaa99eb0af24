//! Arm's 8-bit matrix product: two rows by two columns over eight k, in one instruction. It reads
//! codes that were unpacked as such matrices, and scales its sums as the integer kernel does.

use std::arch::aarch64::*;
use std::arch::asm;

use crate::isa::{Neon, Simd, WHOLE};
use crate::layout::{NarrowBytes, Quantizing};
use crate::line::Line;
use crate::tile::cover::{Pass, Tiles};
use crate::tile::integer::Rows;
use crate::tile::step::{as_floats, zeros};
use crate::tile::{IntegerKernel, Kernel, Operands, Reads, Strip, TileSet, tiles};
use crate::unroll::{always_inline, unroll};

type S = Neon<true>;

/// The sums of two rows: for each line of weights, four matrices of 2 by 2.
type Matrices = [[uint32x4_t; 4]; 2];

/// The k in one turn of the inner loop: the shortest block.
const TURN: usize = 16;

/// The CPU must have i8mm.
pub(super) fn tiles(s: S) -> TileSet {
    tiles!(s: S, MatrixKernel, [1 =>, 2 => 1, 3 => 1, 4 => 1])
}

struct MatrixKernel;

impl Kernel<S> for MatrixKernel {
    const READS: Reads = Reads { bits: 8, turn: TURN, operands: Operands::Integers };

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &Tiles<'_>) {
        const { assert!(R <= 4 && P == 1) };
        let Some(quantizing) = tiles.strip.quantizing else { return };
        assert!(!quantizing.widened && quantizing.block >= TURN);
        tiles.for_each::<R, P>(
            // SAFETY: the strip holds the tile.
            always_inline!(|pass| unsafe { multiply_span::<R>(s, tiles.strip, quantizing, &pass) }),
        );
    }
}

/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn multiply_span<const R: usize>(
    s: S,
    strip: &Strip<'_>,
    quantizing: Quantizing,
    pass: &Pass,
) {
    let Some(&coded) = strip.coded else { return };
    let Pass { depth, mut panels, mut prefetch, .. } = *pass;
    let (layout, mut groups) = (coded.scales.layout, strip.scales::<S, 1>(s, &coded, pass));
    // The totals cannot stay in registers, and the compiler would move them in and out.
    let (mut totals, mut k) = (as_floats(s, zeros::<S, R, 1>(s)), 0);
    let totals = std::hint::black_box(&mut totals);
    // SAFETY: the loops walk no further than `depth`, and the CPU has the instructions.
    unsafe {
        let mut rows = Rows::<R>::new(strip, quantizing, pass);
        while k < depth {
            let mut sums = [[s.splat_word(WHOLE.to_bits()); 2]; 2];
            rows.pass_header();
            loop {
                prefetch.turn::<S, 1>(s, 1);
                add_turn(s, &mut sums, &rows, panels.all()[0]);
                panels.advance(TURN / 4);
                (rows.word, k) = (rows.word + TURN / 4, k + TURN);
                if k & (quantizing.block - 1) == 0 || k == depth {
                    break;
                }
            }
            let mut dots = zeros::<S, R, 1>(s);
            unroll!(r in 4 below R => { dots[r][0] = row_of(sums[r / 2], r % 2); });
            IntegerKernel::<NarrowBytes>::fold(
                s,
                totals,
                dots,
                &rows,
                (layout, coded.zero),
                &groups.all(),
            );
            groups.advance(if k & (layout.group - 1) == 0 { layout.group_bytes() } else { 0 });
        }
        strip.finish(s, pass, *totals);
    }
}

/// An odd row is paired with itself.
///
/// # Safety
/// The rows and the panel have a turn's k.
#[inline(always)]
unsafe fn add_turn<const R: usize>(
    s: S,
    sums: &mut [Matrices; 2],
    rows: &Rows<R>,
    panel: *const Line,
) {
    // SAFETY: as the caller promises.
    unsafe {
        let load =
            |r: usize| vreinterpretq_u64_u32(vld1q_u32(rows.starts[r.min(R - 1)].add(rows.word)));
        let pair = |r: usize| [vzip1q_u64(load(r), load(r + 1)), vzip2q_u64(load(r), load(r + 1))];
        let x = [pair(0), pair(2)];
        unroll!(line in 4 => {
            let weights = s.words(&*panel.add(line));
            unroll!(pair in 2 below R.div_ceil(2) => {
                for (sum, weights) in sums[pair][line % 2].iter_mut().zip(weights) {
                    asm!(
                        ".arch_extension i8mm", "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) *sum, in(vreg) x[pair][line / 2], in(vreg) weights,
                        options(nostack, preserves_flags),
                    );
                }
            });
        });
    }
}

/// The first or the second row's 16 sums, in order.
#[inline(always)]
fn row_of([low, high]: Matrices, row: usize) -> [uint32x4_t; 4] {
    let mut sums = low;
    for (sum, high) in sums.iter_mut().zip(high) {
        // SAFETY: one shuffle of registers. The compiler makes two moves of the intrinsic.
        unsafe {
            match row {
                0 => {
                    asm!(
                        "zip1 {:v}.2d, {:v}.2d, {:v}.2d",
                        lateout(vreg) *sum, in(vreg) *sum, in(vreg) high,
                        options(pure, nomem, nostack),
                    )
                }
                _ => {
                    asm!(
                        "zip2 {:v}.2d, {:v}.2d, {:v}.2d",
                        lateout(vreg) *sum, in(vreg) *sum, in(vreg) high,
                        options(pure, nomem, nostack),
                    )
                }
            }
        }
    }
    sums
}
