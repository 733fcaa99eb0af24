//! Packing 16 rows of dense weights in two parts, one a little behind the other.
//!
//! Models' rows are often a multiple of 4 KiB apart, so they all fall into one set of L1. Without
//! AVX-512 a set has at most eight lines, and 16 rows that are read together evict one another.

use super::dense::DenseLayout;
use super::transpose::TRANSPOSED_BYTES;
use crate::ahead::FetchLines;
use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::unroll::unroll;

/// A *step* is [`TRANSPOSED_BYTES`] of each row. Its lines go to `out[step & mask]`.
#[derive(Clone, Copy)]
pub(crate) struct Skewed {
    pub(crate) rows: *const u8,
    pub(crate) stride: usize,
    pub(crate) steps: usize,
    pub(crate) out: *mut [Line; 8],
    pub(crate) mask: usize,
}

impl Skewed {
    /// The steps by which the second part is behind. They are two cache lines, because the hardware
    /// prefetches the line after the one being read.
    pub(crate) const LAG: usize = 4;

    /// Where a register holds all 16 rows, the first part has them all.
    const fn parts<S: Simd>() -> usize {
        if S::VECTORS < 32 { 2 } else { 1 }
    }

    /// A step is whole so many turns after its own.
    #[inline(always)]
    pub(crate) fn lag<S: Simd>(_: S) -> usize {
        (Self::parts::<S>() - 1) * Self::LAG
    }

    /// Packs what the first or the second `part` has to in this `turn`, and prefetches as much.
    /// `part` should be a constant.
    ///
    /// # Safety
    /// The rows have their steps, and `out` has room for them.
    #[inline(always)]
    pub(crate) unsafe fn pack<S: Simd, T: DenseLayout>(
        self,
        s: S,
        turn: usize,
        part: usize,
        ahead: &mut impl FetchLines,
    ) {
        let (parts, step) = (const { Self::parts::<S>() }, turn.wrapping_sub(part * Self::LAG));
        if part >= parts || step >= self.steps {
            return;
        }
        // SAFETY: as the caller promises. The compiler leaves out the other part's rows.
        let (lines, out) = unsafe {
            let lines = T::pack_step(s, self.rows.add(step * TRANSPOSED_BYTES), self.stride);
            (lines, self.out.add(step & self.mask).cast::<Line>())
        };
        // A line of f16 has the 16 columns twice, in half as many words.
        let runs = if T::SHARES_WORDS { 1 } else { T::PER_LINE };
        let len = LANES / runs / parts;
        unroll!(on S: line in 8 => {
            if line.is_multiple_of(2 * parts) {
                ahead.two_lines(s);
            }
            unroll!(run in 2 => {
                if run < runs {
                    let at = (run * parts + part) * len;
                    // SAFETY: as the caller promises.
                    unsafe { out.add(line).cast::<u32>().add(at).copy_from_nonoverlapping(lines[line].0.as_ptr().add(at), len) };
                }
            });
        });
    }
}
