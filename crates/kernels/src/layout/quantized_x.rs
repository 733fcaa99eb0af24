//! Rows of `x` as integer tiles read them: in blocks of 8-bit codes, each with its own step.

use bytemuck::{cast_slice, cast_slice_mut};

use super::small_scales::{MIN_SUB_BLOCK, SUPER_BLOCK, ScaleForm, SubScales};
use super::x::widen_row;
use crate::element::Floats;
use crate::encoding::{Coding, Scaling};
use crate::isa::{Cpu, PairSums, Simd, WHOLE, fold_to_four, vectorised, with_simd};
use crate::line::{LANES, Line, SPAN};
use crate::ranges::ranges;
use crate::unroll::always_inline;

/// The least range of a row that has one step, as in BitNet b1.58's training.
const LEAST_ROW_RANGE: f32 = 1e-5;

/// Room for a span of `x` in f32, made when one is first needed.
type Spare = Option<[Line; SPAN / LANES]>;

/// What precedes each block of quantized activations.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct XHeader {
    /// See [`Simd::dot_seed`].
    pub seed: u32,
    pub step: f32,
    /// The sum of the activations before they were quantized.
    pub sum: f32,
}

impl XHeader {
    pub const WORDS: usize = 3;
    const SEED: usize = 0;
    const STEP: usize = 1;
    const SUM: usize = 2;
}

/// How rows of `x` are quantized for some weights. A block is an [`XHeader`] and then its codes.
///
/// For weights with [`SubScales`], a block has three parts. First is its step. If the weights have
/// biases, the sum of each group's codes follows, in 16 bits and paired as the biases are. Last
/// come each sub-block's seed and codes.
#[derive(Clone, Copy, Debug)]
pub struct Quantizing {
    /// A power of two from 16 to 256.
    pub block: usize,
    pub sub_blocks: Option<SubBlocks>,
    /// Whether a whole row has one step, as BitNet b1.58 is trained.
    pub by_row: bool,
    /// The weights' code that means zero.
    pub zero: u8,
    /// Whether dot products reach 32-bit accumulators before a block ends, as wide bytes' do.
    pub wide_sums: bool,
    /// Whether each k takes 16 bits instead of 8.
    pub widened: bool,
    /// See [`Coding::safe_x`].
    safe_x: u8,
    /// The words of a block that hold no codes.
    header_words: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct SubBlocks {
    pub scales: SubScales,
    /// How many k one dot product takes: a group, or the least if that could overflow 16 bits.
    pub len: usize,
    /// Whether dot products are summed in 16 bits.
    pub in_halves: bool,
}

impl Quantizing {
    #[inline]
    pub fn new(cpu: Cpu, coding: &Coding) -> Self {
        Self::for_widening(cpu.widens_bytes(), coding)
    }

    /// For an instruction set that [widens bytes](Simd::WIDENS_BYTES), or not.
    #[inline(always)]
    pub const fn for_widening(widens: bool, coding: &Coding) -> Self {
        let wide = coding.codes.is_wide();
        let overflows = widens && coding.has_long_blocks;
        let (sub_blocks, header_words) = match coding.sub_scales() {
            Some(scales) => {
                let len = if overflows { MIN_SUB_BLOCK } else { scales.group };
                let header_words = 1 + scales.pairs() + (SUPER_BLOCK >> len.trailing_zeros());
                (Some(SubBlocks { scales, len, in_halves: widens && !wide }), header_words)
            }
            None => (None, XHeader::WORDS),
        };
        Self {
            block: coding.block,
            sub_blocks,
            by_row: matches!(coding.scaling, Scaling::Matrix),
            zero: coding.zero,
            wide_sums: wide || overflows && sub_blocks.is_none(),
            widened: wide && widens,
            safe_x: coding.safe_x,
            header_words,
        }
    }

    #[inline(always)]
    pub fn scale_form(quantizing: Option<&Self>) -> ScaleForm {
        match quantizing.and_then(|quantizing| quantizing.sub_blocks) {
            Some(SubBlocks { in_halves, .. }) => ScaleForm::Integers { in_halves },
            None => ScaleForm::Floats,
        }
    }

    /// The words that hold `depth` activations.
    #[inline(always)]
    pub const fn words(&self, depth: usize) -> usize {
        let blocks = (depth + self.block - 1) >> self.block.trailing_zeros();
        blocks * self.header_words + ((depth / 4) << self.widened as u32)
    }

    /// Writes the `words` of `x`, padded with zeros to `depth`.
    pub fn quantize_row(
        &self,
        cpu: Cpu,
        x: Floats<'_>,
        depth: usize,
        spare: &mut Spare,
        out: &mut [u32],
    ) {
        let mut row_range =
            (self.by_row && x.len() > SPAN).then(|| row_range(cpu, x, depth, spare));
        for (index, ks) in ranges(0..x.len(), SPAN).enumerate() {
            let (span, out) =
                (span_as_f32(cpu, x, ks.start, depth, spare), &mut out[index * self.words(SPAN)..]);
            with_simd!(s = cpu => match self.sub_blocks {
                None => s.enter(always_inline!(|| {
                    if self.by_row && row_range.is_none() {
                        row_range = Some(largest_magnitude(s, span).max(LEAST_ROW_RANGE.to_bits()));
                    }
                    self.quantize_span(s, span, row_range, out)
                })),
                Some(sub_blocks) => s.enter(always_inline!(|| {
                    for (x, out) in span.as_chunks().0.iter().zip(out.chunks_mut(self.words(SUPER_BLOCK))) {
                        self.quantize_super_block(s, sub_blocks, x, out);
                    }
                })),
            });
        }
    }

    #[inline(always)]
    fn quantize_span<S: Simd>(
        self,
        s: S,
        x: &[[f32; LANES]],
        row_range: Option<u32>,
        out: &mut [u32],
    ) {
        let (whole, last) = x.split_at(x.len() & !(self.block / LANES - 1));
        let (out, last_out) = out.split_at_mut(self.words(LANES * whole.len()));
        for (x, lines, out) in [(whole, self.block / LANES, out), (last, last.len(), last_out)] {
            // The usual lengths get loops of their own, which the compiler unrolls.
            match lines {
                _ if x.is_empty() => {}
                2 => self.quantize_blocks(s, x, 2, row_range, out),
                4 => self.quantize_blocks(s, x, 4, row_range, out),
                _ => self.quantize_blocks(s, x, lines, row_range, out),
            }
        }
    }

    #[inline(always)]
    fn quantize_blocks<S: Simd>(
        self,
        s: S,
        x: &[[f32; LANES]],
        lines: usize,
        row_range: Option<u32>,
        out: &mut [u32],
    ) {
        let blocks = x.len() / lines;
        let words =
            XHeader::WORDS + ((lines * LANES / 4) << u32::from(S::WIDENS_BYTES && self.widened));
        // A first pass computes every step, so that no block waits for its own division. Until the
        // second pass, the header's `sum` holds the multiplier.
        for block in 0..blocks {
            let x = &x[block * lines..][..lines];
            let (step, multiplier) = step_and_multiplier(
                row_range.unwrap_or_else(always_inline!(|| largest_magnitude(s, x))),
                127,
            );
            let header = &mut out[block * words..][..XHeader::WORDS];
            (header[XHeader::STEP], header[XHeader::SUM]) = (step.to_bits(), multiplier.to_bits());
        }
        for block in 0..blocks {
            let (header, codes) = out[block * words..][..words].split_at_mut(XHeader::WORDS);
            let x = &x[block * lines..][..lines];
            let (seed, sum) =
                self.quantize_block(s, x, f32::from_bits(header[XHeader::SUM]), codes);
            (header[XHeader::SEED], header[XHeader::SUM]) = (seed, sum.to_bits());
        }
    }

    /// Returns the block's seed and sum.
    #[inline(always)]
    fn quantize_block<S: Simd>(
        self,
        s: S,
        x: &[[f32; LANES]],
        multiplier: f32,
        out: &mut [u32],
    ) -> (u32, f32) {
        let (mut sum, mut code_sum, out) = (s.splat(0.0), s.splat_word(0), out.as_chunks_mut().0);
        for (index, values) in x.iter().enumerate() {
            let values = s.floats(values);
            let rounded = round(s, values, multiplier);
            self.write_codes(s, rounded, index, out);
            (sum, code_sum) = (s.add(sum, values), s.add_words(code_sum, rounded));
        }
        let seed = S::dot_seed(self.wide_sums, self.zero, pair_sums(s, code_sum));
        (seed.wrapping_add(S::DOT_OFFSET), s.total(sum))
    }

    #[inline(always)]
    fn quantize_super_block<S: Simd>(
        self,
        s: S,
        SubBlocks { scales, len, .. }: SubBlocks,
        x: &[[f32; LANES]; SUPER_BLOCK / LANES],
        out: &mut [u32],
    ) {
        let range = largest_magnitude(s, x);
        let (mut step, mut multiplier) = step_and_multiplier(range, 127);
        if self.safe_x < 127 && largest_half_sum(s, x, multiplier) > 8 * i32::from(self.safe_x) {
            (step, multiplier) = step_and_multiplier(range, self.safe_x);
        }
        let (header, out) = out.split_at_mut(1 + scales.pairs());
        let words = 1 + ((len / 4) << u32::from(S::WIDENS_BYTES && self.widened));
        let (mut group_sums, lines) = ([0; SUPER_BLOCK / LANES], len / LANES);
        for (index, (x, out)) in x.chunks_exact(lines).zip(out.chunks_exact_mut(words)).enumerate()
        {
            let mut code_sum = s.splat_word(0);
            for (line, values) in x.iter().enumerate() {
                let rounded = round(s, s.floats(values), multiplier);
                self.write_codes(s, rounded, line, out[1..].as_chunks_mut().0);
                code_sum = s.add_words(code_sum, rounded);
            }
            let sums = pair_sums(s, code_sum);
            out[0] = S::dot_seed(self.wide_sums, self.zero, sums);
            group_sums[(index * len) >> scales.group.trailing_zeros()] +=
                sums.first_two + sums.last_two;
        }
        header[0] = step.to_bits();
        for (pair, out) in header[1..].iter_mut().enumerate() {
            let first = pair / 2 * 4 + pair % 2;
            *out = u32::from(group_sums[first] as u16) | (group_sums[first + 2] as u32) << 16;
        }
    }

    /// Writes the `index`-th 16 codes of a block.
    #[inline(always)]
    fn write_codes<S: Simd>(self, s: S, rounded: S::I32, index: usize, out: &mut [[u32; 4]]) {
        let quads = s.low_bytes(rounded);
        if S::WIDENS_BYTES && self.widened {
            (out[2 * index], out[2 * index + 1]) = (every_other(quads, 0), every_other(quads, 1));
        } else {
            out[index] = quads;
        }
    }
}

/// `range` is the bits of a block's largest magnitude, which gets the code `largest`.
#[inline(always)]
fn step_and_multiplier(range: u32, largest: u8) -> (f32, f32) {
    // With a smaller range the multiplier could overflow, and the step would make each scale
    // subnormal, which is slow.
    const SMALLEST: f32 = 127.0 * f32::MIN_POSITIVE;
    match f32::from_bits(range) {
        ..SMALLEST => (0.0, 0.0),
        range @ ..f32::INFINITY => (range / f32::from(largest), f32::from(largest) / range),
        _ => (f32::NAN, 0.0),
    }
}

/// Rounds to even, and leaves each code in its lane's low bits, in two's complement.
#[inline(always)]
fn round<S: Simd>(s: S, values: S::F32, multiplier: f32) -> S::I32 {
    s.as_words(s.add(s.mul(values, s.splat(multiplier)), s.splat(WHOLE)))
}

/// `code_sum` is a sum of results of [`round`].
#[inline(always)]
fn pair_sums<S: Simd>(s: S, code_sum: S::I32) -> PairSums {
    let four = fold_to_four(s.line(code_sum).0, u32::wrapping_add);
    // Half a block's codes sum within 16 bits, and `WHOLE` leaves those bits alone.
    let pair = |at: usize| i32::from(four[at].wrapping_add(four[at + 1]) as i16);
    PairSums { first_two: pair(0), last_two: pair(2) }
}

/// The most that the magnitudes of the eight codes which share a 16-bit accumulator sum to.
#[inline(always)]
fn largest_half_sum<S: Simd>(s: S, x: &[[f32; LANES]], multiplier: f32) -> i32 {
    let mut largest = 0;
    for values in x {
        let sums = pair_sums(s, round(s, s.abs(s.floats(values)), multiplier));
        largest = largest.max(sums.first_two).max(sums.last_two);
    }
    largest
}

fn row_range(cpu: Cpu, x: Floats<'_>, depth: usize, spare: &mut Spare) -> u32 {
    (0..x.len()).step_by(SPAN).fold(LEAST_ROW_RANGE.to_bits(), |range, start| {
        let span = span_as_f32(cpu, x, start, depth, spare);
        range.max(vectorised!(s = cpu => largest_magnitude(s, span)))
    })
}

/// The span from `start` on, padded with zeros as far as `depth`.
#[inline(always)]
fn span_as_f32<'a>(
    cpu: Cpu,
    x: Floats<'a>,
    start: usize,
    depth: usize,
    spare: &'a mut Spare,
) -> &'a [[f32; LANES]] {
    let (end, lines) = (depth.min(start + SPAN), SPAN.min(depth - start) / LANES);
    match x {
        Floats::F32(x) if end <= x.len() => x[start..end].as_chunks().0,
        _ => {
            let (x, spare) = (x.slice(start..end.min(x.len())), spare.get_or_insert_default());
            spare[x.len() / LANES..lines].fill(Line::default());
            widen_row(cpu, x, spare);
            cast_slice(&spare[..lines]).as_chunks().0
        }
    }
}

/// The largest magnitude's bits. Compared as integers, a NaN is the largest, so it is never lost.
#[inline(always)]
fn largest_magnitude<S: Simd>(s: S, x: &[[f32; LANES]]) -> u32 {
    let mut largest = s.splat_word(0);
    for values in x {
        largest = s.max_word(largest, s.as_words(s.abs(s.floats(values))));
    }
    s.largest_lane(s.pin(largest))
}

/// Each word's first and third, or second and fourth, signed bytes as 16-bit numbers.
#[inline(always)]
fn every_other(mut quads: [u32; 4], first: u32) -> [u32; 4] {
    for half in cast_slice_mut::<_, u16>(&mut quads) {
        *half = ((*half << (8 - 8 * first)) as i16 >> 8) as u16;
    }
    quads
}
