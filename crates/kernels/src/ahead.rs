//! Prefetching rows that are read later, a few lines at a time and in the order of memory.

use crate::isa::Simd;
use crate::line::LINE_BYTES;
use crate::unroll::{reused, unroll};

const PARTS: usize = 8;

/// The next byte to ask for. It may run past the last row, since a prefetch never faults.
#[derive(Clone, Copy)]
pub struct Ahead {
    next: *const u8,
    row_end: usize,
    row_bytes: usize,
    stride: usize,
}

impl Ahead {
    /// For `row_bytes` of each row from `start` on. The rows are `stride` bytes apart.
    #[inline(always)]
    pub fn new(start: *const u8, row_bytes: usize, stride: usize) -> Self {
        let row_end =
            if row_bytes == stride { usize::MAX } else { start.addr().wrapping_add(row_bytes) };
        Self { next: start, row_end, row_bytes, stride }
    }

    /// Prefetches only the start of `cached`, for a caller that has nothing to fetch.
    #[inline(always)]
    pub fn idle(cached: &[u8]) -> Self {
        Self { next: cached.as_ptr(), row_end: cached.as_ptr().addr(), row_bytes: 0, stride: 0 }
    }

    /// Prefetches the next `bytes`, which should be a constant, and at most 1,024.
    #[inline(always)]
    pub fn fetch<S: Simd>(&mut self, s: S, bytes: usize) {
        for part in 0..PARTS {
            self.fetch_part(s, bytes, part);
        }
    }

    /// A `fetch` in eight calls, one for each `part`. A burst of requests would stall the loads
    /// that follow it.
    #[inline(always)]
    pub fn fetch_part<S: Simd>(&mut self, s: S, bytes: usize, part: usize) {
        reused!(s => {
            let lines = bytes.div_ceil(LINE_BYTES);
            debug_assert!(lines <= 2 * PARTS);
            let (first, end) = ((part * lines).div_ceil(PARTS), ((part + 1) * lines).div_ceil(PARTS));
            unroll!(line in 2 => {
                if first + line < end {
                    s.prefetch_after(self.next, first + line);
                }
            });
            if part + 1 == PARTS {
                self.advance(bytes);
            }
        })
    }

    #[inline(always)]
    fn advance(&mut self, bytes: usize) {
        self.next = self.next.wrapping_add(bytes);
        if self.next.addr() >= self.row_end {
            // Keeps this `if` a branch. Otherwise the compiler emits a chain of conditional moves,
            // which every call would wait for.
            std::hint::black_box(());
            self.row_end = self.row_end.wrapping_add(self.stride);
            self.next = self.next.with_addr(self.row_end.wrapping_sub(self.row_bytes));
        }
    }
}

/// Prefetching for the kernels that transpose dense rows.
pub trait FetchLines {
    /// Asks for two cache lines. One of attention's keys may be that short, and a longer request
    /// would run past it.
    fn two_lines<S: Simd>(&mut self, s: S);

    /// Called after every eight lines.
    #[inline(always)]
    fn scout<S: Simd>(&self, _: S) {}
}

impl FetchLines for Ahead {
    #[inline(always)]
    fn two_lines<S: Simd>(&mut self, s: S) {
        reused!(s => {
            s.prefetch(self.next);
            s.prefetch_after(self.next, 1);
            self.advance(2 * LINE_BYTES);
        })
    }
}

/// Prefetches a panel's 16 rows: as one stream and its scout, or else as two streams of eight
/// rows, which Zen 3 reads faster than one or four.
pub(crate) struct NextPanel {
    ahead: Ahead,
    /// How far the scout runs ahead, so that the stream never waits for a page's address. It is 0
    /// if the rows have gaps, which nobody reads.
    lead: usize,
}

impl NextPanel {
    #[inline(always)]
    pub(crate) fn new(ahead: Ahead) -> Self {
        Self { ahead, lead: if ahead.row_end == usize::MAX { 16 << 10 } else { 0 } }
    }
}

impl FetchLines for NextPanel {
    #[inline(always)]
    fn two_lines<S: Simd>(&mut self, s: S) {
        let ahead = &mut self.ahead;
        if S::SCOUTS {
            return ahead.two_lines(s);
        }
        reused!(s => {
            s.prefetch(ahead.next);
            s.prefetch(ahead.next.wrapping_add(8 * ahead.stride));
            ahead.advance(LINE_BYTES);
        })
    }

    #[inline(always)]
    fn scout<S: Simd>(&self, s: S) {
        if S::SCOUTS {
            s.prefetch(self.ahead.next.wrapping_add(self.lead));
        }
    }
}
