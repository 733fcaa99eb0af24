//! The integer micro-kernel: exact dot products of codes and 8-bit activations, a block at a time.

use std::slice;

use super::{Kernel, Tile, Tiling, unroll};
use crate::format::{CODE_STEP, Coded, XBlock};
use crate::isa::Simd;

/// `BITS` is the width of `F`'s codes.
#[derive(Clone, Copy)]
pub(crate) struct IntegerKernel<S, F, const BITS: u32>(pub(crate) S, pub(crate) F);

impl<S: Simd, F: Coded, const BITS: u32> Kernel for IntegerKernel<S, F, BITS> {
    const TILING: Tiling = Tiling { panels_by_rows: S::INTEGER_TILES, narrow: false };

    fn multiply<const R: usize, const P: usize>(self, tile: Tile<'_>) {
        const { assert!(F::PER_LINE * BITS as usize == 32) };
        let Self(s, format) = self;
        s.enter(
            #[inline(always)]
            || multiply::<S, F, BITS, R, P>(s, format, tile),
        );
    }
}

/// Takes all of k in one call.
#[inline(always)]
fn multiply<S: Simd, F: Coded, const BITS: u32, const R: usize, const P: usize>(
    s: S,
    format: F,
    tile: Tile<'_>,
) {
    let Tile { depth, mut prefetch, .. } = tile;
    assert!(depth > 0 && depth.is_multiple_of(CODE_STEP) && !tile.resume);
    let first_x = tile.x.start(R, XBlock::row_words(depth, format.block()));
    let (mut x, x_stride) = (first_x, tile.x.stride);
    let (mut w, w_stride) = (tile.weights.start(P, format.lines(depth)), tile.weights.stride);
    let plane_mask = s.splat_word(0x0101_0101 * ((1 << BITS) - 1));
    let mut totals = [[s.splat(0.0); P]; R];
    let mut header = w;
    let mut k = 0;
    // SAFETY: `start` has checked each row's blocks and each panel's lines, and the loops walk no
    // further. Any three words are a valid `XBlock`.
    unsafe {
        while k < depth {
            if k & (format.group() - 1) == 0 {
                (header, w) = (w, w.add(format.header_lines()));
                for _ in 0..format.header_lines() {
                    prefetch.step(s, P);
                }
            }
            let block = x;
            let mut dots = [[s.splat_word(0); P]; R];
            for r in 0..R {
                dots[r] = [s.splat_word((*block.add(r * x_stride).cast::<XBlock>()).seed); P];
            }
            x = x.add(XBlock::WORDS);
            let end = depth.min(k + format.block());
            while k < end {
                unroll!(word in CODE_STEP / 4 => {
                    let (line, plane) = (word * 4 / F::PER_LINE, word % (F::PER_LINE / 4));
                    if plane == 0 {
                        prefetch.step(s, P);
                    }
                    for p in 0..P {
                        let planes = s.words(&*w.add(p * w_stride + line));
                        let codes = s.and(s.shift_right(planes, plane as u32 * BITS), plane_mask);
                        for r in 0..R {
                            let x = *x.add(r * x_stride + word);
                            dots[r][p] = s.dot::<BITS>(dots[r][p], codes, format.zero(), x);
                        }
                    }
                    for dot in dots.as_flattened_mut() {
                        *dot = s.pin(*dot);
                    }
                });
                (x, w, k) = (x.add(CODE_STEP / 4), w.add(CODE_STEP / F::PER_LINE), k + CODE_STEP);
            }
            unroll!(p in P => {
                let lines = slice::from_raw_parts(header.add(p * w_stride), format.header_lines());
                let header = format.header(s, lines);
                for r in 0..R {
                    let dot = s.to_float(s.dot_total::<BITS>(dots[r][p]));
                    let x = *block.add(r * x_stride).cast();
                    totals[r][p] = F::fold(s, header, totals[r][p], dot, x);
                }
            });
        }
        for p in 0..P {
            let out = &mut tile.sums[p * tile.sums_stride..][..R];
            for r in 0..R {
                let x = *first_x.add(r * x_stride).cast();
                out[r] = s.to_line(format.finish(s, totals[r][p], x));
            }
        }
    }
}
