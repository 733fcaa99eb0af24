//! The integer micro-kernel: exact dot products of codes and 8-bit activations, a block at a time.

use std::slice;

use super::step::{Prefetch, accumulate, as_floats, unroll, zeros};
use super::{Kernel, Strip, Tiles, Tiling};
use crate::format::{Coded, XBlock};
use crate::isa::Simd;
use crate::lines::Line;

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
    const TILING: Tiling =
        Tiling { panels_by_rows: S::INTEGER_TILES, narrow: false, widens: false, wide_rows: 0 };

    fn multiply<const R: usize, const P: usize>(self, tiles: &Tiles<'_>) {
        const { assert!(F::PER_LINE * BITS as usize == 32) };
        let Self(s, format) = self;
        s.enter(
            #[inline(always)]
            || {
                let Strip { x, weights, depth, resume, .. } = *tiles.strip;
                assert!(
                    depth > 0
                        && depth.is_multiple_of(STEP)
                        && self.block() == format.block()
                        && !resume
                );
                tiles.check::<R, P>(XBlock::row_words(depth, self.block()), format.lines(depth));
                let (first_x, first_w) = (x.data.as_ptr(), weights.data.as_ptr());
                tiles.for_each::<S, R, P>(
                    #[inline(always)]
                    |place, prefetch| {
                        let x = (first_x.wrapping_add(place.row * x.stride), x.stride);
                        let w = (
                            first_w.wrapping_add(place.panel * weights.stride),
                            place.spacing * weights.stride,
                        );
                        // SAFETY: each row has its blocks and each panel its lines, as checked.
                        let totals = unsafe { self.sum::<R, P>(x, w, depth, prefetch) };
                        tiles.strip.targets.last.store(s, place, totals);
                    },
                );
            },
        );
    }
}

impl<S: Simd, F: Coded, const BITS: u32, const STEP: usize> IntegerKernel<S, F, BITS, STEP> {
    /// The format's block, as a constant.
    #[inline(always)]
    fn block(self) -> usize {
        if F::ROW_SCALE { self.1.block() } else { STEP }
    }

    /// # Safety
    /// `R` rows and `P` panels, each given as a start and a stride, have `depth` values of k: a
    /// whole number of steps.
    #[inline(always)]
    unsafe fn sum<const R: usize, const P: usize>(
        self,
        (first_x, x_stride): (*const u32, usize),
        (mut w, w_stride): (*const Line, usize),
        depth: usize,
        mut prefetch: Prefetch,
    ) -> [[S::F32; P]; R] {
        let (Self(s, format), block, mut x) = (self, self.block(), first_x);
        let plane_mask = s.splat_word(0x0101_0101 * ((1 << BITS) - 1));
        let mut totals = as_floats(s, zeros::<S, R, P>(s));
        let in_halves = const { F::ROW_SCALE && R * P < S::MIN_DOT_SUMS };
        let mut header = w;
        // SAFETY: the loops walk no further than `depth`. Any three words are a valid `XBlock`.
        unsafe {
            for k in (0..depth).step_by(block) {
                if format.header_lines() > 0 && k & (format.group() - 1) == 0 {
                    (header, w) = (w, w.add(format.header_lines()));
                    prefetch.step(s, P, format.header_lines());
                }
                let x_block = x;
                let (mut dots, mut odd_dots) = (zeros::<S, R, P>(s), zeros::<S, R, P>(s));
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
                            if in_halves && word % 2 == 1 { &mut odd_dots } else { &mut dots },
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
                        let mut dot = s.to_float(s.dot_total::<BITS>(dots[r][p]));
                        if in_halves {
                            // Exact: both are small whole numbers.
                            dot = s.add(dot, s.to_float(s.dot_total::<BITS>(odd_dots[r][p])));
                        }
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
        totals
    }
}
