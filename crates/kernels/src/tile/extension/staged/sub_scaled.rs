//! The staged kernel for weights with sub-scales, with the sub-scaled kernel's arithmetic.

use std::mem::MaybeUninit;

use super::{Four, S, Staged, StagedKernel, TURN};
use crate::isa::Simd;
use crate::layout::{SUPER_BLOCK, SubScales};
use crate::line::{LINE_BYTES, Line};
use crate::tile::dots::XCursor;
use crate::tile::rectangle::{Pass, Rectangle};
use crate::tile::step::{Prefetch, as_floats, zeros};
use crate::tile::sub_scaled::fold;
use crate::tile::{Kernel, Operands, Reads};
use crate::unroll::{always_inline, opaque, unroll};

/// Its staged rows have each sub-block's seed, and then its k.
pub(super) struct StagedSubScaled<const MATRICES: bool>;

impl<const MATRICES: bool> Kernel<S> for StagedSubScaled<MATRICES> {
    const READS: Reads = Reads { in_eights: MATRICES, ..Reads::new(8, TURN, Operands::SubScaled) };

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        const { assert!(R <= 4 && P == 1) };
        let Some(quantizing) = tiles.quantizing else { return };
        let Some(sub_blocks) = quantizing.sub_blocks else { return };
        let scales = sub_blocks.scales;
        assert!(
            !quantizing.widened
                && sub_blocks.len == scales.group
                && [TURN, 2 * TURN].contains(&scales.group)
        );
        let (mut staged, mut staged_for) = ([const { MaybeUninit::uninit() }; _], None);
        // SAFETY: the strip holds each tile, and its rows are staged before they are read.
        unsafe {
            tiles.for_each::<S, true, R, P>(
                s,
                always_inline!(|pass| {
                    if staged_for.replace(pass.x) != Some(pass.x) {
                        Self::stage::<R>(s, scales, &pass, &mut staged);
                    }
                    Self::sum::<R, P>(s, (scales, quantizing.words(SUPER_BLOCK)), pass, &staged)
                }),
            )
        }
    }
}

impl<const MATRICES: bool> StagedSubScaled<MATRICES> {
    /// # Safety
    /// The pass is one of a checked strip's.
    #[inline(always)]
    unsafe fn stage<const R: usize>(s: S, scales: SubScales, pass: &Pass, staged: &mut Staged) {
        // SAFETY: as the caller promises. A span has no more turns, or seeds, than `Staged` holds.
        unsafe {
            let (mut rows, mut out) = (XCursor::<R>::new(pass.x), staged.as_mut_ptr());
            for k in (0..pass.depth).step_by(TURN) {
                if k % SUPER_BLOCK == 0 {
                    rows.word += 1 + scales.pairs();
                }
                if k & (scales.group - 1) == 0 {
                    *out = StagedKernel::<MATRICES>::next_number(s, &mut rows);
                    out = out.add(1);
                }
                *out = StagedKernel::<MATRICES>::next_turn(s, &mut rows);
                out = out.add(1);
            }
        }
    }

    /// A super-block takes so many `words` of a row.
    ///
    /// # Safety
    /// As for `stage`, which has filled `staged`.
    #[inline(always)]
    unsafe fn sum<const R: usize, const P: usize>(
        s: S,
        (scales, words): (SubScales, usize),
        pass: Pass,
        staged: &Staged,
    ) -> [[<S as Simd>::F32; P]; R] {
        let Pass { depth, mut panels, scales: mut lines, mut prefetch, .. } = pass;
        let (totals, mut x) =
            (&mut as_floats(s, zeros::<S, R, P>(s)), staged.as_ptr().cast::<Four>());
        let totals = std::hint::black_box(totals);
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            let rows = XCursor::new(pass.x);
            for block in 0..opaque(depth / SUPER_BLOCK) {
                let (factors, mut sums) = (lines, zeros::<S, R, P>(s));
                lines.advance(2 * LINE_BYTES);
                unroll!(half in 2 => {
                    let operands = (x, panels.all()[0], lines.all()[0].cast());
                    let quarters = Self::sum_half::<R>(s, scales, operands, &mut prefetch, half);
                    StagedKernel::<MATRICES>::place_half(&mut sums, quarters, half);
                });
                x = x.add(scales.groups() + SUPER_BLOCK / TURN);
                panels.advance(SUPER_BLOCK / 4);
                lines.advance(scales.groups() * LINE_BYTES);
                fold(
                    s,
                    totals,
                    &sums,
                    (&rows, block * words),
                    (&factors, &mut lines, scales.pairs()),
                );
            }
        }
        *totals
    }

    /// A super-block's integer sums in two of the panel's quarters.
    ///
    /// # Safety
    /// The staged rows, the codes and the decoded scales each have a super-block.
    #[inline(always)]
    unsafe fn sum_half<const R: usize>(
        s: S,
        scales: SubScales,
        (mut x, mut codes, decoded): (*const Four, *const Line, *const Line),
        prefetch: &mut Prefetch,
        half: usize,
    ) -> [Four; 2] {
        let mut sums = [s.splat_word(0); 2];
        // SAFETY: as the caller promises.
        unsafe {
            for group in 0..opaque(scales.groups()) {
                let mut dots = StagedKernel::<MATRICES>::seeded::<R>(s, &*x);
                x = x.add(1);
                unroll!(turn in 2 => {
                    if turn == 0 || scales.group > TURN {
                        if half == 0 {
                            prefetch.turn::<S, 1>(s, 1);
                        }
                        StagedKernel::<MATRICES>::add_turn::<R>(s, &mut dots, *x, codes, half);
                        (x, codes) = (x.add(1), codes.add(TURN / 4));
                    }
                });
                unroll!(quarter in 2 => {
                    let scale = StagedKernel::<MATRICES>::by_column(s.words(&*decoded.add(group)), 2 * half + quarter);
                    sums[quarter] = s.add_scaled::<false>(sums[quarter], dots[quarter], scale);
                });
            }
        }
        sums
    }
}
