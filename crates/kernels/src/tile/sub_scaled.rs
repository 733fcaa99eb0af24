//! The integer kernel for weights with [`SubScales`](crate::layout::SubScales). It multiplies each
//! sub-block's dot product by its scale in integers, and turns to floats once in a super-block.

use std::hint::black_box;
use std::marker::PhantomData;

use super::dots::{Dots, HALF, XCursor, is_crowded};
use super::rectangle::{Pass, Rectangle};
use super::step::{Runs, accumulate, as_floats, zeros};
use super::{Kernel, Operands, Reads};
use crate::isa::Simd;
use crate::layout::{CODE_RUN, CodeLayout, Codes, SUPER_BLOCK, SubScales};
use crate::line::{LINE_BYTES, Line};
use crate::unroll::{always_inline, each, opaque, reused, unroll};

/// For codes in the layout `C`, in sub-blocks of `LEN`: 16 or 32.
pub struct SubScaledKernel<C, const LEN: usize>(PhantomData<C>);

impl<S: Simd, C: CodeLayout, const LEN: usize> Kernel<S> for SubScaledKernel<C, LEN> {
    const READS: Reads = Reads::new(C::BITS, CODE_RUN, Operands::SubScaled);

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        let (Some(coded), Some(quantizing)) = (tiles.coded, tiles.quantizing) else { return };
        let Some(sub_blocks) = &quantizing.sub_blocks else { return };
        assert!(quantizing.widened == (S::WIDENS_BYTES && C::WIDE) && sub_blocks.len == LEN);
        // SAFETY: the strip holds each tile, and its `x` is in the form that `S` takes.
        unsafe {
            tiles.for_each::<S, true, R, P>(
                s,
                always_inline!(|pass| Self::sum::<S, R, P>(
                    s,
                    coded.codes,
                    sub_blocks.scales,
                    pass
                )),
            )
        }
    }
}

impl<C: CodeLayout, const LEN: usize> SubScaledKernel<C, LEN> {
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(
        s: S,
        codes: Codes,
        scales: SubScales,
        pass: Pass,
    ) -> [[S::F32; P]; R] {
        let Pass { depth, x, mut panels, scales: mut lines, mut prefetch } = pass;
        let (table, pairs) = (C::table(s, codes), scales.pairs());
        // The second half of a turn has its own scale only if groups are 16 long.
        let half_step = if scales.group == HALF { LINE_BYTES } else { 0 };
        let mut totals = &mut as_floats(s, zeros::<S, R, P>(s));
        if const { is_crowded::<S>(2 * R, P) } {
            totals = black_box(totals);
        }
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            let mut rows = XCursor::new(x);
            for _ in 0..opaque(depth / SUPER_BLOCK) {
                let (header, factors) = (rows.word, lines);
                let mut sums = &mut zeros::<S, R, P>(s);
                if const { is_crowded::<S>(R, P) } {
                    sums = black_box(sums);
                }
                rows.word += 1 + pairs;
                lines.advance(2 * LINE_BYTES);
                for _ in 0..opaque(SUPER_BLOCK / CODE_RUN) {
                    let mut dots = rows.seeds(s, 1);
                    Dots::<C>::add_half(
                        s,
                        &mut dots,
                        &mut rows,
                        &panels.all(),
                        0,
                        &table,
                        &mut prefetch,
                    );
                    if const { LEN == HALF } {
                        Self::add_scaled(s, sums, &dots, &lines);
                        lines.advance(half_step);
                        dots = rows.seeds(s, 1);
                    }
                    Dots::<C>::add_half(
                        s,
                        &mut dots,
                        &mut rows,
                        &panels.all(),
                        1,
                        &table,
                        &mut prefetch,
                    );
                    Self::add_scaled(s, sums, &dots, &lines);
                    lines.advance(LINE_BYTES);
                    panels.advance(C::BITS);
                }
                fold(s, totals, sums, (&rows, header), (&factors, &mut lines, pairs));
            }
        }
        *totals
    }

    /// # Safety
    /// Each panel has a line at `scales`.
    #[inline(always)]
    unsafe fn add_scaled<S: Simd, const R: usize, const P: usize>(
        s: S,
        sums: &mut [[S::I32; P]; R],
        dots: &[[S::I32; P]; R],
        scales: &Runs<u8>,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            if const { C::WIDE } {
                add_scaled::<S, true, R, P>(s, sums, dots, scales)
            } else {
                add_scaled::<S, false, R, P>(s, sums, dots, scales)
            }
        }
    }
}

/// # Safety
/// Each panel has a line at `scales`.
#[inline(always)]
unsafe fn add_scaled<S: Simd, const WIDE: bool, const R: usize, const P: usize>(
    s: S,
    sums: &mut [[S::I32; P]; R],
    dots: &[[S::I32; P]; R],
    scales: &Runs<u8>,
) {
    reused!(s => unroll!(p in 4 below P => {
        // SAFETY: as the caller promises.
        let scale = s.words(unsafe { &*scales.all()[p].cast() });
        each!(r in R => { sums[r][p] = s.add_scaled::<WIDE>(sums[r][p], dots[r][p], scale); });
    }))
}

/// Adds a super-block's `sums` to the totals, and then its biases. `lines` starts at the first of
/// the `pairs` lines of biases, and is left at the next super-block.
///
/// # Safety
/// The rows have the super-block at the word `header`, and each panel has such lines.
#[inline(always)]
pub(super) unsafe fn fold<S: Simd, const R: usize, const P: usize>(
    s: S,
    totals: &mut [[S::F32; P]; R],
    sums: &[[S::I32; P]; R],
    (rows, header): (&XCursor<R>, usize),
    (factors, lines, pairs): (&Runs<u8>, &mut Runs<u8>, usize),
) {
    // SAFETY: as the caller promises.
    unsafe {
        add_times_factor(s, totals, sums, (rows, header), (factors, 0));
        if pairs > 0 {
            let biases = &mut zeros::<S, R, P>(s);
            for pair in 0..opaque(pairs) {
                let at = lines.all();
                accumulate::<S, false, R, P>(
                    s,
                    biases,
                    always_inline!(|p| s.words(&*at[p].cast())),
                    always_inline!(|sum, pairs, r| s.add_pairs(
                        sum,
                        pairs,
                        *rows.starts[r].add(header + 1 + pair)
                    )),
                );
                lines.advance(LINE_BYTES);
            }
            add_times_factor(s, totals, biases, (rows, header), (factors, 1));
        }
    }
}

/// # Safety
/// As for [`fold`].
#[inline(always)]
unsafe fn add_times_factor<S: Simd, const R: usize, const P: usize>(
    s: S,
    totals: &mut [[S::F32; P]; R],
    sums: &[[S::I32; P]; R],
    (rows, header): (&XCursor<R>, usize),
    (factors, which): (&Runs<u8>, usize),
) {
    let factors = &factors.all();
    unroll!(p in 4 below P => {
        let factor = factors[p].cast::<Line>().wrapping_add(which);
        // SAFETY: as the caller promises.
        unsafe { add_panel_times_factor(s, totals, sums, (rows, header), (factor, p)) };
    });
}

/// # Safety
/// The rows have a step at the word `header`, and `factor` can be read.
#[inline(always)]
unsafe fn add_panel_times_factor<S: Simd, const R: usize, const P: usize>(
    s: S,
    totals: &mut [[S::F32; P]; R],
    sums: &[[S::I32; P]; R],
    (rows, header): (&XCursor<R>, usize),
    (factor, p): (*const Line, usize),
) {
    // SAFETY: as the caller promises.
    reused!(s => unsafe {
        let factor = s.as_float(s.words(&*factor));
        each!(r in R => {
            let step = s.splat(*rows.starts[r].add(header).cast());
            totals[r][p] = s.mul_add(s.mul(factor, step), s.to_float(sums[r][p]), totals[r][p]);
        });
    })
}
