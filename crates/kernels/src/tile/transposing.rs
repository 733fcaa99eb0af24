//! The float kernel for a few rows against row-major weights, which it transposes in registers. Its
//! sums are the float tiles', bit for bit.

use super::sums::Sums;
use crate::ahead::Ahead;
use crate::isa::{Cpu, Simd, vectorised};
use crate::layout::{DenseLayout, TRANSPOSED_BYTES, Unpacked};
use crate::line::{LANES, LINE_BYTES, SPAN, Strided};
use crate::ranges::ranges;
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
    ahead: &mut Ahead,
) -> [S::F32; R] {
    let mut sums = [s.splat(0.0); R];
    for step in 0..depth / (8 * T::PER_LINE) {
        // SAFETY: as the caller promises.
        unsafe {
            let words = s.transpose(weights.add(step * TRANSPOSED_BYTES), stride);
            unroll!(word in 8 => {
                ahead.fetch_part(s, 8 * LINE_BYTES, word);
                unroll!(half in 2 below T::PER_LINE => {
                    let (k, weights) = ((8 * step + word) * T::PER_LINE + half, T::read_words(s, words[word], half));
                    each!(r in R => { sums[r] = s.mul_add(s.splat(*x[r].add(k).cast()), weights, sums[r]); });
                });
            });
        }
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
    mut ahead: Ahead,
    out: &Sums<'_>,
) {
    let mut totals = [s.splat(0.0); R];
    for ks in ranges(0..depth, SPAN) {
        // The last row stands in for any that are missing.
        let x = std::array::from_fn(|r| x.skip(r.min(rows - 1), ks.start).data.as_ptr());
        let weights = (weights.skip(0, ks.start).bytes.as_ptr(), weights.stride);
        // SAFETY: as the caller promises.
        let sums: [_; R] = unsafe { sum_unpacked::<S, T, R>(s, x, weights, ks.len(), &mut ahead) };
        each!(r in R => { totals[r] = if ks.start == 0 { sums[r] } else { s.add(totals[r], sums[r]) }; });
    }
    for r in 0..rows.min(R) {
        // SAFETY: as the caller promises.
        unsafe { *out.start.add(r * out.row_stride).cast() = s.to_array(totals[r]) };
    }
}
