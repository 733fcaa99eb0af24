//! A few rows of `Int8` against one panel whose codes never reach memory: a decoder hands them over
//! in registers. The arithmetic is the integer kernel's, or the sub-scaled kernel's.

use std::marker::PhantomData;

use half::f16;

use super::dots::dot_at;
use super::integer::{add_bias, add_dot};
use super::sums::Sums;
use crate::encoding::{Coding, Scaling};
use crate::isa::Simd;
use crate::layout::{
    Quantizing, SmallScales, SubBlocks, SubScales, XHeader, XRows, bias_pair, half_of_e4m3,
    power_of_two,
};
use crate::line::{LANES, Line};
use crate::unroll::{each, reused, unroll};

/// Direct tiles are compiled for one row, and for this many.
pub const MAX_DIRECT_ROWS: usize = 4;

/// Takes a block of 16 columns from a decoder: its scales first, and then its codes.
///
/// A *quad* is four codes or scales in a byte each. Quads count from the block's start. The
/// codes that make one dot product come together, from its first quad to its last, with the others
/// in any order.
pub trait Sink<S: Simd> {
    /// How many of the columns it takes: all, or [`Simd::DIRECT_LANES`].
    const COLUMNS: usize = LANES;

    /// The block's `index`-th f16 is the lower or the upper `half` of `words`.
    fn float(&mut self, index: usize, words: S::I32, half: usize);
    /// Its scale, if that is a power of two.
    fn power(&mut self, byte: S::I32);
    /// Its sub-scales. Where there are biases, their quads alternate with the scales'.
    fn scales(&mut self, quad: usize, scales: S::I32);
    /// A quad of its codes, in the form that a panel of bytes stores.
    ///
    /// # Safety
    /// The block has that quad, and the sink was made for enough blocks.
    unsafe fn codes(&mut self, quad: usize, codes: S::I32);
    /// # Safety
    /// The sink was made for enough blocks.
    unsafe fn end_block(&mut self);
}

/// Scratch for a super-block's decoded sub-scales, and its pairs of biases.
#[derive(Default)]
pub struct SubScaleRoom([Line; 16], [Line; 8]);

/// A type of block. It is a type and not a value, so that the compiler never sees the branches that
/// other blocks need.
pub trait Block {
    const CODING: &Coding;
    /// The weights in one.
    const LEN: usize;
}

/// A sink that multiplies.
pub struct DirectTile<'a, S: Simd, B, const R: usize> {
    s: S,
    block: PhantomData<B>,
    /// Where each row has the block.
    x: [*const u32; R],
    dots: [S::I32; R],
    scaled: [S::I32; R],
    /// The sums of this span, and the totals of the spans before it.
    sums: [S::F32; R],
    totals: [S::F32; R],
    floats: [S::F32; 2],
    room: &'a mut SubScaleRoom,
}

impl<'a, S: Simd, B: Block, const R: usize> DirectTile<'a, S, B, R> {
    const X: Quantizing = Quantizing::for_widening(S::WIDENS_BYTES, B::CODING);
    const IS_WIDE: bool = B::CODING.codes.is_wide();

    /// The block's sub-blocks, for code that only blocks with sub-scales reach.
    const SUB_BLOCKS: SubBlocks = match Self::X.sub_blocks {
        Some(sub_blocks) => sub_blocks,
        None => SubBlocks {
            scales: SubScales { group: B::CODING.block, biased: false, bits: 0, zero: 0, shift: 0 },
            len: B::CODING.block,
            in_halves: false,
        },
    };
    const HAS_SUB_SCALES: bool = Self::X.sub_blocks.is_some();

    /// For so many `blocks`, and up to `R` rows.
    #[inline(always)]
    pub fn new(
        s: S,
        blocks: usize,
        (x, rows): (XRows<'a>, usize),
        room: &'a mut SubScaleRoom,
    ) -> Self {
        const {
            assert!(B::LEN.is_multiple_of(B::CODING.block));
            assert!(!S::WIDENS_BYTES || Self::X.wide_sums == Self::IS_WIDE);
        }
        let words = blocks * const { Self::X.words(B::LEN) };
        let mut starts = [x.words.data.as_ptr(); R];
        each!(r in R => {
            // The last row stands in for any that are missing.
            let row = r.min(rows - 1);
            starts[r] = x.words.run(x.runs.map_or(row, |runs| runs[row]))[..words].as_ptr();
        });
        let (zeros, floats) = ([s.splat_word(0); R], [s.splat(0.0); R]);
        // Adding to −0 changes nothing, not even a zero's sign.
        let totals = [s.splat(-0.0); R];
        Self {
            s,
            block: PhantomData,
            x: starts,
            dots: zeros,
            scaled: zeros,
            sums: floats,
            totals,
            floats: [floats[0]; 2],
            room,
        }
    }

    #[inline(always)]
    pub fn end_span(&mut self) {
        let s = self.s;
        each!(r in R => { (self.totals[r], self.sums[r]) = (s.add(self.totals[r], self.sums[r]), s.splat(0.0)); });
    }

    /// Writes the totals to so many `rows` of `out`, which has one whole panel, from a `column` on.
    #[inline(always)]
    pub fn store(&self, out: &Sums<'_>, rows: usize, column: usize) {
        assert!(
            rows <= R && out.hold(rows, 1) && out.are_whole() && column <= LANES - S::DIRECT_LANES
        );
        each!(r in R => {
            if r < rows {
                let totals = self.s.to_array(self.totals[r]);
                // SAFETY: as checked.
                unsafe { out.start.add(r * out.row_stride + column).copy_from(totals.as_ptr(), S::DIRECT_LANES) };
            }
        });
    }

    /// Adds the dot products of the `index`-th run of `x` with one step, whose header is at `word`.
    ///
    /// # Safety
    /// The rows have that header.
    #[inline(always)]
    unsafe fn fold(&mut self, word: usize, index: usize) {
        let (s, [scale, bias], x) = (self.s, self.floats, &self.x);
        let scale = match const { matches!(B::CODING.scaling, Scaling::Small(SmallScales::E4M3 { .. })) }
        {
            true => s.as_float(s.words(&self.room.0[index])),
            false => scale,
        };
        // SAFETY: as the caller promises.
        unsafe {
            unroll!(r in 4 below R => {
                let (x, sum) = (x[r].add(word).cast(), &mut self.sums[r]);
                if const { B::CODING.scaling.layout().biased } {
                    *sum = add_bias(s, *sum, x, s.mul_add(scale, s.splat(B::CODING.zero.into()), bias));
                }
                *sum = match Self::IS_WIDE {
                    true => add_dot::<S, true>(s, *sum, x, self.dots[r], scale),
                    false => add_dot::<S, false>(s, *sum, x, self.dots[r], scale),
                };
            });
        }
    }

    /// # Safety
    /// The rows have a super-block.
    #[inline(always)]
    unsafe fn fold_super_block(&mut self) {
        let (s, [factor, bias_factor]) = (self.s, self.floats);
        // SAFETY: as the caller promises.
        unroll!(r in 4 below R => { unsafe {
            let step = s.splat(*self.x[r].cast());
            self.sums[r] = s.mul_add(s.mul(factor, step), s.to_float(self.scaled[r]), self.sums[r]);
            self.scaled[r] = s.splat_word(0);
            if const { Self::SUB_BLOCKS.scales.biased } {
                let mut biases = s.splat_word(0);
                for pair in 0..const { Self::SUB_BLOCKS.scales.pairs() } {
                    biases = s.add_pairs(biases, s.words(&self.room.1[pair]), *self.x[r].add(1 + pair));
                }
                self.sums[r] = s.mul_add(s.mul(bias_factor, step), s.to_float(biases), self.sums[r]);
            }
        } });
    }
}

impl<S: Simd, B: Block, const R: usize> Sink<S> for DirectTile<'_, S, B, R> {
    const COLUMNS: usize = S::DIRECT_LANES;

    #[inline(always)]
    fn float(&mut self, index: usize, words: S::I32, half: usize) {
        // SAFETY: any 16 bits are an f16.
        let halves: [[f16; LANES]; 2] = unsafe { std::mem::transmute(self.s.split_halves(words)) };
        self.floats[index] = self.s.widen_f16(&halves[half]);
        if const { Self::SUB_BLOCKS.scales.shift > 0 } && index == 0 {
            let unit = self.s.splat(const { Self::SUB_BLOCKS.scales.unit() });
            self.floats[0] = self.s.mul(self.floats[0], unit);
        }
    }

    #[inline(always)]
    fn power(&mut self, byte: S::I32) {
        self.floats[0] = power_of_two(self.s, byte);
    }

    #[inline(always)]
    fn scales(&mut self, quad: usize, bytes: S::I32) {
        let s = self.s;
        if const { !Self::HAS_SUB_SCALES } {
            unroll!(byte in 4 => { keep::<S>(e4m3_scale(s, bytes, byte), &mut self.room.0[4 * quad + byte]); });
        } else if const { Self::SUB_BLOCKS.scales.biased } && quad % 2 == 1 {
            unroll!(pair in 2 => { keep::<S>(s.line(bias_pair(s, bytes, pair)), &mut self.room.1[quad - 1 + pair]); });
        } else {
            let first = 4 * (quad >> const { Self::SUB_BLOCKS.scales.biased as u32 });
            let zero = const { Self::SUB_BLOCKS.scales.zero };
            unroll!(byte in 4 => {
                let scale = match const { Self::SUB_BLOCKS.in_halves } {
                    true => sub_scale::<S, true>(s, bytes, byte, zero),
                    false => sub_scale::<S, false>(s, bytes, byte, zero),
                };
                keep::<S>(scale, &mut self.room.0[first + byte]);
            });
        }
    }

    #[inline(always)]
    unsafe fn codes(&mut self, quad: usize, codes: S::I32) {
        let (s, quads) = (self.s, const { Self::SUB_BLOCKS.len / 4 });
        let skipped =
            if Self::HAS_SUB_SCALES { const { 1 + Self::SUB_BLOCKS.scales.pairs() } } else { 0 };
        let header = if Self::HAS_SUB_SCALES { 1 } else { XHeader::WORDS };
        let place = quad % quads;
        let seed = skipped + quad / quads * (header + (quads << const { Self::X.widened as u32 }));
        // Where `x` is widened, each 16 k take four words for the even k, then four for the odd.
        let word = seed
            + header
            + if const { Self::X.widened } { place / 4 * 8 + place % 4 } else { place };
        // SAFETY: as the caller promises, and `new` has checked the rows.
        unsafe {
            if place == 0 {
                self.dots = seeds(s, &self.x, seed);
            }
            match Self::IS_WIDE {
                true => add_quad::<S, true, R>(s, &mut self.dots, (&self.x, word), codes),
                false => add_quad::<S, false, R>(s, &mut self.dots, (&self.x, word), codes),
            }
            if place + 1 < quads {
                return;
            }
            if Self::HAS_SUB_SCALES {
                let scale = &self.room.0[4 * quad / const { Self::SUB_BLOCKS.scales.group }];
                match Self::IS_WIDE {
                    true => add_scaled::<S, true, R>(s, &mut self.scaled, &self.dots, scale),
                    false => add_scaled::<S, false, R>(s, &mut self.scaled, &self.dots, scale),
                }
            } else {
                self.fold(seed, quad / quads);
            }
        }
    }

    #[inline(always)]
    unsafe fn end_block(&mut self) {
        if Self::HAS_SUB_SCALES {
            // SAFETY: as the caller promises.
            unsafe { self.fold_super_block() };
        }
        each!(r in R => { self.x[r] = self.x[r].wrapping_add(const { Self::X.words(B::LEN) }); });
    }
}

/// Stores only the lanes that are in use.
#[inline(always)]
fn keep<S: Simd>(line: Line, place: &mut Line) {
    match const { S::DIRECT_LANES == LANES } {
        true => *place = line,
        false => place.0[..S::DIRECT_LANES].copy_from_slice(&line.0[..S::DIRECT_LANES]),
    }
}

#[inline(always)]
fn pin<S: Simd>(s: S, sum: S::I32) -> S::I32 {
    if const { S::DIRECT_LANES < LANES } { s.pin_lower(sum) } else { s.pin(sum) }
}

#[inline(always)]
fn e4m3_scale<S: Simd>(s: S, bytes: S::I32, byte: usize) -> Line {
    reused!(s => s.to_line(half_of_e4m3(s, s.shift_right(bytes, 8 * byte as u32))))
}

#[inline(always)]
fn sub_scale<S: Simd, const IN_HALVES: bool>(s: S, bytes: S::I32, byte: usize, zero: u8) -> Line {
    reused!(s => s.line(s.sub_scale::<IN_HALVES>(bytes, byte as u32, zero)))
}

/// Where each row has a block, and a word in that.
type Place<'a, const R: usize> = (&'a [*const u32; R], usize);

/// # Safety
/// The rows have that word.
#[inline(always)]
unsafe fn seeds<S: Simd, const R: usize>(s: S, x: &[*const u32; R], word: usize) -> [S::I32; R] {
    reused!(s => {
        let mut dots = [s.splat_word(0); R];
        // SAFETY: as the caller promises.
        each!(r in R => { dots[r] = s.splat_word(unsafe { *x[r].add(word) }); });
        dots
    })
}

/// # Safety
/// The rows have a quad at that word.
#[inline(always)]
unsafe fn add_quad<S: Simd, const WIDE: bool, const R: usize>(
    s: S,
    dots: &mut [S::I32; R],
    (x, word): Place<'_, R>,
    codes: S::I32,
) {
    reused!(s => {
        // SAFETY: as the caller promises.
        let add = unsafe { dot_at::<S, WIDE, R>(s, x, word) };
        let bytes = if WIDE { s.flip_wide(codes) } else { codes };
        each!(r in R => { dots[r] = pin(s, add(dots[r], bytes, r)); });
    })
}

#[inline(always)]
fn add_scaled<S: Simd, const WIDE: bool, const R: usize>(
    s: S,
    scaled: &mut [S::I32; R],
    dots: &[S::I32; R],
    scale: &Line,
) {
    reused!(s => {
        let scale = s.words(scale);
        each!(r in R => { scaled[r] = pin(s, s.add_scaled::<WIDE>(scaled[r], dots[r], scale)); });
    })
}
