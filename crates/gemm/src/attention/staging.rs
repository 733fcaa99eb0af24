//! Keys or values that are quantized, or scattered among other sequences', become a plain array one
//! block of one head at a time. That stays in cache, so memory is still read only once.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use spinpark_kernels::element::Float;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};

use super::BLOCK;
use super::heads::Heads;
use crate::weights::format::BlockType;
use crate::with_dtype;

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

    /// Vectors in which `tokens` of one `head` can be read. They lie in the block from `first` on.
    pub(super) fn stage(
        &self,
        cpu: Cpu,
        head: usize,
        (first, tokens): (usize, Range<usize>),
        room: &'a mut [Line],
    ) -> Self {
        if !self.need_staging() {
            return *self;
        }
        let (dtype, lines) = (self.data.dtype(), self.staged_vector_lines());
        let (array, len, (token_stride, head_stride)) = self.layout();
        let (bytes, origin, stride) = match self.cached_rows(head, first) {
            Some((rows, row_bytes)) if self.blocks.is_none() => {
                let data = with_dtype!(T = dtype => T::erased(T::in_lines(rows)));
                return self.staged(data, first, row_bytes / dtype.bytes());
            }
            Some((rows, row_bytes)) => (cast_slice(rows), first, row_bytes),
            None => (&array[head * head_stride..], 0, token_stride),
        };
        let (cells, last) = (self.cells.map(|(cells, _)| cells), self.tokens - 1);
        let start =
            |token: usize| cells.map_or(token - origin, |cells| cells[token] as usize) * stride;
        vectorised!(s = cpu => for token in tokens.clone() {
            let ahead = bytes.as_ptr().wrapping_add(start(last.min(token + TOKENS_AHEAD)));
            for line in 0..len / LINE_BYTES + 1 {
                s.prefetch_after(ahead, line);
            }
            let (stored, out) = (&bytes[start(token)..][..len], &mut room[(token - first) * lines..][..lines]);
            match self.blocks {
                None => cast_slice_mut(out)[..stored.len()].copy_from_slice(stored),
                Some((BlockType::Q8_0, _)) => widen::<_, 34>(s, stored, out, |codes, half, lane| (codes[LANES * half + lane] as i8).into()),
                Some(_) => widen::<_, 18>(s, stored, out, |codes, half, lane| i32::from(codes[lane] >> (4 * half) & 15) - 8),
            }
        });
        let data = with_dtype!(T = dtype => T::erased(T::in_lines(room)));
        self.staged(data, first, lines * LINE_BYTES / dtype.bytes())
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
        let scale = s.widen_f16(&[f16::from_le_bytes([block[0], block[1]]); LANES]);
        for half in 0..2 {
            let mut codes = Line::default();
            for lane in 0..LANES {
                codes.0[lane] = code(&block[2..], half, lane) as u32;
            }
            out[half] = s.to_line(s.mul(scale, s.to_float(s.words(&codes))));
        }
    }
}
