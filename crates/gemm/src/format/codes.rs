//! How codes of 2, 4 or 8 bits lie in a column's word.
//!
//! Four consecutive k make a *plane*, one in each byte, and the planes are stacked from the low
//! bits up. A shift and a mask then give the four bytes that a dot-product instruction takes.

use crate::isa::Simd;
use crate::lines::Line;

/// The line's words, shifted so that the `index`-th k is in the lowest bits.
#[inline(always)]
pub(super) fn shifted_to<S: Simd, const BITS: u32>(s: S, line: &Line, index: usize) -> S::I32 {
    s.shift_right(s.words(line), index as u32 % 4 * 8 + index as u32 / 4 * BITS)
}

/// Writes one column of `lines`. `eight_codes(i)` gives codes `8i..8i + 8`, one in each byte.
#[inline(always)]
pub(crate) fn pack_column<const BITS: u32>(
    lines: &mut [Line],
    column: usize,
    eight_codes: impl Fn(usize) -> u64,
) {
    let two_planes = |i: usize| {
        let codes = eight_codes(i);
        codes as u32 | ((codes >> 32) as u32) << BITS
    };
    match BITS {
        2 => lines.iter_mut().enumerate().for_each(|(i, line)| {
            line.0[column] = two_planes(2 * i) | two_planes(2 * i + 1) << 4;
        }),
        4 => lines.iter_mut().enumerate().for_each(|(i, line)| line.0[column] = two_planes(i)),
        _ => lines.as_chunks_mut().0.iter_mut().enumerate().for_each(|(i, [first, second])| {
            let codes = eight_codes(i);
            (first.0[column], second.0[column]) = (codes as u32, (codes >> 32) as u32);
        }),
    }
}
