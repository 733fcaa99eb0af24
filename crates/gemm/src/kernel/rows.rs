//! Putting a row of `x` into the form that each kernel reads.

use crate::element::Float;
use crate::format::{Coded, XBlock};
use crate::isa::{LANES, PairSums, Simd};
use crate::lines::Line;

/// Adding this rounds to even, and leaves the whole number in the low bits, in two's complement.
const ROUND: f32 = 12_582_912.0;

const SCALE: usize = std::mem::offset_of!(XBlock, scale) / 4;

/// Writes `x` as f32 to the start of the zeroed `out`.
#[inline(always)]
pub(crate) fn widen_row<S: Simd, T: Float>(s: S, x: &[T], out: &mut [Line]) {
    let (whole, rest) = x.as_chunks();
    for (values, out) in whole.iter().zip(&mut *out) {
        *out = s.to_line(T::load(s, values));
    }
    if !rest.is_empty() {
        out[whole.len()] = s.to_line(T::load_padded(s, rest));
    }
}

/// Writes `x` to the zeroed `out` as blocks, each an [`XBlock`] and then a signed byte for each k.
/// `STEP` is as for the integer kernel.
#[inline(always)]
pub(crate) fn quantize_row<S: Simd, F: Coded, T: Float, const BITS: u32, const STEP: usize>(
    s: S,
    format: F,
    x: &[T],
    out: &mut [u32],
) {
    let block = if F::ROW_SCALE { format.block() } else { STEP };
    let (blocks, block_words) = (x.chunks_exact(block), XBlock::WORDS + block / 4);
    let (out, last_out) = out.split_at_mut(blocks.len() * block_words);
    // Ranges come first, in the scales' places, so that no block waits for its own.
    let row_range = if F::ROW_SCALE { largest_magnitude(s, x) } else { 0 };
    for (x, out) in blocks.clone().zip(out.chunks_exact_mut(block_words)) {
        out[SCALE] = if F::ROW_SCALE { row_range } else { largest_magnitude(s, x) };
    }
    for (x, out) in blocks.clone().zip(out.chunks_exact_mut(block_words)) {
        quantize_block::<S, F, T, BITS>(s, format, x, out);
    }
    if let last @ [_, ..] = blocks.remainder() {
        last_out[SCALE] = if F::ROW_SCALE { row_range } else { largest_magnitude(s, last) };
        quantize_block::<S, F, T, BITS>(s, format, last, last_out);
    }
}

/// `out` has the bits of the range in the place of the scale.
#[inline(always)]
fn quantize_block<S: Simd, F: Coded, T: Float, const BITS: u32>(
    s: S,
    format: F,
    x: &[T],
    out: &mut [u32],
) {
    let (header, codes) = out.split_at_mut(XBlock::WORDS);
    let range = f32::from_bits(header[SCALE].max(F::SMALLEST_RANGE.to_bits()));
    if !range.is_finite() {
        header[SCALE] = f32::NAN.to_bits();
        return;
    }
    let multiplier = s.splat(127.0 / range);
    let (mut sum, mut code_sum) = (s.splat(0.0), s.splat(0.0));
    for (values, codes) in x.chunks(LANES).zip(codes.as_chunks_mut().0) {
        let values = T::load_padded(s, values);
        let rounded = s.add(s.mul(values, multiplier), s.splat(ROUND));
        *codes = s.low_bytes(s.as_words(rounded));
        (sum, code_sum) = (s.add(sum, values), s.add(code_sum, s.sub(rounded, s.splat(ROUND))));
    }
    let (sum, code_sum) = (fold_to_four(s.to_array(sum)), fold_to_four(s.to_array(code_sum)));
    let pairs = PairSums {
        first_two: whole(code_sum[0] + code_sum[1]),
        last_two: whole(code_sum[2] + code_sum[3]),
    };
    header.copy_from_slice(&[
        S::dot_seed::<BITS>(format.zero(), pairs),
        (range / 127.0).to_bits(),
        ((sum[0] + sum[2]) + (sum[1] + sum[3])).to_bits(),
    ]);
}

/// Cheaper than `as`, which has to saturate.
#[inline(always)]
fn whole(value: f32) -> i32 {
    (value + ROUND).to_bits().wrapping_sub(ROUND.to_bits()) as i32
}

/// As a bit pattern, among which a NaN is the largest and so is never lost.
#[inline(always)]
fn largest_magnitude<S: Simd, T: Float>(s: S, x: &[T]) -> u32 {
    let mut largest = s.splat_word(0);
    for values in x.chunks(LANES) {
        largest = s.max_word(largest, s.as_words(s.abs(T::load_padded(s, values))));
    }
    s.largest_lane(largest)
}

#[inline(always)]
fn fold_to_four(lanes: [f32; LANES]) -> [f32; 4] {
    let mut four = [0.0; 4];
    for i in 0..4 {
        four[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    }
    four
}
