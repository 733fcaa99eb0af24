//! The integer micro-kernel: exact dot products of codes and 8-bit activations, a block at a time.

use std::slice;

use super::step::{accumulate, unroll};
use super::{Kernel, Tile, Tiling};
use crate::format::{Coded, XBlock};
use crate::isa::Simd;

/// `BITS` is the width of `F`'s codes, and `STEP` the k in one turn of the inner loop: an affine
/// format's whole block, or a part of a ternary one.
#[derive(Clone, Copy)]
pub(crate) struct IntegerKernel<S, F, const BITS: u32, const STEP: usize>(
    pub(crate) S,
    pub(crate) F,
);

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> Kernel
    for IntegerKernel<S, F, BITS, STEP>
{
    const TILING: Tiling = Tiling { panels_by_rows: S::INTEGER_TILES, narrow: false };

    fn multiply<const R: usize, const P: usize>(self, mut tile: Tile<'_>) {
        const { assert!(F::PER_LINE * BITS as usize == 32) };
        self.0.enter(
            #[inline(always)]
            || {
                for panel in (0..tile.repeats).map(|repeat| repeat * P) {
                    let (weights, prefetch) =
                        (tile.weights.skip(panel, 0), tile.prefetch.skip(panel));
                    self.all_of_k::<R, P>(Tile {
                        weights,
                        prefetch,
                        sums: tile.sums.skip(0, panel),
                        ..tile
                    });
                }
            },
        );
    }
}

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> IntegerKernel<S, F, BITS, STEP> {
    #[inline(always)]
    fn all_of_k<const R: usize, const P: usize>(self, tile: Tile<'_>) {
        let Self(s, format) = self;
        let Tile { depth, mut prefetch, mut sums, .. } = tile;
        let block = if F::ROW_SCALE { format.block() } else { STEP };
        assert!(depth > 0 && depth.is_multiple_of(STEP) && block == format.block() && !tile.resume);
        let first_x = tile.x.start(R, XBlock::row_words(depth, block));
        let (mut x, x_stride) = (first_x, tile.x.stride);
        let (mut w, w_stride) = (tile.weights.start(P, format.lines(depth)), tile.weights.stride);
        let plane_mask = s.splat_word(0x0101_0101 * ((1 << BITS) - 1));
        let mut totals = [[s.splat(0.0); P]; R];
        let mut header = w;
        // SAFETY: `start` has checked each row's blocks and each panel's lines, and the loops walk
        // no further. Any three words are a valid `XBlock`.
        unsafe {
            for k in (0..depth).step_by(block) {
                if format.header_lines() > 0 && k & (format.group() - 1) == 0 {
                    (header, w) = (w, w.add(format.header_lines()));
                    prefetch.step(s, P, format.header_lines());
                }
                let x_block = x;
                let mut dots = [[s.splat_word(0); P]; R];
                for r in 0..R {
                    dots[r] = [s.splat_word((*x_block.add(r * x_stride).cast::<XBlock>()).seed); P];
                }
                x = x.add(XBlock::WORDS);
                for _ in 0..if block == STEP { 1 } else { block.min(depth - k) / STEP } {
                    unroll!(word in STEP / 4 => {
                        let (line, plane) = (word * 4 / F::PER_LINE, word % (F::PER_LINE / 4));
                        if plane == 0 {
                            prefetch.step(s, P, 1);
                        }
                        accumulate(
                            s, false,
                            &mut dots,
                            #[inline(always)]
                            |p| {
                                let planes = s.words(&*w.add(p * w_stride + line));
                                s.and(s.shift_right(planes, plane as u32 * BITS), plane_mask)
                            },
                            #[inline(always)]
                            |dot, codes, r, _| {
                                s.dot::<BITS>(dot, codes, format.zero(), *x.add(r * x_stride + word))
                            },
                        );
                    });
                    (x, w) = (x.add(STEP / 4), w.add(STEP / F::PER_LINE));
                }
                unroll!(p in P => {
                    let lines = slice::from_raw_parts(header.add(p * w_stride), format.header_lines());
                    let header = format.header(s, lines);
                    for r in 0..R {
                        let dot = s.to_float(s.dot_total::<BITS>(dots[r][p]));
                        let x = *x_block.add(r * x_stride).cast();
                        totals[r][p] = F::fold(s, header, totals[r][p], dot, x);
                    }
                });
            }
            for r in 0..R {
                for p in 0..P {
                    totals[r][p] =
                        format.finish(s, totals[r][p], *first_x.add(r * x_stride).cast());
                }
            }
        }
        sums.store(s, 0, totals);
    }
}
