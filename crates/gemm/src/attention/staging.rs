//! Keys or values that are quantized, or scattered among other sequences', become a plain array one
//! block of one head at a time. That stays in cache, so memory is still read only once.
//! For a few rows, Q8_0 stays as it is, and is dequantized in registers.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};

use super::BLOCK;
use super::heads::Heads;
use super::stored::dequantize;
use crate::weights::format::BlockType;

/// The hardware cannot foresee the next cell, so each is asked for this many tokens early.
const TOKENS_AHEAD: usize = 16;

impl<'a> Heads<'a> {
    /// An odd number spreads the vectors over all of a cache's sets.
    fn staged_vector_lines(&self) -> usize {
        (self.size * self.data.dtype().bytes()).div_ceil(LINE_BYTES) | 1
    }

    /// The room that `stage` needs.
    pub(super) fn staged_lines(&self) -> usize {
        if self.need_staging() { BLOCK * self.staged_vector_lines() } else { 0 }
    }

    /// Vectors in which `tokens` of one `head` can be read. They lie in the block from `first` on,
    /// and are floats, unless the reader `takes_q8_0`.
    pub(super) fn stage(
        &self,
        (cpu, takes_q8_0): (Cpu, bool),
        head: usize,
        (first, tokens): (usize, Range<usize>),
        room: &'a mut [Line],
    ) -> Self {
        let kept = self.blocks.filter(|_| takes_q8_0 && self.are_q8_0());
        let widened = self.blocks.filter(|_| kept.is_none()).map(|(block_type, _)| block_type);
        let (array, len, (token_stride, head_stride)) = self.layout();
        let (bytes, origin, stride) = match self.cached_rows(head, first) {
            Some((rows, row_bytes)) if widened.is_none() => {
                return self.staged(rows, first, row_bytes);
            }
            Some((rows, row_bytes)) => (cast_slice(rows), first, row_bytes),
            None if widened.is_none() && self.cells.is_none() => return *self,
            None => (&array[head * head_stride..], 0, token_stride),
        };
        let lines = self.staged_vector_lines();
        let (cells, last) = (self.cells.map(|(cells, _)| cells), self.tokens - 1);
        let start =
            |token: usize| cells.map_or(token - origin, |cells| cells[token] as usize) * stride;
        vectorised!(s = cpu => for token in tokens.clone() {
            let ahead = bytes.as_ptr().wrapping_add(start(last.min(token + TOKENS_AHEAD)));
            for line in 0..len / LINE_BYTES + 1 {
                s.prefetch_after(ahead, line);
            }
            let (stored, out) = (&bytes[start(token)..][..len], &mut room[(token - first) * lines..][..lines]);
            match widened {
                None => cast_slice_mut(out)[..stored.len()].copy_from_slice(stored),
                Some(BlockType::Q8_0) => widen::<_, 34>(s, stored, out, |codes, half, lane| (codes[LANES * half + lane] as i8).into()),
                Some(_) => widen::<_, 18>(s, stored, out, |codes, half, lane| i32::from(codes[lane] >> (4 * half) & 15) - 8),
            }
        });
        let mut copy = *self;
        copy.blocks = kept;
        copy.staged(room, first, lines * LINE_BYTES)
    }
}

/// For blocks of an f16 scale and 32 codes, which `code(bytes, half, lane)` finds.
#[inline(always)]
fn widen<S: Simd, const BYTES: usize>(
    s: S,
    blocks: &[u8],
    out: &mut [Line],
    code: impl Fn(&[u8], usize, usize) -> i32,
) {
    for (block, out) in blocks.as_chunks::<BYTES>().0.iter().zip(out.as_chunks_mut::<2>().0) {
        for half in 0..2 {
            let values = dequantize(s, [block[0], block[1]], |lane| code(&block[2..], half, lane));
            out[half] = s.to_line(values);
        }
    }
}
