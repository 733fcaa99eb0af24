//! Rows of `x` as tiles read them: f32 for float tiles, and quantized blocks for integer ones.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;

use crate::element::{Float, Floats, typed};
use crate::isa::{Cpu, PairSums, Simd, WHOLE, fold_to_four, vectorised, with_simd};
use crate::line::{LANES, Line, SPAN, Strided};
use crate::ranges::ranges;
use crate::unroll::always_inline;

/// The rows that a task multiplies.
#[derive(Clone, Copy)]
pub struct XRows<'a> {
    pub words: Strided<'a, u32>,
    /// Each row's run of `words`, where several share one. Only integer tiles take that.
    pub runs: Option<&'a [usize]>,
}

impl XRows<'_> {
    /// Leaves out the first `rows` rows, and the first `words` of the others.
    #[inline(always)]
    pub fn skip(self, rows: usize, words: usize) -> Self {
        match self.runs {
            Some(runs) => Self { words: self.words.skip(0, words), runs: Some(&runs[rows..]) },
            None => Self { words: self.words.skip(rows, words), runs: None },
        }
    }
}

/// Writes `x` as f32 to the start of `out`, and pads it with zeros to a whole line.
pub fn widen_row(cpu: Cpu, x: Floats<'_>, out: &mut [Line]) {
    typed!(Floats(x) = x => vectorised!(s = cpu => {
        let (whole, rest) = x.as_chunks();
        for (values, out) in whole.iter().zip(&mut *out) {
            *out = s.to_line(Float::load(s, values));
        }
        if !rest.is_empty() {
            out[whole.len()] = s.to_line(Float::load_padded(s, rest));
        }
    }));
}

/// As `widen_row`, rounded to bf16. `in_pairs`, two k share a word as they do in bf16 weights.
pub fn round_row(cpu: Cpu, x: Floats<'_>, in_pairs: bool, out: &mut [Line]) {
    vectorised!(s = cpu => for (index, ks) in ranges(0..x.len(), LANES).enumerate() {
        let mut rounded = bf16::store(s, x.load(s, ks.start, ks.len()));
        if in_pairs {
            rounded.as_chunks_mut::<2>().0.iter_mut().for_each(|pair| pair.reverse());
            bf16::in_lines_mut(out).as_chunks_mut().0[index] = rounded;
        } else {
            out[index] = s.to_line(bf16::load(s, &rounded));
        }
    });
}

/// Room for a span of `x` in f32, made when one is first needed.
type Spare = Option<[Line; SPAN / LANES]>;

/// What precedes each block of quantized activations.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct XHeader {
    /// See [`Simd::dot_seed`].
    pub seed: u32,
    pub step: f32,
    /// Of the activations before they were quantized.
    pub sum: f32,
}

impl XHeader {
    pub const WORDS: usize = 3;
    const SEED: usize = 0;
    const STEP: usize = 1;
    const SUM: usize = 2;
}

/// How rows are quantized for some weights: into blocks, each an [`XHeader`] and then its k.
#[derive(Clone, Copy, Debug)]
pub struct Quantizing {
    /// A power of two from 16 to 256.
    pub block: usize,
    /// Whether a whole row has one step, as BitNet b1.58 is trained.
    pub by_row: bool,
    /// Of the weights' codes.
    pub zero: u8,
    /// Whether dot products are summed as those of wide bytes are.
    pub wide_sums: bool,
    /// Whether each k takes 16 bits instead of 8.
    pub widened: bool,
}

impl Quantizing {
    /// The words that hold `depth` activations.
    #[inline(always)]
    pub fn words(self, depth: usize) -> usize {
        let blocks = (depth + self.block - 1) >> self.block.trailing_zeros();
        blocks * XHeader::WORDS + ((depth / 4) << u32::from(self.widened))
    }

    /// Writes the `words` of `x`, padded with zeros to `depth`.
    #[inline(always)]
    pub fn quantize_row(
        self,
        cpu: Cpu,
        x: Floats<'_>,
        depth: usize,
        spare: &mut Spare,
        out: &mut [u32],
    ) {
        let row_range = self.by_row.then(|| row_range(cpu, x, depth, spare));
        for (index, ks) in ranges(0..x.len(), SPAN).enumerate() {
            let (span, out) =
                (span_as_f32(cpu, x, ks.start, depth, spare), &mut out[index * self.words(SPAN)..]);
            with_simd!(s = cpu => {
                s.enter(always_inline!(|| self.quantize_span(s, span, row_range, out)))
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
        // Any smaller, and the multiplier could overflow.
        const SMALLEST: f32 = 127.0 * f32::MIN_POSITIVE;
        let blocks = x.len() / lines;
        let words =
            XHeader::WORDS + ((lines * LANES / 4) << u32::from(S::WIDENS_BYTES && self.widened));
        // The steps come first, so that no block waits for its own. Meanwhile the multiplier is kept
        // in the place of the sum.
        for block in 0..blocks {
            let x = &x[block * lines..][..lines];
            let range = f32::from_bits(
                row_range.unwrap_or_else(always_inline!(|| largest_magnitude(s, x))),
            );
            let (step, multiplier) = match range {
                // A tiny step would make a subnormal of each scale, which is slow.
                ..SMALLEST => (0.0, 0.0),
                ..f32::INFINITY => (range / 127.0, 127.0 / range),
                _ => (f32::NAN, 0.0),
            };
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
            // This rounds to even, and leaves the code in the low bits, in two's complement.
            let rounded = s.as_words(s.add(s.mul(values, s.splat(multiplier)), s.splat(WHOLE)));
            if S::WIDENS_BYTES && self.widened {
                let quads = s.low_bytes(rounded);
                (out[2 * index], out[2 * index + 1]) =
                    (every_other(quads, 0), every_other(quads, 1));
            } else {
                out[index] = s.low_bytes(rounded);
            }
            (sum, code_sum) = (s.add(sum, values), s.add_words(code_sum, rounded));
        }
        let code_sum = fold_to_four(s.to_line(s.as_float(code_sum)).0, u32::wrapping_add);
        // Half a block's codes sum within 16 bits, and `WHOLE` leaves those alone.
        let pair = |at: usize| i32::from(code_sum[at].wrapping_add(code_sum[at + 1]) as i16);
        let pairs = PairSums { first_two: pair(0), last_two: pair(2) };
        (S::dot_seed(self.wide_sums, self.zero, pairs), s.total(sum))
    }
}

fn row_range(cpu: Cpu, x: Floats<'_>, depth: usize, spare: &mut Spare) -> u32 {
    // As BitNet b1.58 was trained.
    const SMALLEST: f32 = 1e-5;
    (0..x.len()).step_by(SPAN).fold(SMALLEST.to_bits(), |range, start| {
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

/// As a bit pattern, among which a NaN is the largest and so is never lost.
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
