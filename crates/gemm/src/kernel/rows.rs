//! Putting a row of `x` into the form that each kernel reads.

use std::mem::offset_of;

use crate::element::Float;
use crate::format::{Coded, XBlock};
use crate::isa::{LANES, PairSums, Simd};
use crate::lines::Line;

/// Adding this rounds to even, and leaves the whole number in the low bits, in two's complement.
const ROUND: f32 = 12_582_912.0;

const SEED: usize = offset_of!(XBlock, seed) / 4;
const SCALE: usize = offset_of!(XBlock, scale) / 4;
const SUM: usize = offset_of!(XBlock, sum) / 4;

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
    // Scales come first, so that no block waits for its own.
    let row_largest = if F::ROW_SCALE { largest_magnitude(s, x) } else { 0 };
    for (x, out) in blocks.clone().zip(out.chunks_exact_mut(block_words)) {
        scale_block::<S, F, T>(s, x, row_largest, out);
    }
    for (x, out) in blocks.clone().zip(out.chunks_exact_mut(block_words)) {
        quantize_block::<S, F, T, BITS>(s, format, x, out);
    }
    if let last @ [_, ..] = blocks.remainder() {
        scale_block::<S, F, T>(s, last, row_largest, last_out);
        quantize_block::<S, F, T, BITS>(s, format, last, last_out);
    }
}

/// Writes the scale, and in the place of the sum what `x` is to be multiplied by. A scale of NaN
/// makes the row NaN, whatever its codes are.
#[inline(always)]
fn scale_block<S: Simd, F: Coded, T: Float>(s: S, x: &[T], row_largest: u32, out: &mut [u32]) {
    let largest = if F::ROW_SCALE { row_largest } else { largest_magnitude(s, x) };
    let range = f32::from_bits(largest.max(F::SMALLEST_RANGE.to_bits()));
    out[SCALE] = if range.is_finite() { range / 127.0 } else { f32::NAN }.to_bits();
    out[SUM] = (127.0 / range).to_bits();
}

/// Finishes what `scale_block` began.
#[inline(always)]
fn quantize_block<S: Simd, F: Coded, T: Float, const BITS: u32>(
    s: S,
    format: F,
    x: &[T],
    out: &mut [u32],
) {
    let (header, codes) = out.split_at_mut(XBlock::WORDS);
    let multiplier = s.splat(f32::from_bits(header[SUM]));
    let (mut sum, mut code_sum) = (s.splat(0.0), s.splat_word(0));
    for (values, codes) in x.chunks(LANES).zip(codes.as_chunks_mut().0) {
        let values = T::load_padded(s, values);
        let rounded = s.as_words(s.add(s.mul(values, multiplier), s.splat(ROUND)));
        *codes = s.low_bytes(rounded);
        (sum, code_sum) = (s.add(sum, values), s.add_words(code_sum, rounded));
    }
    let sum = fold_to_four(s.to_array(sum), |a, b| a + b);
    let code_sum = fold_to_four(s.to_line(s.as_float(code_sum)).0, u32::wrapping_add);
    // Half a block's codes sum within 16 bits, and `ROUND` leaves those alone.
    let pair = |at: usize| i32::from(code_sum[at].wrapping_add(code_sum[at + 1]) as i16);
    let pairs = PairSums { first_two: pair(0), last_two: pair(2) };
    header[SEED] = S::dot_seed::<BITS>(format.zero(), pairs);
    header[SUM] = ((sum[0] + sum[2]) + (sum[1] + sum[3])).to_bits();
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
fn fold_to_four<T: Copy>(lanes: [T; LANES], add: impl Fn(T, T) -> T) -> [T; 4] {
    let mut four = [lanes[0]; 4];
    for i in 0..4 {
        four[i] = add(add(lanes[i], lanes[i + 8]), add(lanes[i + 4], lanes[i + 12]));
    }
    four
}
