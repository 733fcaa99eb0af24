//! The float kernel for few rows against codes. It converts them to f32 weights in registers.

use std::marker::PhantomData;

use super::rectangle::{Pass, Rectangle};
use super::step::{MAX_RUNS, as_floats, zeros};
use super::{Kernel, Operands, Reads};
use crate::isa::Simd;
use crate::layout::{CodeLayout, Coded};
use crate::line::Line;
use crate::unroll::{always_inline, each, reused, unroll};

/// The k in one turn of the inner loop: the shortest group.
const TURN: usize = 16;

/// For codes in the layout `C`, which has no table.
pub struct DecodingKernel<C>(PhantomData<C>);

impl<S: Simd, C: CodeLayout> Kernel<S> for DecodingKernel<C> {
    const READS: Reads = Reads::new(C::BITS, TURN, Operands::Codes);

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        let Some(&coded) = tiles.coded else { return };
        // SAFETY: the strip holds each tile.
        unsafe {
            tiles.for_each::<S, false, R, P>(
                s,
                always_inline!(|pass| Self::sum::<S, R, P>(s, &coded, pass)),
            )
        }
    }
}

/// Where a tile is in each row and each panel, and each panel's current scale and bias.
type Position<'a, F, const P: usize> =
    (&'a [*const u32; MAX_RUNS], &'a [*const Line; MAX_RUNS], &'a [[F; 2]; P]);

impl<C: CodeLayout> DecodingKernel<C> {
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(
        s: S,
        coded: &Coded<'_>,
        pass: Pass,
    ) -> [[S::F32; P]; R] {
        let Pass { depth, mut panels, scales: mut groups, mut prefetch, .. } = pass;
        let mut rows = pass.float_rows(0);
        let (mut sums, mut factors, mut k) = (zeros::<S, R, P>(s), [[s.splat(0.0); 2]; P], 0);
        // SAFETY: the loop walks no further than `depth`.
        unsafe {
            while k < depth {
                if k & (coded.scales.layout.group - 1) == 0 {
                    unroll!(p in 4 below P => {
                        factors[p] = coded.factors::<S, C>(s, groups.all()[p]);
                    });
                    groups.advance(coded.scales.layout.group_bytes());
                }
                prefetch.turn::<S, P>(s, (C::BITS + 2) / 2);
                let position = (&rows.all(), &panels.all(), &factors);
                if const { 4 * C::QUADS > TURN } && k % (2 * TURN) == 0 {
                    Self::turn(s, &mut sums, position, 0);
                } else {
                    Self::turn(s, &mut sums, position, C::QUADS - TURN / 4);
                    panels.advance(C::LINES);
                }
                rows.advance(TURN);
                k += TURN;
            }
        }
        as_floats(s, sums)
    }

    /// Adds the products of a turn's k, from the panels' `first_quad` on.
    ///
    /// # Safety
    /// The rows have a turn's floats, and the panels `C::LINES`.
    #[inline(always)]
    unsafe fn turn<S: Simd, const R: usize, const P: usize>(
        s: S,
        sums: &mut [[S::I32; P]; R],
        (rows, panels, factors): Position<'_, S::F32, P>,
        first_quad: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            unroll!(quad in 4 => {
                unroll!(p in 4 below P => {
                    let mut codes = C::read(s, panels[p], first_quad + quad, &[0; 16]);
                    // Pinning masks the quad once. Otherwise the compiler masks each of its four
                    // bytes on its own.
                    if const { C::NEEDS_MASK } {
                        codes = s.pin(codes);
                    }
                    unroll!(byte in 4 => {
                        let weights = C::weights(s, codes, byte, factors[p]);
                        add_weights(s, sums, (rows, 4 * quad + byte), (weights, p));
                    });
                });
            });
        }
    }
}

/// Adds the products of one panel's weights and each row's `k`-th float.
///
/// # Safety
/// The rows have that float.
#[inline(always)]
unsafe fn add_weights<S: Simd, const R: usize, const P: usize>(
    s: S,
    sums: &mut [[S::I32; P]; R],
    (rows, k): (&[*const u32; MAX_RUNS], usize),
    (weights, p): (S::F32, usize),
) {
    reused!(s => each!(r in R => {
        // SAFETY: as the caller promises.
        let x = s.splat(unsafe { *rows[r].add(k).cast() });
        sums[r][p] = s.pin(s.as_words(s.mul_add(x, weights, s.as_float(sums[r][p]))));
    }))
}
