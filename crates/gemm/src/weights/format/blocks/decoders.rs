//! Where each of ggml's types has its bits. A decoder takes the same block of 16 rows at once, with
//! a lane for each row, and writes its codes and its small scales in a byte each.

use bytemuck::cast_slice_mut;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::Scaling;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{CodeLayout, Codes, Looked, TRANSPOSED_BYTES};
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::unroll::unroll;

use super::block_type::BlockType::{self, *};
use super::block_type::Descriptor;

/// A decoder may start this many bytes early, so that the codes after a scale fill whole words.
pub(super) const MARGIN_BEFORE: usize = 3;

/// One in each byte.
const BYTES: u32 = 0x0101_0101;

/// So many quads share a step of prefetching.
const QUADS_PER_FETCH: usize = 4;

/// Some blocks in each of 16 rows, with room on both sides for what decoders read beyond them.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    block_type: BlockType,
    bytes: &'a [u8],
    stride: usize,
    blocks: usize,
}

impl<'a> Rows<'a> {
    /// `None` if `bytes` lacks that room.
    #[inline(always)]
    pub(super) fn new(
        block_type: BlockType,
        bytes: &'a [u8],
        start: usize,
        stride: usize,
        blocks: usize,
    ) -> Option<Self> {
        let end = start + (LANES - 1) * stride + blocks * block_type.block_bytes();
        let bytes = bytes.get(start.checked_sub(MARGIN_BEFORE)?..end + TRANSPOSED_BYTES)?;
        Some(Self { block_type, bytes, stride, blocks })
    }
}

/// Where the blocks' parts go.
pub(super) struct Decoded<'a> {
    pub(super) floats: &'a mut [Line],
    pub(super) small_scales: &'a mut [Line],
    pub(super) codes: &'a mut [Line],
}

/// If `looks_up`, codes that stand for a table's entries are replaced with those.
#[inline(never)]
pub(super) fn decode(
    cpu: Cpu,
    rows: Rows<'_>,
    looks_up: bool,
    ahead: &mut Ahead,
    out: Decoded<'_>,
) {
    macro_rules! decoders {
        ($($name:ident => $decoder:ident,)*) => {
            match rows.block_type {
                $($name => vectorised!(s = cpu => {
                    let mut block = Block::new(s, const { $name.descriptor() }, rows, looks_up, *ahead, out);
                    while block.index < rows.blocks {
                        block.$decoder();
                        block.index += 1;
                    }
                    *ahead = block.ahead;
                }),)*
            }
        };
    }
    decoders! {
        Q4_0 => q4_0,
        Q4_1 => q4_1,
        Q5_0 => q5_0,
        Q5_1 => q5_1,
        Q8_0 => q8_0,
        Q2_K => q2_k,
        Q3_K => q3_k,
        Q4_K => q4_k,
        Q5_K => q5_k,
        Q6_K => q6_k,
        IQ4_NL => q4_0,
        IQ4_XS => iq4_xs,
        TQ2_0 => tq2_0,
        MXFP4 => mxfp4,
        Q2_0 => q2_0,
    }
}

/// The decoders. A *quad* is four codes or scales in a word, and quads count from a block's start.
impl<S: Simd> Block<'_, S> {
    #[inline(always)]
    fn q4_0(&mut self) {
        let words = self.read(-2);
        self.write_float(0, words[0], 1);
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    fn q4_1(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    fn q5_0(&mut self) {
        let words = self.read(-2);
        self.write_float(0, words[0], 1);
        self.write_five_bits(&words[1..]);
    }

    #[inline(always)]
    fn q5_1(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        self.write_five_bits(&words[1..]);
    }

    #[inline(always)]
    fn q8_0(&mut self) {
        self.write_float(0, self.read(0)[0], 0);
        let words = self.read(2);
        unroll!(quad in 8 => { self.write_codes(quad, self.s.flip_wide(self.raise(words[quad]))); });
    }

    #[inline(always)]
    fn q2_k(&mut self) {
        let scales = self.read(0);
        unroll!(quad in 8 => { self.write_scales(quad, self.field(scales[quad / 2], 4, quad % 2)); });
        self.write_floats(self.read(80)[0]);
        self.write_two_bits(16);
    }

    #[inline(always)]
    fn q3_k(&mut self) {
        let (scales, tops) = (self.read(96), self.read(0));
        self.write_float(0, scales[3], 0);
        unroll!(quad in 4 => {
            let low = self.field(scales[quad % 2], 4, quad / 2);
            self.write_scales(quad, self.join(low, 4, (scales[2], 2, quad)));
        });
        unroll!(run in 2 => {
            let words = self.read(32 + 32 * run as isize);
            for place in 0..4 {
                unroll!(word in 8 => {
                    let codes = self.join(self.field(words[word], 2, place), 2, (tops[word], 1, 4 * run + place));
                    self.write_codes(32 * run + 8 * place + word, codes);
                });
            }
        });
    }

    #[inline(always)]
    fn q4_k(&mut self) {
        self.write_six_bit_header();
        for run in 0..4 {
            let words = self.read(16 + 32 * run as isize);
            unroll!(place in 2 => {
                unroll!(word in 8 => { self.write_codes(16 * run + 8 * place + word, self.field(words[word], 4, place)); });
            });
        }
    }

    #[inline(always)]
    fn q5_k(&mut self) {
        self.write_six_bit_header();
        let tops = self.read(16);
        for run in 0..4 {
            let words = self.read(48 + 32 * run as isize);
            unroll!(place in 2 => {
                unroll!(word in 8 => {
                    let codes = self.join(self.field(words[word], 4, place), 4, (tops[word], 1, 2 * run + place));
                    self.write_codes(16 * run + 8 * place + word, codes);
                });
            });
        }
    }

    #[inline(always)]
    fn q6_k(&mut self) {
        let scales = self.read(192);
        self.write_float(0, scales[4], 0);
        unroll!(quad in 4 => { self.write_scales(quad, self.raise(scales[quad])); });
        for half in 0..2 {
            let tops = self.read(128 + 32 * half as isize);
            unroll!(run in 2 => {
                let words = self.read((64 * half + 32 * run) as isize);
                unroll!(place in 2 => {
                    unroll!(word in 8 => {
                        let codes = self.join(self.field(words[word], 4, place), 4, (tops[word], 2, 2 * place + run));
                        self.write_codes(32 * half + 16 * place + 8 * run + word, codes);
                    });
                });
            });
        }
    }

    #[inline(always)]
    fn iq4_xs(&mut self) {
        let (s, header) = (self.s, self.read(0));
        self.write_float(0, header[0], 0);
        unroll!(quad in 2 => {
            let (low, top) = (self.spread(header[1], 4, quad), self.spread(header[0], 2, 2 + quad));
            self.write_scales(quad, s.or(low, s.shift_left(top, 4)));
        });
        for run in 0..4 {
            let words = self.read(8 + 32 * run as isize);
            unroll!(half in 2 => { self.write_nibbles(16 * run + 8 * half, &words[4 * half..]); });
        }
    }

    #[inline(always)]
    fn tq2_0(&mut self) {
        self.write_float(0, self.read(64)[0], 0);
        self.write_two_bits(0);
    }

    #[inline(always)]
    fn mxfp4(&mut self) {
        let (s, words) = (self.s, self.read(-3));
        // Zeros come with a subnormal scale, which would be slow, and any other serves them.
        let any = s.or(s.or(words[1], words[2]), s.or(words[3], words[4]));
        let magnitudes = s.to_float(s.and(any, s.splat_word(0x77 * BYTES)));
        let (one, power) = (s.as_float(s.splat_word(128)), s.as_float(s.shift_right(words[0], 24)));
        let power = s.as_words(s.if_less(magnitudes, s.splat(1.0), one, power));
        // Four blocks fill a quad.
        let (quad, place) = (&mut self.small_scales[self.index / 4], self.index as u32 % 4);
        let earlier = if place == 0 { s.splat_word(0) } else { s.words(quad) };
        *quad = s.line(s.or(earlier, s.shift_left(power, 8 * place)));
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    fn q2_0(&mut self) {
        let words = self.read(-2);
        self.write_float(0, words[0], 1);
        unroll!(word in 4 => {
            unroll!(byte in 4 => { self.write_codes(4 * word + byte, self.spread(words[1 + word], 2, byte)); });
        });
    }
}

/// What several types share.
impl<S: Simd> Block<'_, S> {
    /// 32 codes from four words: all of their lower nibbles, and then the upper.
    #[inline(always)]
    fn write_nibbles(&mut self, first: usize, words: &[S::I32]) {
        unroll!(quad in 8 => { self.write_codes(first + quad, self.field(words[quad % 4], 4, quad / 4)); });
    }

    /// The same after a word that has each code's fifth bit.
    #[inline(always)]
    fn write_five_bits(&mut self, words: &[S::I32]) {
        /// Copies four bits so that one of them lands on the fifth bit of each byte.
        const COPIES: u32 = 0x0020_4081 << 4;
        let s = self.s;
        unroll!(quad in 8 => {
            let copies = s.mul_words(s.field(words[0], 4 * quad as u32, 4), s.splat_word(COPIES));
            let tops = s.and(copies, s.splat_word(16 * BYTES));
            self.write_codes(quad, s.or(self.field(words[1 + quad % 4], 4, quad / 4), tops));
        });
    }

    /// 256 codes of two bits from `start` on. Each run of 32 bytes gives its lowest fields first.
    #[inline(always)]
    fn write_two_bits(&mut self, start: isize) {
        for run in 0..2 {
            let words = self.read(start + 32 * run as isize);
            for place in 0..4 {
                unroll!(word in 8 => { self.write_codes(32 * run + 8 * place + word, self.field(words[word], 2, place)); });
            }
        }
    }

    /// Two floats, and eight scales and biases in three words. The first four of each have a byte's
    /// low bits, and the others borrow those bytes' top two.
    #[inline(always)]
    fn write_six_bit_header(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        unroll!(which in 2 => {
            self.write_scales(which, self.field(words[1 + which], 6, 0));
            self.write_scales(2 + which, self.join(self.field(words[3], 4, which), 4, (words[1 + which], 2, 3)));
        });
    }

    /// The `place`-th field of `bits` bits in each byte.
    #[inline(always)]
    fn field(&self, words: S::I32, bits: usize, place: usize) -> S::I32 {
        self.s.byte_fields(words, (bits * place) as u32, ((1 << bits) - 1) * BYTES)
    }

    /// Puts a [`field`](Self::field) above the `low_bits` of `low`.
    #[inline(always)]
    fn join(
        &self,
        low: S::I32,
        low_bits: u32,
        (words, bits, place): (S::I32, usize, usize),
    ) -> S::I32 {
        self.s.or(low, self.s.shift_left(self.field(words, bits, place), low_bits))
    }

    /// The `quad`-th four of each word's consecutive fields of `bits` bits, in a byte each.
    #[inline(always)]
    fn spread(&self, words: S::I32, bits: u32, quad: usize) -> S::I32 {
        let s = self.s;
        let four = s.field(words, 4 * bits * quad as u32, 4 * bits);
        let twos = s.and(
            s.or(four, s.shift_left(four, 16 - 2 * bits)),
            s.splat_word(((1 << (2 * bits)) - 1) * 0x0001_0001),
        );
        s.and(s.or(twos, s.shift_left(twos, 8 - bits)), s.splat_word(((1 << bits) - 1) * BYTES))
    }

    /// Signed bytes, as codes whose zero is 128.
    #[inline(always)]
    fn raise(&self, words: S::I32) -> S::I32 {
        self.s.xor(words, self.s.splat_word(0x80 * BYTES))
    }
}

/// The `index`-th block of each row.
struct Block<'a, S> {
    s: S,
    about: &'static Descriptor,
    rows: Rows<'a>,
    index: usize,
    table: [u8; 16],
    ahead: Ahead,
    floats: &'a mut [[u16; LANES]],
    small_scales: &'a mut [Line],
    codes: &'a mut [Line],
}

/// Reading and writing.
impl<'a, S: Simd> Block<'a, S> {
    #[inline(always)]
    fn new(
        s: S,
        about: &'static Descriptor,
        rows: Rows<'a>,
        looks_up: bool,
        ahead: Ahead,
        out: Decoded<'a>,
    ) -> Self {
        let table = match about.coding.codes {
            codes if looks_up && codes.is_wide() => Looked::<true>::table(s, codes),
            codes if looks_up => *codes.table(),
            _ => *Codes::Bits(4).table(),
        };
        let Decoded { floats, small_scales, codes } = out;
        let (floats, codes) =
            (cast_slice_mut(floats).as_chunks_mut().0, &mut codes[..rows.blocks * about.len / 4]);
        Self { s, about, rows, index: 0, table, ahead, floats, small_scales, codes }
    }

    /// Eight words from the block's byte `start` on.
    #[inline(always)]
    fn read(&self, start: isize) -> [S::I32; 8] {
        assert!((-(MARGIN_BEFORE as isize)..=self.about.bytes as isize).contains(&start));
        let Rows { bytes, stride, .. } = self.rows;
        let offset = (MARGIN_BEFORE + self.index * self.about.bytes).wrapping_add_signed(start);
        // SAFETY: `index` is below the rows' `blocks`, and the rows have margins.
        unsafe { self.s.transpose(bytes.as_ptr().add(offset), stride) }
    }

    #[inline(always)]
    fn write_codes(&mut self, quad: usize, codes: S::I32) {
        let (s, quads) = (self.s, self.about.len / 4);
        assert!(quad < quads);
        if quad.is_multiple_of(QUADS_PER_FETCH) {
            self.ahead.fetch(s, LANES * self.about.bytes * QUADS_PER_FETCH / quads);
        }
        let bytes = if let Codes::Table(_) = self.about.coding.codes {
            s.look_up(codes, self.table)
        } else {
            codes
        };
        // SAFETY: `index` is below the rows' `blocks`, and `new` has made room for all of those.
        unsafe { *self.codes.get_unchecked_mut(self.index * quads + quad) = s.line(bytes) };
    }

    /// Where there are biases, their quads alternate with the scales'.
    #[inline(always)]
    fn write_scales(&mut self, quad: usize, scales: S::I32) {
        let quads = self.about.coding.scaling.layout().lines(self.about.len) / 4;
        self.small_scales[self.index * quads + quad] = self.s.line(scales);
    }

    /// The block's `index`-th float is the lower or the upper `half` of `words`.
    #[inline(always)]
    fn write_float(&mut self, index: usize, words: S::I32, half: usize) {
        self.floats[self.index * self.about.floats.len() + index] =
            self.s.split_halves(words)[half];
    }

    /// A scale and a bias.
    #[inline(always)]
    fn write_floats(&mut self, words: S::I32) {
        // Where biases are multiples of a factor, ggml subtracts them.
        let sign = if let Scaling::Small(_) = self.about.coding.scaling { 1 << 31 } else { 0 };
        let words = self.s.xor(words, self.s.splat_word(sign));
        unroll!(half in 2 => { self.write_float(half, words, half); });
    }
}
