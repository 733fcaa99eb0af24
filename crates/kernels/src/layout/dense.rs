//! Dense weights: a line holds one k in f32, or two in f16 or bf16.

use half::{bf16, f16};

use crate::element::Float;
use crate::isa::Simd;
use crate::line::{LANES, Line};

pub trait DenseLayout: Float {
    /// How many k a line holds.
    const PER_LINE: usize = 4 / size_of::<Self>();

    /// Whether each word belongs to one column.
    const IN_WORDS: bool = true;

    /// Where a column's `k`-th weight is, counted in elements from the first line.
    #[inline(always)]
    fn position(k: usize, column: usize) -> usize {
        k * LANES + column
    }

    /// The `k`-th weights after `first`.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, first: *const Line, k: usize) -> S::F32 {
        // SAFETY: as the caller promises.
        Self::load(s, unsafe { &*first.cast::<[Self; LANES]>().add(k) })
    }
}

impl DenseLayout for f32 {}

impl DenseLayout for f16 {
    const IN_WORDS: bool = false;
}

/// The two k share a word, so that a shift or a mask makes an f32 of either. The first has
/// the upper half, which the CPU's dot product adds first.
impl DenseLayout for bf16 {
    #[inline(always)]
    fn position(k: usize, column: usize) -> usize {
        let half = if cfg!(target_endian = "little") { 1 - k % 2 } else { k % 2 };
        (k / 2 * LANES + column) * 2 + half
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, first: *const Line, k: usize) -> S::F32 {
        // SAFETY: as the caller promises.
        let pairs = s.words(unsafe { &*first.add(k / 2) });
        s.as_float(match k % 2 {
            0 => s.and(pairs, s.splat_word(0xffff_0000)),
            _ => s.shift_left(pairs, 16),
        })
    }
}
