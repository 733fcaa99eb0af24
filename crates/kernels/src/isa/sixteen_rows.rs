//! What the instruction sets share in transposing 16 rows.

use super::simd::Simd;
use crate::line::Line;
use crate::unroll::{opaque, reused, unroll};

/// The addresses of 16 rows, as four bases and two offsets. Left alone, the compiler keeps a
/// pointer for each row, and spills most of them.
pub(super) struct SixteenRows {
    quarters: [*const u8; 4],
    offsets: [usize; 4],
}

impl SixteenRows {
    #[inline]
    pub(super) fn new(first: *const u8, stride: usize) -> Self {
        let mut quarters = [first.map_addr(opaque); 4];
        unroll!(before in 3 => { quarters[before + 1] = quarters[before].wrapping_add(4 * stride).map_addr(opaque); });
        Self { quarters, offsets: [0, stride, 2 * stride, opaque(3 * stride)] }
    }

    /// The first and the second 16 bytes of one `row` of each quarter.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    pub(super) unsafe fn quarters<S: Simd>(&self, s: S, row: usize) -> [S::I32; 2] {
        reused!(s => {
            let mut halves = [s.splat_word(0); 2];
            unroll!(half in 2 => {
                let mut line = Line::default();
                unroll!(quarter in 4 => {
                    let four = self.at(quarter, row).wrapping_add(16 * half).cast::<[u32; 4]>();
                    // SAFETY: as the caller promises.
                    line.0.as_chunks_mut().0[quarter] = unsafe { four.read_unaligned() };
                });
                halves[half] = s.settle(s.words(&line));
            });
            halves
        })
    }

    /// One of a quarter's four rows.
    #[inline(always)]
    pub(super) fn at(&self, quarter: usize, row: usize) -> *const u8 {
        self.quarters[quarter].wrapping_add(self.offsets[row])
    }
}

/// Transposes the 4 by 4 words in each quarter of the first four vectors, and of the last four.
#[inline(always)]
pub(super) fn transpose_quarters<S: Simd>(s: S, mut words: [S::I32; 8]) -> [S::I32; 8] {
    reused!(s => {
        unroll!(_round in 2 => {
            let old = words;
            unroll!(pair in 4 => {
                let first = pair / 2 * 4 + pair % 2;
                words[2 * pair] = s.zip_low(old[first], old[first + 2]);
                words[2 * pair + 1] = s.zip_high(old[first], old[first + 2]);
            });
        });
        words
    })
}
