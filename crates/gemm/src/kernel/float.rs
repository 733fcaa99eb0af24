//! The float micro-kernel: weights decoded to f32, one fused multiply-add for each, in order of k.

use std::slice;

use super::step::{accumulate, unroll};
use super::{Kernel, Tile, Tiling};
use crate::format::Format;
use crate::isa::Simd;
use crate::lines::Line;

#[derive(Clone, Copy)]
pub(crate) struct FloatKernel<S, F>(pub(crate) S, pub(crate) F);

/// How many k one turn of the inner loop takes: whole lines, and enough to pay for the turn.
const fn step<F: Format>() -> usize {
    if F::PER_LINE < 8 { 8 } else { F::PER_LINE }
}

impl<S: Simd, F: Format> Kernel for FloatKernel<S, F> {
    const TILING: Tiling = Tiling {
        panels_by_rows: S::FLOAT_TILES,
        narrow: size_of::<F::Header<S>>() >= size_of::<S::F32>(),
    };

    fn multiply<const R: usize, const P: usize>(self, tile: Tile<'_>) {
        let Self(s, format) = self;
        s.enter(
            #[inline(always)]
            || multiply::<S, F, R, P>(s, format, tile),
        );
    }
}

#[inline(always)]
fn multiply<S: Simd, F: Format, const R: usize, const P: usize>(s: S, format: F, tile: Tile<'_>) {
    let Tile { depth, mut prefetch, .. } = tile;
    let (mut x, x_stride) = (tile.x.start(R, depth), tile.x.stride);
    let (mut w, w_stride) = (tile.weights.start(P, format.lines(depth)), tile.weights.stride);
    let mut sums = [[s.splat_word(0); P]; R];
    let mut left = depth;
    // SAFETY: `start` has checked `depth` words of each row and their lines in each panel, and
    // the loops walk no further.
    unsafe {
        while left > 0 {
            let header_lines = format.header_lines();
            let mut headers = [format.header(s, slice::from_raw_parts(w, header_lines)); P];
            for p in 1..P {
                let lines = slice::from_raw_parts(w.add(p * w_stride), header_lines);
                headers[p] = format.header(s, lines);
            }
            if header_lines > 0 {
                w = w.add(header_lines);
                prefetch.step(s, P, header_lines);
            }
            let group = left.min(format.group());
            for _ in 0..group / step::<F>() {
                unroll!(k in step::<F>() => {
                    if k.is_multiple_of(F::PER_LINE) {
                        prefetch.step(s, P, 1);
                    }
                    accumulate(
                        s,
                        &mut sums,
                        #[inline(always)]
                        |p| {
                            let line = &*w.add(p * w_stride + k / F::PER_LINE);
                            F::decode(s, headers[p], line, k % F::PER_LINE)
                        },
                        #[inline(always)]
                        |sum, weights, r| {
                            let x = s.splat(*x.add(r * x_stride + k).cast());
                            s.as_words(s.mul_add(x, weights, s.as_float(sum)))
                        },
                    );
                });
                (x, w) = (x.add(step::<F>()), w.add(step::<F>() / F::PER_LINE));
            }
            left -= group;
        }
    }
    for p in 0..P {
        let out = &mut tile.sums[p * tile.sums_stride..][..R];
        for r in 0..R {
            let earlier = if tile.resume { s.as_float(s.words(&out[r])) } else { s.splat(0.0) };
            out[r] = s.to_line(s.add(earlier, s.as_float(sums[r][p])));
        }
    }
}

/// Decodes the start of `packed` into one f32 line for each k of `decoded`.
pub(crate) fn decode_block<S: Simd, F: Format>(
    s: S,
    format: F,
    packed: &[Line],
    decoded: &mut [Line],
) {
    s.enter(
        #[inline(always)]
        move || {
            let mut packed = packed;
            for group in decoded.chunks_mut(format.group()) {
                let header = format.header(s, packed);
                let lines = &packed[format.header_lines()..];
                packed = &lines[group.len() / F::PER_LINE..];
                for (out, line) in group.chunks_exact_mut(F::PER_LINE).zip(lines) {
                    unroll!(k in F::PER_LINE => {
                        out[k] = s.to_line(F::decode(s, header, line, k));
                    });
                }
            }
        },
    );
}
