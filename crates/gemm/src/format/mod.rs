//! The format axis: how weights lie in memory, and how a line of them becomes vectors.
//!
//! A *panel* is 16 output columns over all of k, and panels follow one another. A panel is a run
//! of *groups*, each some header lines and then lines of weights. In a line, every column has 32
//! bits, which hold one or more consecutive k. Rows and columns past the edge are padding.

mod affine;
mod codes;
mod dense;
mod edge;
mod ternary;

pub(crate) use affine::AffineFormat;
pub(crate) use codes::pack_column;
pub(crate) use dense::{DenseFormat, Packed};
pub(crate) use edge::{edge_columns, edge_lines, pack_edge};
pub(crate) use ternary::TernaryFormat;

use crate::element::Dtype;
use crate::isa::Simd;
use crate::lines::Line;

/// `Precision::F32` sums each run of this many k from zero, then adds those sums in order.
/// Shorter blocks would be a little more accurate, and measurably slower. It is part of the result.
pub(crate) const BLOCK: usize = 512;

pub(crate) trait Format: Copy + Sync {
    /// How many k a line holds.
    const PER_LINE: usize;

    /// Floats, which have no groups and take at most one instruction to decode.
    const IS_DENSE: bool = false;

    /// What a group's header says, in registers.
    type Header<S: Simd>: Copy;

    /// Up to this many rows, decoding anew in each tile beats decoding once into scratch.
    #[inline(always)]
    fn max_decoding_rows<S: Simd>() -> usize {
        S::MAX_DECODING_ROWS
    }

    /// k is padded to a multiple of this.
    fn padding(self) -> usize;

    /// How many k share a header. It divides [`BLOCK`].
    #[inline(always)]
    fn group(self) -> usize {
        BLOCK
    }

    #[inline(always)]
    fn header_lines(self) -> usize {
        0
    }

    /// The format of an expert whose matrix has this scale, where formats have one.
    #[inline(always)]
    fn scaled(self, _scale: f32) -> Self {
        self
    }

    /// Reads the `header_lines` at the start of `lines`.
    fn header<S: Simd>(self, s: S, lines: &[Line]) -> Self::Header<S>;

    /// The weights of the line's `index`-th k.
    fn decode<S: Simd>(s: S, header: Self::Header<S>, line: &Line, index: usize) -> S::F32;

    /// The lines that hold a panel's first `depth` values of k, a multiple of the padding.
    #[inline(always)]
    fn lines(self, depth: usize) -> usize {
        // Groups are powers of two, and a division here would show in small products.
        let groups = (depth + self.group() - 1) >> self.group().trailing_zeros();
        groups * self.header_lines() + depth / Self::PER_LINE
    }
}

/// A format of small integer codes, which can also be multiplied by 8-bit activations.
pub(crate) trait Coded: Format {
    /// The code that the dot product takes as zero.
    fn zero(self) -> u8;

    /// How many k are summed in integers at a time. It divides the group.
    fn block(self) -> usize;

    /// Whether a row of activations has one scale, instead of one for each block.
    const ROW_SCALE: bool;

    /// The least magnitude that is scaled up to 127.
    const SMALLEST_RANGE: f32;

    /// Adds one block's dot product to `total`.
    fn fold<S: Simd>(
        s: S,
        header: Self::Header<S>,
        total: S::F32,
        dot: S::F32,
        x: XBlock,
    ) -> S::F32;

    /// Turns the total of all blocks into the result.
    #[inline(always)]
    fn finish<S: Simd>(self, _s: S, total: S::F32, _x: XBlock) -> S::F32 {
        total
    }
}

/// What precedes each block of quantized activations.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct XBlock {
    /// See [`Simd::dot_seed`].
    pub(crate) seed: u32,
    pub(crate) scale: f32,
    /// Of the activations before they were quantized.
    pub(crate) sum: f32,
}

impl XBlock {
    pub(crate) const WORDS: usize = 3;

    /// The words in a quantized row of `depth` activations.
    #[inline(always)]
    pub(crate) fn row_words(depth: usize, block: usize) -> usize {
        ((depth + block - 1) >> block.trailing_zeros()) * Self::WORDS + depth / 4
    }
}

/// Any one format.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout {
    Dense(Dtype),
    Affine4(AffineFormat<4>),
    Affine8(AffineFormat<8>),
    Ternary,
}

/// Evaluates `$body` with `$format` bound to a layout's format.
macro_rules! with_format {
    ($format:ident = $layout:expr => $body:expr) => {{
        use $crate::element::Dtype;
        use $crate::format::{DenseFormat, Layout, TernaryFormat};
        match $layout {
            Layout::Dense(Dtype::F32) => with_format!(@ $format, DenseFormat::<f32>::NEW, $body),
            Layout::Dense(Dtype::F16) => with_format!(@ $format, DenseFormat::<half::f16>::NEW, $body),
            Layout::Dense(Dtype::Bf16) => with_format!(@ $format, DenseFormat::<half::bf16>::NEW, $body),
            Layout::Affine4($format) => $body,
            Layout::Affine8($format) => $body,
            Layout::Ternary => with_format!(@ $format, TernaryFormat::UNIT, $body),
        }
    }};
    (@ $format:ident, $value:expr, $body:expr) => {{
        let $format = $value;
        $body
    }};
}
pub(crate) use with_format;

impl Layout {
    /// `k` with its padding, and the lines in a panel of that depth.
    pub(crate) fn panel_size(self, k: usize) -> (usize, usize) {
        fn size<F: Format>(format: F, k: usize) -> (usize, usize) {
            let depth = k.next_multiple_of(format.padding());
            (depth, format.lines(depth))
        }
        with_format!(format = self => size(format, k))
    }
}
