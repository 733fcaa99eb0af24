//! The integer kernel: exact dot products of codes and 8-bit activations, a block at a time.

use std::marker::PhantomData;

use super::step::{Prefetch, Runs, accumulate, as_floats, opaque, zeros};
use super::strip::{IntegerOperands, Strip, Tiles};
use super::sums::Place;
use super::{Kernel, Reads};
use crate::isa::Simd;
use crate::layout::{CodeLayout, Coded, XHeader};
use crate::line::Line;
use crate::unroll::unroll;

/// The quads in one turn of the inner loop: the shortest block.
const TURN_QUADS: usize = 4;
const TURN: usize = 4 * TURN_QUADS;

/// For codes in the layout `C`.
pub(crate) struct IntegerKernel<C>(PhantomData<C>);

impl<C: CodeLayout> Kernel for IntegerKernel<C> {
    const READS: Reads = Reads { bits: C::BITS, turn: TURN, quantized_x: true };

    #[inline(always)]
    unsafe fn multiply<S: Simd, const R: usize, const P: usize>(s: S, tiles: &Tiles<'_>) {
        let strip = tiles.strip;
        let Some(integer) = strip.integer else { return };
        assert!(integer.x.widened == (S::WIDENS_BYTES && C::WIDE) && integer.x.block >= TURN);
        tiles.for_each::<R, P>(
            #[inline(always)]
            |place, prefetch| {
                // SAFETY: the strip holds the tile, and its `x` is in the form that `S` takes.
                unsafe {
                    strip.finish(s, place, Self::sum::<S, R, P>(s, strip, integer, place, prefetch))
                };
            },
        );
    }
}

impl<C: CodeLayout> IntegerKernel<C> {
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(
        s: S,
        &Strip { x, weights, depth, .. }: &Strip<'_>,
        &IntegerOperands { weights: coded, x: quantizing }: &IntegerOperands<'_>,
        place: Place,
        mut prefetch: Prefetch,
    ) -> [[S::F32; P]; R] {
        let (table, turn_words) =
            (*coded.codes.table(), TURN_QUADS << usize::from(S::WIDENS_BYTES && C::WIDE));
        let mut panels = Runs::new(
            weights.data.as_ptr().wrapping_add(place.panel * weights.stride),
            weights.stride,
        );
        let mut totals = as_floats(s, zeros::<S, R, P>(s));
        let (mut rows, mut word, mut k) = ([x.words.data.as_ptr(); R], 0, 0);
        // SAFETY: the loops walk no further than `depth`. Any three words are a valid `XHeader`.
        unsafe {
            for r in 0..R {
                let run = x.runs.map_or(place.row + r, |runs| *runs.get_unchecked(place.row + r));
                rows[r] = rows[r].add(run * x.words.stride).map_addr(opaque);
            }
            while k < depth {
                let (header, first_k, end) = (word, k, depth.min(k + quantizing.block));
                let mut dots = zeros::<S, R, P>(s);
                for r in 0..R {
                    dots[r] = [s.splat_word(*rows[r].add(header)); P];
                }
                word += XHeader::WORDS;
                loop {
                    // One more line, for the scales.
                    prefetch.turn(s, P, (C::BITS + 2) / 2);
                    if const { C::QUADS > TURN_QUADS } && k % (2 * TURN) == 0 {
                        Self::turn(s, &mut dots, (&rows, word), &panels.all(), 0, &table);
                    } else {
                        Self::turn(
                            s,
                            &mut dots,
                            (&rows, word),
                            &panels.all(),
                            C::QUADS - TURN_QUADS,
                            &table,
                        );
                        panels.advance(C::LINES);
                    }
                    (word, k) = (opaque(word + turn_words), k + TURN);
                    if k >= end {
                        break;
                    }
                }
                Self::fold(s, &mut totals, dots, (&rows, header), &coded, (place.panel, first_k));
            }
        }
        totals
    }

    /// Adds the products of `TURN_QUADS` quads, from the panels' `first_quad` on.
    ///
    /// # Safety
    /// The rows have a turn's words from `word` on, and the panels `C::LINES`.
    #[inline(always)]
    unsafe fn turn<S: Simd, const R: usize, const P: usize>(
        s: S,
        dots: &mut [[S::I32; P]; R],
        (rows, word): (&[*const u32; R], usize),
        panels: &[*const Line],
        first_quad: usize,
        table: &[u8; 16],
    ) {
        let odd = if S::WIDENS_BYTES && C::WIDE { TURN_QUADS } else { 0 };
        // SAFETY: as the caller promises.
        unsafe {
            unroll!(quad in 4 below TURN_QUADS => {
                accumulate(
                    s, false, dots,
                    #[inline(always)] |p| C::read(s, panels[p], first_quad + quad, table),
                    #[inline(always)] |dot, bytes, r| {
                        let x = rows[r].add(word + quad);
                        if const { C::WIDE } { s.dot::<true>(dot, bytes, [*x, *x.add(odd)]) } else { s.dot::<false>(dot, bytes, [*x; 2]) }
                    },
                );
            });
        }
    }

    /// Adds a block's dot products to the totals, with their scales.
    ///
    /// # Safety
    /// The rows have a header at `header`, and the panels from `panel` on have scales for `k`.
    #[inline(always)]
    unsafe fn fold<S: Simd, const R: usize, const P: usize>(
        s: S,
        totals: &mut [[S::F32; P]; R],
        dots: [[S::I32; P]; R],
        (rows, header): (&[*const u32; R], usize),
        &Coded { scales, zero, .. }: &Coded<'_>,
        (panel, k): (usize, usize),
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            let x = |r: usize| *rows[r].add(header).cast::<XHeader>();
            unroll!(p in 4 below P => {
                let (scale, bias) = scales.layout.read(s, scales.at(panel + p, k));
                for r in 0..R {
                    let dot = if const { C::WIDE } { s.dot_total::<true>(dots[r][p]) } else { s.dot_total::<false>(dots[r][p]) };
                    // In this order a block of zeros, whose step is tiny, makes no subnormal.
                    totals[r][p] = s.mul_add(s.mul(scale, s.to_float(dot)), s.splat(x(r).step), totals[r][p]);
                }
                if scales.layout.biased {
                    let centre = s.mul_add(scale, s.splat(zero.into()), bias);
                    for r in 0..R {
                        totals[r][p] = s.mul_add(centre, s.splat(x(r).sum), totals[r][p]);
                    }
                }
            });
        }
    }
}
