//! Looking up each lane's entry in a table that is too large for a shuffle.

use crate::isa::Simd;
use crate::line::Line;

/// Each lane's indices into a table of `N` entries: four bytes if `N` is 256, and else two halves.
/// They are kept in memory, since loading one is cheaper than extracting it from a register.
#[derive(Clone, Copy, Default)]
pub struct Indices<const N: usize>(Line);

impl<const N: usize> Indices<N> {
    const BYTES: usize = if N == 256 { 1 } else { 2 };

    /// Drops the bits that reach past the table.
    #[inline(always)]
    pub fn new<S: Simd>(s: S, words: S::I32) -> Self {
        const { assert!(N.is_power_of_two() && N >= 256 && N <= 1 << 16) };
        let mask = if N == 256 { u32::MAX } else { (N as u32 - 1) * 0x0001_0001 };
        Self(s.line(s.and(words, s.splat_word(mask))))
    }

    #[inline(always)]
    pub fn of_each<S: Simd>(s: S, words: &[S::I32; 8]) -> [Self; 8] {
        let mut all = [Self::default(); 8];
        for word in 0..8 {
            all[word] = Self::new(s, words[word]);
        }
        all
    }

    /// The entries for each lane's `place`-th index, which counts around.
    #[inline(always)]
    pub fn entries<S: Simd>(&self, s: S, table: &[u32; N], place: usize) -> S::I32 {
        let first = self.0.0.as_ptr().cast::<u8>().wrapping_add(place * Self::BYTES % 4);
        // SAFETY: the indices lie within the line, and are below `N`.
        unsafe {
            if const { N == 256 } {
                s.gather::<1>(table.as_ptr(), first)
            } else {
                s.gather::<2>(table.as_ptr(), first)
            }
        }
    }
}
