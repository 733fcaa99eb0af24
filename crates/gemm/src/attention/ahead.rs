//! Prefetching a head's vectors from the caller's array, whose strides the hardware does not follow.

use spinpark_kernels::element::{Floats, typed};
use spinpark_kernels::isa::Simd;
use spinpark_kernels::line::LINE_BYTES;

use super::heads::Heads;

/// The next line to ask for. It may run past the array.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    vector: *const u8,
    offset: usize,
    bytes: usize,
    stride: usize,
}

impl Ahead {
    pub(super) fn new(heads: &Heads<'_>, token: usize, head: usize) -> Self {
        let (all, element) = (heads.starting_at(token, head), heads.data.dtype().bytes());
        let vector = typed!(Floats(all) = all => all.as_ptr().cast());
        Self {
            vector,
            offset: 0,
            bytes: heads.size * element,
            stride: heads.token_stride() * element,
        }
    }

    /// Asks for some lines of one vector.
    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, s: S, lines: usize) {
        for line in 0..lines {
            s.prefetch(self.vector.wrapping_add(self.offset + line * LINE_BYTES));
        }
        self.offset += lines * LINE_BYTES;
        if self.offset >= self.bytes {
            (self.vector, self.offset) = (self.vector.wrapping_add(self.stride), 0);
        }
    }
}
