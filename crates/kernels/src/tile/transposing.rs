//! The float kernel for a few rows against row-major weights, which it transposes as it goes. Its
//! sums are the float tiles', bit for bit.

use std::mem::MaybeUninit;

use super::dots::has_many_registers;
use super::sums::Sums;
use crate::ahead::{Ahead, FetchLines, NextPanel};
use crate::isa::{Cpu, Simd, vectorised};
use crate::layout::{DenseLayout, Skewed, TRANSPOSED_BYTES, Unpacked};
use crate::line::{LANES, Line, SPAN, Strided};
use crate::unroll::{each, unroll};

/// One row waits for the latency of its chain of multiply-adds, so this many take about as long.
pub const MAX_TRANSPOSING_ROWS: usize = 4;

/// The products of `R` rows with 16 rows of weights, which start `stride` bytes apart. It
/// prefetches as many bytes from `ahead` as it reads.
///
/// # Safety
/// All rows have `depth` elements, which is a multiple of 16.
#[inline(always)]
pub unsafe fn sum_unpacked<S: Simd, T: DenseLayout, const R: usize>(
    s: S,
    x: [*const u32; R],
    (weights, stride): (*const u8, usize),
    depth: usize,
    ahead: &mut impl FetchLines,
) -> [S::F32; R] {
    let (mut sums, steps) = ([s.splat(0.0); R], depth / (8 * T::PER_LINE));
    if const { !has_many_registers::<S>() } {
        // SAFETY: as the caller promises.
        return unsafe { sum_through_ring::<S, T, R>(s, x, (weights, stride), steps, ahead) };
    }
    for step in 0..steps {
        // SAFETY: as the caller promises.
        unsafe { add_step::<S, T, R>(s, &mut sums, x, (weights, stride), step, ahead) };
    }
    sums
}

/// Adds the products of one `step` of [`TRANSPOSED_BYTES`] in each row of weights.
///
/// # Safety
/// All rows have that step.
#[inline(always)]
unsafe fn add_step<S: Simd, T: DenseLayout, const R: usize>(
    s: S,
    sums: &mut [S::F32; R],
    x: [*const u32; R],
    (weights, stride): (*const u8, usize),
    step: usize,
    ahead: &mut impl FetchLines,
) {
    // SAFETY: as the caller promises.
    unsafe {
        let words = s.transpose(weights.add(step * TRANSPOSED_BYTES), stride);
        unroll!(word in 8 => {
            if word.is_multiple_of(2) {
                ahead.two_lines(s);
            }
            unroll!(half in 2 below T::PER_LINE => {
                let (k, weights) = ((8 * step + word) * T::PER_LINE + half, T::read_words(s, words[word], half));
                each!(r in R => { sums[r] = s.mul_add(s.splat(*x[r].add(k).cast()), weights, sums[r]); });
            });
        });
    }
    ahead.scout(s);
}

/// As [`sum_unpacked`] for so many `steps`, where their lines would not fit in registers. Packing
/// runs a few steps ahead of the multiply-adds, and fills the time in which those wait for one
/// another.
///
/// # Safety
/// As for [`sum_unpacked`].
#[inline(always)]
unsafe fn sum_through_ring<S: Simd, T: DenseLayout, const R: usize>(
    s: S,
    x: [*const u32; R],
    (rows, stride): (*const u8, usize),
    steps: usize,
    ahead: &mut impl FetchLines,
) -> [S::F32; R] {
    const RING: usize = 2 * Skewed::LAG;
    let (mut sums, mut ring) = ([s.splat(0.0); R], MaybeUninit::<[[Line; 8]; RING]>::uninit());
    let skewed = Skewed { rows, stride, steps, out: ring.as_mut_ptr().cast(), mask: RING - 1 };
    for turn in 0..steps + Skewed::LAG + 1 {
        // SAFETY: as the caller promises. A step is read in the turn after it has become whole.
        unroll!(part in 2 => { unsafe {
            skewed.pack::<S, T>(s, turn, part, ahead);
            if let Some(step) = turn.checked_sub(Skewed::LAG + 1) {
                let lines = skewed.out.add(step % RING).cast::<Line>().add(4 * part);
                unroll!(k in 8 below 4 * T::PER_LINE => {
                    let (weights, k) = (T::read(s, lines, k), (8 * step + 4 * part) * T::PER_LINE + k);
                    each!(r in R => { sums[r] = s.mul_add(s.splat(*x[r].add(k).cast()), weights, sums[r]); });
                    sums[0] = s.as_float(s.pin(s.as_words(sums[0])));
                });
            }
        } });
    }
    sums
}

/// Fills `out`, which is one whole panel, with the products of a few `rows` of `x` and the first 16
/// rows of `weights`.
pub fn multiply_unpacked(
    cpu: Cpu,
    (x, rows): (Strided<'_, u32>, usize),
    (weights, depth): (Unpacked<'_>, usize),
    ahead: Ahead,
    out: &Sums<'_>,
) {
    assert!(
        rows <= MAX_TRANSPOSING_ROWS
            && x.holds(rows, depth)
            && out.hold(rows, 1)
            && out.are_whole()
    );
    assert!(depth.is_multiple_of(LANES) && weights.holds(LANES, depth));
    macro_rules! multiply {
        ($rows:expr) => {
            // SAFETY: as checked.
            crate::with_dtype!(T = weights.dtype => vectorised!(s = cpu => unsafe {
                multiply_panel::<_, T, $rows>(s, (x, rows), (weights, depth), ahead, out)
            }))
        };
    }
    if rows == 1 { multiply!(1) } else { multiply!(MAX_TRANSPOSING_ROWS) }
}

/// # Safety
/// The operands are what [`multiply_unpacked`] checks them to be, and `rows` is at most `R`.
#[inline(always)]
unsafe fn multiply_panel<S: Simd, T: DenseLayout, const R: usize>(
    s: S,
    (x, rows): (Strided<'_, u32>, usize),
    (weights, depth): (Unpacked<'_>, usize),
    ahead: Ahead,
    out: &Sums<'_>,
) {
    // Adding to −0 changes nothing, not even a zero's sign.
    let (mut totals, mut ahead, mut k) = ([s.splat(-0.0); R], NextPanel::new(ahead), 0);
    while k < depth {
        // The last row stands in for any that are missing.
        let x = std::array::from_fn(|r| x.skip(r.min(rows - 1), k).data.as_ptr());
        let weights = (weights.skip(0, k).bytes.as_ptr(), weights.stride);
        // One row's chain of multiply-adds takes f16 no faster than memory gives it, so two spans go
        // side by side. Bf16, which is cheaper to widen, reads memory faster without that.
        if const { R == 1 && T::PER_LINE == 2 && !T::SHARES_WORDS && has_many_registers::<S>() }
            && depth - k >= 2 * SPAN
        {
            let (mut sums, steps) = ([[s.splat(0.0); R]; 2], SPAN / (8 * T::PER_LINE));
            for step in 0..steps {
                // SAFETY: as the caller promises.
                unroll!(span in 2 => { unsafe { add_step::<S, T, R>(s, &mut sums[span], x, weights, span * steps + step, &mut ahead) }; });
            }
            (totals[0], k) = (s.add(s.add(totals[0], sums[0][0]), sums[1][0]), k + 2 * SPAN);
        } else {
            // SAFETY: as the caller promises.
            let sums: [_; R] =
                unsafe { sum_unpacked::<S, T, R>(s, x, weights, SPAN.min(depth - k), &mut ahead) };
            each!(r in R => { totals[r] = s.add(totals[r], sums[r]); });
            k += SPAN;
        }
    }
    for r in 0..rows.min(R) {
        // SAFETY: as the caller promises.
        unsafe { *out.start.add(r * out.row_stride).cast() = s.to_array(totals[r]) };
    }
}
