//! Where each of ggml's types has its bits. A decoder takes the same block of 16 rows at once, with
//! a lane for each row, and gives a [`Sink`] its codes and its small scales in a byte each.

use spinpark_kernels::isa::Simd;
use spinpark_kernels::tile::Sink;
use spinpark_kernels::unroll::{reused, unroll};

use super::reader::Decoder;

/// One in each byte.
pub(super) const BYTES: u32 = 0x0101_0101;

/// Multiplying up to seven bits by this puts bits `j` and `j + 4` at the start of byte `j`'s two
/// nibbles, among other bits.
pub(super) const COPIES: u32 = 0x0020_4081;

/// Evaluates `$body` with `$index` as a type's place in `BlockType::ALL` and `$decode` as its decoder, in code
/// that is compiled for each of the types that are listed.
macro_rules! with_decoder {
    ($index:ident, $decode:ident = $type:expr, all => $body:expr) => {
        with_decoder!($index, $decode = $type, [
            Q4_0 q4_0, Q4_1 q4_1, Q5_0 q5_0, Q5_1 q5_1, Q8_0 q8_0, Q2_K q2_k, Q3_K q3_k, Q4_K q4_k,
            Q5_K q5_k, Q6_K q6_k, IQ4_NL q4_0, IQ4_XS iq4_xs, TQ2_0 tq2_0, MXFP4 mxfp4, Q2_0 q2_0,
            IQ1_S iq1_s, IQ1_M iq1_m, IQ2_XXS iq2_xxs, IQ2_XS iq2_xs, IQ2_S iq2_s, IQ3_XXS iq3_xxs,
            IQ3_S iq3_s, TQ1_0 tq1_0, Q1_0 q1_0, NVFP4 nvfp4
        ] => $body, else unreachable!("floats have no codes"))
    };
    ($index:ident, $decode:ident = $type:expr, [$($name:ident $decoder:ident),*] => $body:expr, else $other:expr) => {
        match $type {
            $(BlockType::$name => {
                const $index: usize = BlockType::$name as usize;
                #[inline(always)]
                fn $decode<S: Simd, K: Sink<S>>(decoder: &mut Decoder<'_, S, K, $index>) {
                    decoder.$decoder();
                }
                $body
            })*
            _ => $other,
        }
    };
}
pub(super) use with_decoder;

/// The decoders.
impl<S: Simd, K: Sink<S>, const TYPE: usize> Decoder<'_, S, K, TYPE> {
    #[inline(always)]
    pub(super) fn q4_0(&mut self) {
        let words = self.read(-2);
        self.sink.float(0, words[0], 1);
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    pub(super) fn q4_1(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    pub(super) fn q5_0(&mut self) {
        let words = self.read(-2);
        self.sink.float(0, words[0], 1);
        self.write_five_bits(&words[1..]);
    }

    #[inline(always)]
    pub(super) fn q5_1(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        self.write_five_bits(&words[1..]);
    }

    #[inline(always)]
    pub(super) fn q8_0(&mut self) {
        self.sink.float(0, self.read(0)[0], 0);
        let words = self.read(2);
        unroll!(on S: quad in 8 => { self.write_codes(quad, self.s.flip_wide(self.raise(words[quad]))); });
    }

    #[inline(always)]
    pub(super) fn q2_k(&mut self) {
        let scales = self.read(0);
        unroll!(on S: quad in 8 => { self.sink.scales(quad, self.field(scales[quad / 2], 4, quad % 2)); });
        self.write_floats(self.read(80)[0]);
        self.write_two_bits(16);
    }

    #[inline(always)]
    pub(super) fn q3_k(&mut self) {
        let (scales, tops) = (self.read(96), self.read(0));
        self.sink.float(0, scales[3], 0);
        unroll!(quad in 4 => {
            let low = self.field(scales[quad % 2], 4, quad / 2);
            self.sink.scales(quad, self.join(low, 4, (scales[2], 2, quad)));
        });
        unroll!(run in 2 => {
            let words = self.read(32 + 32 * run as isize);
            unroll!(place in 4 => {
                unroll!(on S: word in 8 => {
                    let codes = self.join(self.field(words[word], 2, place), 2, (tops[word], 1, 4 * run + place));
                    self.write_codes(32 * run + 8 * place + word, codes);
                });
            });
        });
    }

    #[inline(always)]
    pub(super) fn q4_k(&mut self) {
        self.write_six_bit_header();
        for run in 0..4 {
            let words = self.read(16 + 32 * run as isize);
            unroll!(place in 2 => {
                unroll!(on S: word in 8 => { self.write_codes(16 * run + 8 * place + word, self.field(words[word], 4, place)); });
            });
        }
    }

    #[inline(always)]
    pub(super) fn q5_k(&mut self) {
        self.write_six_bit_header();
        let tops = self.read(16);
        for run in 0..4 {
            let words = self.read(48 + 32 * run as isize);
            unroll!(place in 2 => {
                unroll!(on S: word in 8 => {
                    let codes = self.join(self.field(words[word], 4, place), 4, (tops[word], 1, 2 * run + place));
                    self.write_codes(16 * run + 8 * place + word, codes);
                });
            });
        }
    }

    #[inline(always)]
    pub(super) fn q6_k(&mut self) {
        let scales = self.read(192);
        self.sink.float(0, scales[4], 0);
        unroll!(quad in 4 => { self.sink.scales(quad, self.raise(scales[quad])); });
        for half in 0..2 {
            let tops = self.read(128 + 32 * half as isize);
            unroll!(run in 2 => {
                let words = self.read((64 * half + 32 * run) as isize);
                unroll!(place in 2 => {
                    unroll!(on S: word in 8 => {
                        let codes = self.join(self.field(words[word], 4, place), 4, (tops[word], 2, 2 * place + run));
                        self.write_codes(32 * half + 16 * place + 8 * run + word, codes);
                    });
                });
            });
        }
    }

    #[inline(always)]
    pub(super) fn iq4_xs(&mut self) {
        let (s, header) = (self.s, self.read(0));
        self.sink.float(0, header[0], 0);
        unroll!(quad in 2 => {
            let (low, top) = (self.spread(header[1], 4, quad), self.spread(header[0], 2, 2 + quad));
            self.sink.scales(quad, s.or(low, s.shift_left(top, 4)));
        });
        for run in 0..4 {
            let words = self.read(8 + 32 * run as isize);
            unroll!(half in 2 => { self.write_nibbles(16 * run + 8 * half, &words[4 * half..]); });
        }
    }

    #[inline(always)]
    pub(super) fn tq2_0(&mut self) {
        self.sink.float(0, self.read(64)[0], 0);
        self.write_two_bits(0);
    }

    #[inline(always)]
    pub(super) fn mxfp4(&mut self) {
        let (s, words) = (self.s, self.read(-3));
        // Zeros come with a subnormal scale, which would be slow, and any other serves them.
        let any = s.or(s.or(words[1], words[2]), s.or(words[3], words[4]));
        let magnitudes = s.to_float(s.and(any, s.splat_word(0x77 * BYTES)));
        let (one, power) = (s.as_float(s.splat_word(128)), s.as_float(s.shift_right(words[0], 24)));
        self.sink.power(s.as_words(s.if_less(magnitudes, s.splat(1.0), one, power)));
        self.write_nibbles(0, &words[1..]);
    }

    #[inline(always)]
    pub(super) fn q2_0(&mut self) {
        let words = self.read(-2);
        self.sink.float(0, words[0], 1);
        unroll!(word in 4 => {
            unroll!(byte in 4 => { self.write_codes(4 * word + byte, self.spread(words[1 + word], 2, byte)); });
        });
    }

    #[inline(always)]
    pub(super) fn q1_0(&mut self) {
        let words = self.read(-2);
        self.sink.float(0, words[0], 1);
        for word in 0..4 {
            unroll!(on S: quad in 8 => { self.write_codes(8 * word + quad, self.spread_bits(words[1 + word], quad, 1)); });
        }
    }

    /// A byte is a fraction of 256, whose first five digits in base 3 are codes. The first 32 bytes
    /// give all their first digits, then their second, and so on. Runs of 16 and of 4 follow.
    #[inline(always)]
    pub(super) fn tq1_0(&mut self) {
        let (first, last) = (self.read(0), self.read(32));
        self.sink.float(0, last[5], 0);
        let mut fifths = first;
        for word in 0..8 {
            fifths[word] = self.write_four_digits(first[word], word, 8);
        }
        unroll!(on S: word in 8 => { self.write_codes(32 + word, fifths[word]); });
        for word in 0..4 {
            let fifth = self.write_four_digits(last[word], 40 + word, 4);
            self.write_codes(56 + word, fifth);
        }
        self.write_four_digits(last[4], 60, 1);
    }

    #[inline(always)]
    pub(super) fn nvfp4(&mut self) {
        let (s, scales, words) = (self.s, self.read(0)[0], self.read(4));
        // ggml takes a scale of 0x7f, and no other, as zero. This finds bytes that are equal to it.
        let others = s.xor(scales, s.splat_word(0x7f * BYTES));
        let carried =
            s.add_words(s.and(others, s.splat_word(0x7f * BYTES)), s.splat_word(0x7f * BYTES));
        let differs = s.byte_fields(s.or(carried, others), 7, BYTES);
        self.sink.scales(0, s.and(scales, s.mul_words(differs, s.splat_word(0x7f))));
        for half in 0..2 {
            unroll!(on S: quad in 8 => {
                self.write_codes(8 * half + quad, self.field(words[4 * half + quad / 4 * 2 + quad % 2], 4, quad / 2 % 2));
            });
        }
    }
}

/// What several types share.
impl<S: Simd, K: Sink<S>, const TYPE: usize> Decoder<'_, S, K, TYPE> {
    /// 32 codes from four words: all of their lower nibbles, and then the upper.
    #[inline(always)]
    fn write_nibbles(&mut self, first: usize, words: &[S::I32]) {
        unroll!(on S: quad in 8 => { self.write_codes(first + quad, self.field(words[quad % 4], 4, quad / 4)); });
    }

    /// The same after a word that has each code's fifth bit.
    #[inline(always)]
    fn write_five_bits(&mut self, words: &[S::I32]) {
        unroll!(on S: quad in 8 => {
            let tops = self.spread_bits(words[0], quad, 4);
            self.write_codes(quad, self.s.or(self.field(words[1 + quad % 4], 4, quad / 4), tops));
        });
    }

    /// The `quad`-th four of each word's bits, each at the bit `to` of its own byte.
    #[inline(always)]
    fn spread_bits(&self, words: S::I32, quad: usize, to: u32) -> S::I32 {
        let s = self.s;
        let copies = s.mul_words(s.field(words, 4 * quad as u32, 4), s.splat_word(COPIES << to));
        s.and(copies, s.splat_word(BYTES << to))
    }

    /// 256 codes of two bits from `start` on. Each run of 32 bytes gives its lowest fields first.
    #[inline(always)]
    fn write_two_bits(&mut self, start: isize) {
        for run in 0..2 {
            let words = self.read(start + 32 * run as isize);
            unroll!(place in 4 => {
                unroll!(on S: word in 8 => { self.write_codes(32 * run + 8 * place + word, self.field(words[word], 2, place)); });
            });
        }
    }

    /// Two floats, and eight scales and biases in three words. The first four of each have a byte's
    /// low bits, and the others borrow those bytes' top two.
    #[inline(always)]
    fn write_six_bit_header(&mut self) {
        let words = self.read(0);
        self.write_floats(words[0]);
        unroll!(which in 2 => {
            self.sink.scales(which, self.field(words[1 + which], 6, 0));
            self.sink.scales(2 + which, self.join(self.field(words[3], 4, which), 4, (words[1 + which], 2, 3)));
        });
    }

    /// The `place`-th field of `bits` bits in each byte.
    #[inline(always)]
    pub(super) fn field(&self, words: S::I32, bits: usize, place: usize) -> S::I32 {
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
    pub(super) fn spread(&self, words: S::I32, bits: u32, quad: usize) -> S::I32 {
        let s = self.s;
        let four = s.field(words, 4 * bits * quad as u32, 4 * bits);
        let twos = s.and(
            s.or(four, s.shift_left(four, 16 - 2 * bits)),
            s.splat_word(((1 << (2 * bits)) - 1) * 0x0001_0001),
        );
        s.and(s.or(twos, s.shift_left(twos, 8 - bits)), s.splat_word(((1 << bits) - 1) * BYTES))
    }

    /// Writes each byte's first four digits in base 3 to quads that are `step` apart, and returns
    /// its fifth.
    #[inline(always)]
    fn write_four_digits(&mut self, bytes: S::I32, first: usize, step: usize) -> S::I32 {
        const EARLIER: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
        const LATER: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
        let s = self.s;
        let halves = &mut [bytes, s.shift_right(bytes, 8)];
        unroll!(pair in 2 => {
            let digits = carry_out(s, halves, 9);
            self.write_codes(first + step * 2 * pair, s.look_up(digits, EARLIER));
            self.write_codes(first + step * (2 * pair + 1), s.look_up(digits, LATER));
        });
        carry_out(s, halves, 3)
    }

    /// Signed bytes, as codes whose zero is 128.
    #[inline(always)]
    fn raise(&self, words: S::I32) -> S::I32 {
        self.s.xor(words, self.s.splat_word(0x80 * BYTES))
    }
}

/// Multiplies fractions of 256 by `factor`, and returns the whole parts. The even and the odd bytes
/// each have 16 bits, in one of the `halves`.
#[inline(always)]
fn carry_out<S: Simd>(s: S, halves: &mut [S::I32; 2], factor: u32) -> S::I32 {
    reused!(s => {
        let (fractions, wholes) = (s.splat_word(0x00ff_00ff), s.splat_word(0xff00_ff00));
        unroll!(half in 2 => {
            halves[half] = s.mul_words(s.and(halves[half], fractions), s.splat_word(factor));
        });
        s.or(s.shift_right(s.and(halves[0], wholes), 8), s.and(halves[1], wholes))
    })
}
