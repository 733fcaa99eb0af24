//! Dense weights: a line holds one k in f32, or two in f16 or bf16.

use half::{bf16, f16};

use crate::element::Float;
use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::unroll::unroll;

pub trait DenseLayout: Float {
    /// How many k a line holds.
    const PER_LINE: usize = 4 / size_of::<Self>();

    /// Whether a column's two k share a word.
    const SHARES_WORDS: bool = false;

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

    /// Makes a line of `words`, in which each lane has a word of its column's row-major weights.
    fn pack_words<S: Simd>(s: S, words: S::I32) -> Line;

    /// The lines of the first 32 bytes of 16 rows, which start `stride` bytes apart.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn pack_step<S: Simd>(s: S, rows: *const u8, stride: usize) -> [Line; 8] {
        // SAFETY: as the caller promises.
        let (words, mut lines) = (unsafe { s.transpose(rows, stride) }, [Line::default(); 8]);
        unroll!(word in 8 => { lines[word] = Self::pack_words(s, words[word]); });
        lines
    }

    /// The `k`-th weights of such words.
    #[inline(always)]
    fn read_words<S: Simd>(s: S, words: S::I32, k: usize) -> S::F32 {
        // SAFETY: a line has all of a word's k.
        unsafe { Self::read(s, &Self::pack_words(s, words), k % Self::PER_LINE) }
    }
}

impl DenseLayout for f32 {
    #[inline(always)]
    fn pack_words<S: Simd>(s: S, words: S::I32) -> Line {
        s.line(words)
    }
}

impl DenseLayout for f16 {
    #[inline(always)]
    fn pack_words<S: Simd>(s: S, words: S::I32) -> Line {
        bytemuck::cast(s.split_halves(words))
    }

    #[inline(always)]
    unsafe fn pack_step<S: Simd>(s: S, rows: *const u8, stride: usize) -> [Line; 8] {
        // SAFETY: as the caller promises.
        unsafe { s.transpose_halves(rows, stride) }
    }
}

/// The two k share a word, so that a shift or a mask makes an f32 of either. The first has
/// the upper half, which the CPU's dot product adds first.
impl DenseLayout for bf16 {
    const SHARES_WORDS: bool = true;

    #[inline(always)]
    fn position(k: usize, column: usize) -> usize {
        (k / 2 * LANES + column) * 2 + 1 - k % 2
    }

    #[inline(always)]
    fn pack_words<S: Simd>(s: S, words: S::I32) -> Line {
        s.line(s.or(s.shift_left(words, 16), s.shift_right(words, 16)))
    }

    #[inline(always)]
    fn read_words<S: Simd>(s: S, words: S::I32, k: usize) -> S::F32 {
        // SAFETY: a line has two k. Unpacked, they are in the other order.
        unsafe { Self::read(s, &s.line(words), 1 - k % 2) }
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
