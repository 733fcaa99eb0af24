//! Integer codes of 2 to 8 bits, packed with no bit to spare.
//!
//! A *quad* is four consecutive k, one in each byte of a column's word, as a dot-product
//! instruction takes them. Eight quads of `b` bits fill `b` lines. Each line holds as many whole
//! quads as fit, from the low bits up, and the other quads share the bits that are left at the top.

use std::ops::RangeInclusive;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::isa::Simd;
use crate::line::Line;
use crate::unroll::{reused, unroll};

/// k is padded to a multiple of this, which fills whole lines at any width.
pub const CODE_RUN: usize = 32;

/// A [`CodeLayout`], as a value.
#[derive(Clone, Copy, Debug)]
pub enum Codes {
    /// 2 to 6, or 8.
    Bits(usize),
    /// Values below 128, in a byte each. Narrower codes are unpacked to these.
    NarrowBytes,
    /// Two bits for −1, 0 or 1, where all columns have one scale.
    Signs,
    /// Four bits, which stand for the entries of a table.
    Table(&'static [u8; 16]),
}

impl Codes {
    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Bits(bits) => bits,
            Self::NarrowBytes => 8,
            Self::Signs => 2,
            Self::Table(_) => 4,
        }
    }

    /// Whether the values are *wide*: they can reach 128 or more. Others are *narrow*.
    #[inline(always)]
    pub const fn is_wide(self) -> bool {
        match self {
            Self::Bits(bits) => bits == 8,
            Self::NarrowBytes | Self::Signs => false,
            Self::Table(table) => u128::from_ne_bytes(*table) & (u128::MAX / 0xff * 0x80) != 0,
        }
    }

    /// How far a value can be from `zero`.
    pub const fn reach(self, zero: u8) -> usize {
        let (mut largest, mut index) = (0, 0);
        while index < 1 << self.bits() {
            let value = match self {
                Self::Table(table) => table[index],
                _ => index as u8,
            };
            if value.abs_diff(zero) > largest {
                largest = value.abs_diff(zero);
            }
            index += 1;
        }
        largest as usize
    }

    /// What each value of four bits stands for.
    #[inline(always)]
    pub fn table(self) -> &'static [u8; 16] {
        match self {
            Self::Table(table) => table,
            _ => &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
        }
    }

    /// The same values in a byte each.
    #[inline(always)]
    pub const fn in_bytes(self) -> Self {
        if self.is_wide() { Self::Bits(8) } else { Self::NarrowBytes }
    }

    /// The lines that hold `depth` values of k.
    #[inline(always)]
    pub const fn lines(self, depth: usize) -> usize {
        depth / CODE_RUN * self.bits()
    }
}

/// Evaluates `$body` with `$name` as the layout that a [`Codes`] stands for.
#[macro_export]
macro_rules! with_codes {
    ($name:ident = $codes:expr => $body:expr) => {{
        use $crate::layout::{Bits, Codes, Looked, NarrowBytes, Signs, WideBytes};
        match $codes {
            Codes::Bits(2) => {
                type $name = Bits<2>;
                $body
            }
            Codes::Bits(3) => {
                type $name = Bits<3>;
                $body
            }
            Codes::Bits(4) => {
                type $name = Bits<4>;
                $body
            }
            Codes::Bits(5) => {
                type $name = Bits<5>;
                $body
            }
            Codes::Bits(6) => {
                type $name = Bits<6>;
                $body
            }
            Codes::Bits(_) => {
                type $name = WideBytes;
                $body
            }
            Codes::NarrowBytes => {
                type $name = NarrowBytes;
                $body
            }
            Codes::Signs => {
                type $name = Signs;
                $body
            }
            table if table.is_wide() => {
                type $name = Looked<true>;
                $body
            }
            _ => {
                type $name = Looked<false>;
                $body
            }
        }
    }};
}
pub use with_codes;

pub struct Bits<const BITS: usize>;
/// As [`Bits`], in blocks whose dot products could overflow a 16-bit accumulator.
pub struct InLongBlocks<const BITS: usize>;
pub struct Signs;
pub struct WideBytes;
pub struct Looked<const WIDE: bool>;

pub type NarrowBytes = Bits<8>;

impl<const BITS: usize> CodeLayout for Bits<BITS> {
    const BITS: usize = BITS;
    const BLOCKS: RangeInclusive<usize> = match BITS {
        4 => 32..=64,
        5 => 32..=32,
        8 => 16..=256,
        _ => 32..=256,
    };
}

impl<const BITS: usize> CodeLayout for InLongBlocks<BITS> {
    const BITS: usize = BITS;
    const IN_LONG_BLOCKS: bool = true;
}

impl CodeLayout for Signs {
    const BITS: usize = 2;
    const NEEDS_MASK: bool = false;

    #[inline(always)]
    fn factors<S: Simd>(s: S, scale: S::F32, _: u8) -> [S::F32; 2] {
        const SIGNS: [f32; 16] =
            [-1., 0., 1., 0., -1., 0., 1., 0., -1., 0., 1., 0., -1., 0., 1., 0.];
        [s.mul(scale, s.floats(&SIGNS)); 2]
    }

    #[inline(always)]
    fn weights<S: Simd>(s: S, quad: S::I32, byte: usize, [four, _]: [S::F32; 2]) -> S::F32 {
        s.pick(four, s.shift_right(quad, 8 * byte as u32))
    }
}

impl CodeLayout for WideBytes {
    const BITS: usize = 8;
    const WIDE: bool = true;
}

impl<const WIDE: bool> CodeLayout for Looked<WIDE> {
    const BITS: usize = 4;
    const WIDE: bool = WIDE;
    const LOOKS_UP: bool = true;
    const BLOCKS: RangeInclusive<usize> = 32..=32;

    /// Does not fold `zero` into a bias: MXFP4's largest scales times `zero` would overflow.
    #[inline(always)]
    fn factors<S: Simd>(s: S, scale: S::F32, zero: u8) -> [S::F32; 2] {
        [scale, s.splat(zero.into())]
    }

    #[inline(always)]
    fn weights<S: Simd>(s: S, quad: S::I32, byte: usize, [scale, zero]: [S::F32; 2]) -> S::F32 {
        s.mul(scale, s.sub(s.to_float(s.field(quad, 8 * byte as u32, 8)), zero))
    }
}

pub trait CodeLayout: 'static {
    const BITS: usize;
    const WIDE: bool = false;
    const LOOKS_UP: bool = false;
    /// Whether `weights` needs the other codes cleared from a quad's bytes.
    const NEEDS_MASK: bool = true;

    /// The lengths of `Int8`'s blocks that tiles are compiled for.
    const BLOCKS: RangeInclusive<usize> = 32..=64;
    const IN_LONG_BLOCKS: bool = false;

    /// The quads after which the layout repeats, and the lines that they fill.
    const QUADS: usize = if Self::BITS % 2 == 0 { 4 } else { 8 };
    const LINES: usize = Self::BITS * Self::QUADS / 8;

    const PIECES: [[Piece; MAX_PIECES]; 8] = pieces(Self::BITS, Self::LINES);

    /// What `read` takes: the table of `codes`, with its entries as they would be stored.
    #[inline(always)]
    fn table<S: Simd>(s: S, codes: Codes) -> [u8; 16] {
        let mut line = [Line::default()];
        if const { Self::LOOKS_UP } {
            cast_slice_mut(&mut line)[..16].copy_from_slice(codes.table());
        }
        if const { Self::LOOKS_UP && Self::WIDE } {
            line = [s.line(s.flip_wide(s.words(&line[0])))];
        }
        cast_slice(&line).as_chunks().0[0]
    }

    /// The values of the `quad`-th quad in the `LINES` lines from `first` on.
    ///
    /// # Safety
    /// Those lines can be read.
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, first: *const Line, quad: usize, table: &[u8; 16]) -> S::I32 {
        reused!(s => {
            let mut codes = s.splat_word(0);
            unroll!(index in 3 below if 8 % Self::BITS == 0 { 1 } else { MAX_PIECES } => {
                let Piece { line, from, to, mask } = Self::PIECES[quad][index];
                // SAFETY: as the caller promises.
                let words = s.words(unsafe { &*first.add(line) });
                codes = s.or(codes, s.byte_fields(words, from - to, mask));
            });
            let stored = if const { Self::LOOKS_UP } { s.look_up(codes, *table) } else { codes };
            if const { Self::WIDE } { s.flip_wide(stored) } else { stored }
        })
    }

    /// What `weights` takes where there are no biases. Making `−zero · scale` a bias is exact, and
    /// saves subtracting `zero` from each code.
    #[inline(always)]
    fn factors<S: Simd>(s: S, scale: S::F32, zero: u8) -> [S::F32; 2] {
        [scale, s.mul(scale, s.splat(-f32::from(zero)))]
    }

    /// The weights of one of a quad's k.
    #[inline(always)]
    fn weights<S: Simd>(s: S, quad: S::I32, byte: usize, [scale, bias]: [S::F32; 2]) -> S::F32 {
        reused!(s => s.mul_add(scale, s.to_float(s.field(quad, 8 * byte as u32, 8)), bias))
    }

    /// Puts codes in the zeroed place from which `read` takes them.
    #[inline(always)]
    fn write<S: Simd>(s: S, lines: &mut [S::I32; 8], quad: usize, codes: S::I32) {
        let codes = if const { Self::WIDE } { s.flip_wide(codes) } else { codes };
        unroll!(index in 3 below if 8 % Self::BITS == 0 { 1 } else { MAX_PIECES } => {
            let Piece { line, from, to, mask } = Self::PIECES[quad][index];
            lines[line] = s.or(lines[line], s.shift_left(s.and(codes, s.splat_word(mask)), from - to));
        });
    }
}

const MAX_PIECES: usize = 3;

/// Some bits of each of a quad's codes: where they lie in a line's bytes, and in the codes.
#[derive(Clone, Copy)]
pub struct Piece {
    line: usize,
    from: u32,
    to: u32,
    /// Of the bits in the codes. 0 for a piece that is not needed.
    mask: u32,
}

const fn pieces(bits: usize, lines: usize) -> [[Piece; MAX_PIECES]; 8] {
    const fn piece(line: usize, from: usize, to: usize, len: usize) -> Piece {
        Piece {
            line,
            from: from as u32,
            to: to as u32,
            mask: (((1 << len) - 1) << to) * 0x0101_0101,
        }
    }
    let (whole, spare) = (8 / bits, 8 % bits);
    let mut all = [[piece(0, 0, 0, 0); MAX_PIECES]; 8];
    let (mut quad, mut spare_used) = (0, 0);
    while quad < whole * lines {
        all[quad][0] = piece(quad / whole, quad % whole * bits, 0, bits);
        quad += 1;
    }
    while quad < 8 * lines / bits {
        let (mut index, mut to) = (0, 0);
        while to < bits {
            let left_in_line = spare - spare_used % spare;
            let len = if left_in_line < bits - to { left_in_line } else { bits - to };
            all[quad][index] = piece(spare_used / spare, 8 - left_in_line, to, len);
            (index, to, spare_used) = (index + 1, to + len, spare_used + len);
        }
        quad += 1;
    }
    all
}
