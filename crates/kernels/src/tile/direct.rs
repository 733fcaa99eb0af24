//! A few rows of `Int8` against one panel whose codes never reach memory: a decoder hands them over
//! in registers. The arithmetic is the integer kernel's, or the sub-scaled kernel's.

use half::f16;

use super::dots::dot_at;
use super::sums::Sums;
use crate::encoding::{Coding, Scaling};
use crate::isa::Simd;
use crate::layout::{
    Quantizing, SmallScales, SubBlocks, XHeader, XRows, bias_pair, half_of_e4m3, power_of_two,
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

/// A sink that multiplies. `coding` should be a constant, so that the branches on it compile away.
pub struct DirectTile<'a, S: Simd, const R: usize> {
    s: S,
    coding: &'a Coding,
    quantizing: Quantizing,
    /// The weights in a block.
    len: usize,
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

impl<'a, S: Simd, const R: usize> DirectTile<'a, S, R> {
    /// For so many `blocks` of `len` weights, and up to `R` rows.
    #[inline(always)]
    pub fn new(
        s: S,
        coding: &'a Coding,
        (blocks, len): (usize, usize),
        (x, rows): (XRows<'a>, usize),
        room: &'a mut SubScaleRoom,
    ) -> Self {
        let quantizing = Quantizing::for_widening(S::WIDENS_BYTES, coding);
        assert!(
            len.is_multiple_of(coding.block)
                && !(S::WIDENS_BYTES && quantizing.wide_sums != coding.codes.is_wide())
        );
        let mut starts = [x.words.data.as_ptr(); R];
        each!(r in R => {
            // The last row stands in for any that are missing.
            let row = r.min(rows - 1);
            starts[r] = x.words.run(x.runs.map_or(row, |runs| runs[row]))[..quantizing.words(blocks * len)].as_ptr();
        });
        let (zeros, floats) = ([s.splat_word(0); R], [s.splat(0.0); R]);
        // Adding to −0 changes nothing, not even a zero's sign.
        let totals = [s.splat(-0.0); R];
        Self {
            s,
            coding,
            quantizing,
            len,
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

    /// Writes the totals to so many `rows` of `out`, which has one whole panel.
    #[inline(always)]
    pub fn store(&self, out: &Sums<'_>, rows: usize) {
        assert!(rows <= R && out.hold(rows, 1) && out.are_whole());
        each!(r in R => {
            if r < rows {
                // SAFETY: as checked.
                unsafe { *out.start.add(r * out.row_stride).cast() = self.s.to_array(self.totals[r]) };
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
        let Coding { zero, scaling, codes, .. } = *self.coding;
        let scale = match scaling {
            Scaling::Small(SmallScales::E4M3 { .. }) => s.as_float(s.words(&self.room.0[index])),
            _ => scale,
        };
        // SAFETY: as the caller promises.
        unsafe {
            if scaling.layout().biased {
                add_biases(
                    s,
                    &mut self.sums,
                    (x, word),
                    s.mul_add(scale, s.splat(zero.into()), bias),
                );
            }
            add_dots(s, &mut self.sums, (x, word), (&self.dots, codes.is_wide()), scale);
        }
    }

    /// # Safety
    /// The rows have a super-block.
    #[inline(always)]
    unsafe fn fold_super_block(&mut self, pairs: usize) {
        let (s, [factor, bias_factor]) = (self.s, self.floats);
        // SAFETY: as the caller promises.
        each!(r in R => { unsafe {
            let step = s.splat(*self.x[r].cast());
            self.sums[r] = s.mul_add(s.mul(factor, step), s.to_float(self.scaled[r]), self.sums[r]);
            self.scaled[r] = s.splat_word(0);
            if pairs > 0 {
                let mut biases = s.splat_word(0);
                for pair in 0..pairs {
                    biases = s.add_pairs(biases, s.words(&self.room.1[pair]), *self.x[r].add(1 + pair));
                }
                self.sums[r] = s.mul_add(s.mul(bias_factor, step), s.to_float(biases), self.sums[r]);
            }
        } });
    }
}

impl<S: Simd, const R: usize> Sink<S> for DirectTile<'_, S, R> {
    #[inline(always)]
    fn float(&mut self, index: usize, words: S::I32, half: usize) {
        // SAFETY: any 16 bits are an f16.
        let halves: [[f16; LANES]; 2] = unsafe { std::mem::transmute(self.s.split_halves(words)) };
        self.floats[index] = self.s.widen_f16(&halves[half]);
        if let Some(scales) =
            self.coding.sub_scales().filter(|scales| index == 0 && scales.shift > 0)
        {
            self.floats[0] = self.s.mul(self.floats[0], self.s.splat(scales.unit()));
        }
    }

    #[inline(always)]
    fn power(&mut self, byte: S::I32) {
        self.floats[0] = power_of_two(self.s, byte);
    }

    #[inline(always)]
    fn scales(&mut self, quad: usize, bytes: S::I32) {
        let (s, Some(SubBlocks { scales, in_halves, .. })) = (self.s, self.quantizing.sub_blocks)
        else {
            unroll!(byte in 4 => { self.room.0[4 * quad + byte] = e4m3_scale(self.s, bytes, byte); });
            return;
        };
        if scales.biased && quad % 2 == 1 {
            unroll!(pair in 2 => { self.room.1[quad - 1 + pair] = s.line(bias_pair(s, bytes, pair)); });
            return;
        }
        unroll!(byte in 4 => {
            self.room.0[4 * (quad >> u32::from(scales.biased)) + byte] = match in_halves {
                true => sub_scale::<S, true>(s, bytes, byte, scales.zero),
                false => sub_scale::<S, false>(s, bytes, byte, scales.zero),
            };
        });
    }

    #[inline(always)]
    unsafe fn codes(&mut self, quad: usize, codes: S::I32) {
        let (s, Quantizing { block, sub_blocks, widened, .. }) = (self.s, self.quantizing);
        let (skipped, header, quads) = match sub_blocks {
            Some(SubBlocks { scales, len, .. }) => (1 + scales.pairs(), 1, len / 4),
            None => (0, XHeader::WORDS, block / 4),
        };
        let (place, wide) = (quad % quads, self.coding.codes.is_wide());
        let seed = skipped + quad / quads * (header + (quads << u32::from(widened)));
        // Where `x` is widened, each 16 k take four words for the even k, then four for the odd.
        let word = seed + header + if widened { place / 4 * 8 + place % 4 } else { place };
        // SAFETY: as the caller promises, and `new` has checked the rows.
        unsafe {
            if place == 0 {
                self.dots = seeds(s, &self.x, seed);
            }
            match wide {
                true => add_quad::<S, true, R>(s, &mut self.dots, (&self.x, word), codes),
                false => add_quad::<S, false, R>(s, &mut self.dots, (&self.x, word), codes),
            }
            match sub_blocks {
                _ if place + 1 < quads => {}
                None => self.fold(seed, quad / quads),
                Some(SubBlocks { scales, .. }) => {
                    let scale = &self.room.0[4 * quad / scales.group];
                    match wide {
                        true => add_scaled::<S, true, R>(s, &mut self.scaled, &self.dots, scale),
                        false => add_scaled::<S, false, R>(s, &mut self.scaled, &self.dots, scale),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn end_block(&mut self) {
        if let Some(SubBlocks { scales, .. }) = self.quantizing.sub_blocks {
            // SAFETY: as the caller promises.
            unsafe { self.fold_super_block(scales.pairs()) };
        }
        each!(r in R => { self.x[r] = self.x[r].wrapping_add(self.quantizing.words(self.len)); });
    }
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
        each!(r in R => { dots[r] = s.pin(add(dots[r], bytes, r)); });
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
        each!(r in R => { scaled[r] = s.pin(s.add_scaled::<WIDE>(scaled[r], dots[r], scale)); });
    })
}

/// # Safety
/// The rows have a header at that word.
#[inline(always)]
unsafe fn add_biases<S: Simd, const R: usize>(
    s: S,
    sums: &mut [S::F32; R],
    (x, word): Place<'_, R>,
    centre: S::F32,
) {
    reused!(s => each!(r in R => {
        // SAFETY: as the caller promises.
        let XHeader { sum, .. } = unsafe { *x[r].add(word).cast() };
        sums[r] = s.mul_add(centre, s.splat(sum), sums[r]);
    }))
}

/// # Safety
/// The rows have a header at that word.
#[inline(always)]
unsafe fn add_dots<S: Simd, const R: usize>(
    s: S,
    sums: &mut [S::F32; R],
    (x, word): Place<'_, R>,
    (dots, are_wide): (&[S::I32; R], bool),
    scale: S::F32,
) {
    reused!(s => each!(r in R => {
        // SAFETY: as the caller promises.
        let XHeader { step, .. } = unsafe { *x[r].add(word).cast() };
        let dot = if are_wide { dots[r] } else { s.widen_dot(dots[r]) };
        sums[r] = s.mul_add(s.mul(scale, s.splat(step)), s.dot_total(dot), sums[r]);
    }))
}
