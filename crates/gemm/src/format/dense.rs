//! Dense weights: a line holds one k in f32, or two in f16 or bf16.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::Format;
use crate::element::Float;
use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// How a float type lies in lines.
pub(crate) trait Packed: Float {
    const PER_LINE: usize = 4 / size_of::<Self>();

    /// As [`Format::max_decoding_rows`].
    fn max_decoding_rows<S: Simd>() -> usize;

    /// Where a column's `k`-th weight is, counted in elements from the first line.
    #[inline(always)]
    fn position(k: usize, column: usize) -> usize {
        k * LANES + column
    }

    #[inline(always)]
    fn unpack<S: Simd>(s: S, line: &Line, index: usize) -> S::F32 {
        Self::load(s, &line.elements().as_chunks().0[index])
    }
}

impl Packed for f32 {
    #[inline(always)]
    fn max_decoding_rows<S: Simd>() -> usize {
        usize::MAX
    }
}

impl Packed for f16 {
    #[inline(always)]
    fn max_decoding_rows<S: Simd>() -> usize {
        S::MAX_F16_ROWS
    }
}

/// The two k share a word, so that a shift or a mask makes an f32 of either.
impl Packed for bf16 {
    #[inline(always)]
    fn max_decoding_rows<S: Simd>() -> usize {
        S::MAX_BF16_ROWS
    }

    #[inline(always)]
    fn position(k: usize, column: usize) -> usize {
        let half = if cfg!(target_endian = "little") { k % 2 } else { 1 - k % 2 };
        (k / 2 * LANES + column) * 2 + half
    }

    #[inline(always)]
    fn unpack<S: Simd>(s: S, line: &Line, index: usize) -> S::F32 {
        let pairs = s.words(line);
        s.as_float(match index {
            0 => s.shift_left(pairs, 16),
            _ => s.and(pairs, s.splat_word(0xffff_0000)),
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DenseFormat<T>(PhantomData<T>);

impl<T> DenseFormat<T> {
    pub(crate) const NEW: Self = Self(PhantomData);
}

impl<T: Packed> Format for DenseFormat<T> {
    const PER_LINE: usize = T::PER_LINE;
    const IS_DENSE: bool = true;

    type Header<S: Simd> = ();

    #[inline(always)]
    fn max_decoding_rows<S: Simd>() -> usize {
        T::max_decoding_rows::<S>()
    }

    /// A whole line of halves. More would be prefetched for nothing, which a shallow product feels.
    #[inline(always)]
    fn padding(self) -> usize {
        2
    }

    #[inline(always)]
    fn header<S: Simd>(self, _: S, _: &[Line]) {}

    #[inline(always)]
    fn decode<S: Simd>(s: S, (): (), line: &Line, index: usize) -> S::F32 {
        T::unpack(s, line, index)
    }
}
