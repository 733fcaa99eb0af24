//! The decoders of ggml's lattice types. A run of four or eight weights is an entry of a grid,
//! with a sign for each.
//!
//! All of them make eight weights at a time, as one word. Byte `j` has weight `j` in its lower
//! nibble and weight `j + 4` in its upper. A nibble has the sign in its lowest bit, and above that
//! the rank of the magnitude, so it is an index into the type's table.

use spinpark_kernels::isa::Simd;
use spinpark_kernels::layout::Indices;
use spinpark_kernels::tile::Sink;
use spinpark_kernels::unroll::{reused, unroll};

use super::decoders::{BYTES, COPIES};
use super::reader::Decoder;

/// The lowest bit of each nibble.
const SIGNS: u32 = 0x1111_1111;

/// The grids' entries, as words without signs. They are part of ggml's formats, and `grids.py`
/// takes them from its `gguf` package.
const GRIDS: &[u8] = include_bytes!("grids.bin");

static IQ1: [u32; 2048] = grid(0);
static IQ2_XXS: [u32; 256] = grid(2048);
static IQ2_XS: [u32; 512] = grid(2304);
static IQ2_S: [u32; 1024] = grid(2816);
/// These have four weights, in the lower nibbles.
static IQ3_XXS: [u32; 256] = grid(3840);
static IQ3_S: [u32; 512] = grid(4096);

const fn grid<const N: usize>(first: usize) -> [u32; N] {
    let (words, mut grid, mut index) = (GRIDS.as_chunks().0, [0; N], 0);
    while index < N {
        grid[index] = u32::from_le_bytes(words[first + index]);
        index += 1;
    }
    grid
}

impl<S: Simd, K: Sink<S>, const TYPE: usize> Decoder<'_, S, K, TYPE> {
    /// For each 32 weights: four bytes of indices, and 16 bits. Those are three more for each
    /// index, the scale, and one sign for all.
    #[inline(always)]
    pub(super) fn iq1_s(&mut self) {
        let (s, lows, rest) = (self.s, self.read(2), self.read(30));
        self.sink.float(0, self.read(0)[0], 0);
        unroll!(quad in 2 => {
            let (first, second) = (rest[1 + 2 * quad], rest[2 + 2 * quad]);
            let four = [s.shift_right(first, 12), s.shift_right(first, 28), s.shift_right(second, 12), s.shift_right(second, 28)];
            self.write_odd_scales(quad, self.lowest_fields(four, 3));
        });
        let indices = &joined_indices(s, &lows, &rest[1..], (3, 16));
        for (group, indices) in indices.iter().enumerate() {
            let sign = s.field(rest[1 + group / 2], 16 * (group as u32 % 2) + 15, 1);
            let signs = s.mul_words(sign, s.splat_word(SIGNS));
            unroll!(on S: run in 4 => {
                self.write_eight(4 * group + run, indices[run % 2].entries(s, &IQ1, run / 2), signs);
            });
        }
    }

    /// A byte for each index, and then a nibble with three more bits and the sign. Last come four
    /// times 16 bits, each with four scales and a quarter of the float.
    #[inline(always)]
    pub(super) fn iq1_m(&mut self) {
        let (s, lows, rest) = (self.s, self.read(0), self.read(32));
        let mut float = s.splat_word(0);
        unroll!(quad in 4 => {
            let bits = s.shift_right(rest[4 + quad / 2], 16 * (quad as u32 % 2));
            self.write_odd_scales(quad, self.spread(bits, 3, 0));
            float = s.or(float, s.shift_left(s.field(bits, 12, 4), 4 * quad as u32));
        });
        self.sink.float(0, float, 0);
        let indices = &joined_indices(s, &lows, &rest, (4, 16));
        for (group, indices) in indices.iter().enumerate() {
            let highs = s.shift_right(rest[group / 2], 16 * (group as u32 % 2));
            unroll!(on S: run in 4 => {
                let signs = s.mul_words(s.field(highs, 4 * run as u32 + 3, 1), s.splat_word(SIGNS));
                self.write_eight(4 * group + run, indices[run % 2].entries(s, &IQ1, run / 2), signs);
            });
        }
    }

    /// For each 32 weights: a word of four indices, and a word of their signs and the scale.
    #[inline(always)]
    pub(super) fn iq2_xxs(&mut self) {
        let s = self.s;
        self.sink.float(0, self.read(0)[0], 0);
        for half in 0..2 {
            let words = self.read(2 + 32 * half as isize);
            self.write_top_scales(half, [words[1], words[3], words[5], words[7]]);
            let indices = Indices::of_each(s, &words);
            for group in 0..4 {
                unroll!(on S: run in 4 => {
                    let entry = indices[2 * group].entries(s, &IQ2_XXS, run);
                    self.write_eight(16 * half + 4 * group + run, entry, even_signs(s, words[2 * group + 1], 7 * run));
                });
            }
        }
    }

    /// For each eight weights, 9 bits of index and 7 of signs. Then come the scales.
    #[inline(always)]
    pub(super) fn iq2_xs(&mut self) {
        let s = self.s;
        self.sink.float(0, self.read(0)[0], 0);
        let scales = self.read(66);
        unroll!(quad in 4 => { self.write_odd_scales(quad, self.spread(scales[quad / 2], 4, quad % 2)); });
        for half in 0..2 {
            let words = self.read(2 + 32 * half as isize);
            let indices = Indices::of_each(s, &words);
            for group in 0..4 {
                unroll!(on S: run in 4 => {
                    let signs = even_signs(s, words[2 * group + run / 2], 16 * (run % 2) + 9);
                    self.write_eight(16 * half + 4 * group + run, indices[2 * group + run / 2].entries(s, &IQ2_XS, run), signs);
                });
            }
        }
    }

    /// A byte for each index, a bit for each sign, two more bits for each index, and the scales.
    #[inline(always)]
    pub(super) fn iq2_s(&mut self) {
        let (s, lows, signs, rest) = (self.s, self.read(2), self.read(34), self.read(66));
        self.sink.float(0, self.read(0)[0], 0);
        unroll!(quad in 4 => { self.write_odd_scales(quad, self.spread(rest[2 + quad / 2], 4, quad % 2)); });
        let indices = &joined_indices(s, &lows, &rest, (2, 8));
        for (group, indices) in indices.iter().enumerate() {
            unroll!(on S: run in 4 => {
                let entry = indices[run % 2].entries(s, &IQ2_S, run / 2);
                self.write_eight(4 * group + run, entry, byte_signs(s, signs[group], run));
            });
        }
    }

    /// A byte for each index. Then, for each 32 weights, a word of their signs and the scale.
    #[inline(always)]
    pub(super) fn iq3_xxs(&mut self) {
        let (s, signs) = (self.s, self.read(66));
        self.sink.float(0, self.read(0)[0], 0);
        unroll!(quad in 2 => {
            self.write_top_scales(quad, [signs[4 * quad], signs[4 * quad + 1], signs[4 * quad + 2], signs[4 * quad + 3]]);
        });
        for half in 0..2 {
            let words = self.read(2 + 32 * half as isize);
            let indices = Indices::of_each(s, &words);
            for group in 0..4 {
                unroll!(on S: run in 4 => {
                    let own = &indices[2 * group + run / 2];
                    let entries = self.two_entries(&IQ3_XXS, [(own, 2 * run), (own, 2 * run + 1)]);
                    self.write_eight(16 * half + 4 * group + run, entries, even_signs(s, signs[4 * half + group], 7 * run));
                });
            }
        }
    }

    /// A byte for each index, one more bit for each, a bit for each sign, and the scales.
    #[inline(always)]
    pub(super) fn iq3_s(&mut self) {
        let (s, highs, signs, scales) = (self.s, self.read(66), self.read(74), self.read(106)[0]);
        self.sink.float(0, self.read(0)[0], 0);
        unroll!(quad in 2 => { self.write_odd_scales(quad, self.spread(scales, 4, quad)); });
        for half in 0..2 {
            let lows = self.read(2 + 32 * half as isize);
            let indices = joined_indices(s, &lows, &highs[half..], (1, 4));
            for group in 0..4 {
                unroll!(on S: run in 4 => {
                    let [even, odd] = &indices[2 * group + run / 2];
                    let entries = self.two_entries(&IQ3_S, [(even, run), (odd, run)]);
                    self.write_eight(16 * half + 4 * group + run, entries, byte_signs(s, signs[4 * half + group], run));
                });
            }
        }
    }
}

/// What the lattice types share.
impl<S: Simd, K: Sink<S>, const TYPE: usize> Decoder<'_, S, K, TYPE> {
    /// Eight weights from two entries of four. Each is at a place among some indices.
    #[inline(always)]
    fn two_entries<const N: usize>(
        &self,
        grid: &[u32; N],
        [first, second]: [(&Indices<N>, usize); 2],
    ) -> S::I32 {
        let s = self.s;
        s.or(
            first.0.entries(s, grid, first.1),
            s.shift_left(second.0.entries(s, grid, second.1), 4),
        )
    }

    #[inline(always)]
    fn write_eight(&mut self, run: usize, magnitudes: S::I32, signs: S::I32) {
        let nibbles = self.s.or(magnitudes, signs);
        unroll!(half in 2 => { self.write_codes(2 * run + half, self.field(nibbles, 4, half)); });
    }

    /// The lowest `bits` of four words, in a byte each.
    #[inline(always)]
    fn lowest_fields(&self, four: [S::I32; 4], bits: u32) -> S::I32 {
        let (s, mut bytes) = (self.s, self.s.splat_word(0));
        unroll!(byte in 4 => { bytes = s.or(bytes, s.shift_left(s.field(four[byte], 0, bits), 8 * byte as u32)); });
        bytes
    }

    /// Four scales that are the top nibbles of four words.
    #[inline(always)]
    fn write_top_scales(&mut self, quad: usize, mut four: [S::I32; 4]) {
        unroll!(word in 4 => { four[word] = self.s.shift_right(four[word], 28); });
        self.write_odd_scales(quad, self.lowest_fields(four, 4));
    }

    /// A stored scale `c` stands for `2c + 1`.
    #[inline(always)]
    fn write_odd_scales(&mut self, quad: usize, stored: S::I32) {
        let s = self.s;
        self.sink.scales(quad, s.or(s.shift_left(stored, 1), s.splat_word(BYTES)));
    }
}

/// Indices whose low bytes are in `lows`. Each word there has `bits` bits of `highs`, which give
/// its four indices a field of `step` bits each. Of those four, the first and the third come
/// together, and then the second and the fourth.
#[inline(always)]
fn joined_indices<S: Simd, const N: usize>(
    s: S,
    lows: &[S::I32; 8],
    highs: &[S::I32],
    (step, bits): (u32, usize),
) -> [[Indices<N>; 2]; 8] {
    let (mut indices, bytes) = ([[Indices::default(); 2]; 8], s.splat_word(0x00ff_00ff));
    for word in 0..8 {
        let highs = s.shift_right(highs[word * bits / 32], (word * bits % 32) as u32);
        let later_two = s.shift_left(s.shift_right(highs, 2 * step), 16);
        let halves = s.or(s.field(highs, 0, 2 * step), later_two);
        let even = s.or(s.and(lows[word], bytes), s.shift_left(halves, 8));
        let odd_highs = s.and(s.shift_left(halves, 8 - step), s.splat_word(0xff00_ff00));
        let odd = s.or(s.and(s.shift_right(lows[word], 8), bytes), odd_highs);
        indices[word] = [Indices::new(s, even), Indices::new(s, odd)];
    }
    indices
}

/// The seven signs from `bit` on, in their nibbles.
#[inline(always)]
fn seven_signs<S: Simd>(s: S, words: S::I32, bit: usize) -> S::I32 {
    s.and(s.mul_words(s.field(words, bit as u32, 7), s.splat_word(COPIES)), s.splat_word(SIGNS))
}

/// The same with an eighth, which makes the number of negative weights even.
#[inline(always)]
fn even_signs<S: Simd>(s: S, words: S::I32, bit: usize) -> S::I32 {
    reused!(s => {
        let seven = seven_signs(s, words, bit);
        // The product's top nibble is the sum of all nibbles.
        s.or(seven, s.and(s.mul_words(seven, s.splat_word(SIGNS)), s.splat_word(1 << 28)))
    })
}

/// The eight signs in one `byte`.
#[inline(always)]
fn byte_signs<S: Simd>(s: S, words: S::I32, byte: usize) -> S::I32 {
    reused!(s => {
        let eighth = s.shift_left(s.field(words, 8 * byte as u32 + 7, 1), 28);
        s.or(seven_signs(s, words, 8 * byte), eighth)
    })
}
