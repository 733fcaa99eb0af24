//! The description of attention, and what it costs.

use std::ops::Range;

use crate::Dtype;

/// The kernels sum so many keys at a time, and then merge the sums.
pub(super) const BLOCK: usize = 256;

/// No size is 0.
#[derive(Clone, Copy)]
pub(in crate::cli) struct Problem {
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    /// Of the keys and values.
    pub(super) dtype: Dtype,
    pub(super) io_dtype: Dtype,
    pub(super) causal: bool,
    pub(super) window: Option<usize>,
}

impl Problem {
    /// The keys that a query sees.
    pub(super) fn seen(&self, query: usize) -> Range<usize> {
        let own = (self.keys + query).saturating_sub(self.queries);
        let window = self.window.unwrap_or(usize::MAX);
        let end = own.saturating_add(if self.causal { 1 } else { window });
        (own + 1).saturating_sub(window)..end.min(self.keys)
    }

    /// The size of the queries and the result, and of so many tokens' keys and values.
    pub(super) fn bytes_with(&self, keys: usize, [io_bytes, cache_bytes]: [usize; 2]) -> f64 {
        let bytes = |sizes: [usize; 3]| sizes.map(|size| size as f64).iter().product::<f64>();
        let (io, cache) =
            ([self.queries, self.heads, io_bytes], [keys, self.kv_heads, cache_bytes]);
        2.0 * self.head_size as f64 * (bytes(io) + bytes(cache))
    }

    /// A cache has room for whole blocks of keys, and for whole vectors.
    pub(super) fn held_bytes(&self) -> f64 {
        let padded = |size: usize, unit: usize| size.checked_next_multiple_of(unit).unwrap_or(size);
        Self { head_size: padded(self.head_size, 16), ..*self }
            .bytes_with(padded(self.keys, BLOCK), self.element_bytes())
    }

    pub(super) fn element_bytes(&self) -> [usize; 2] {
        [self.io_dtype.bytes(), self.dtype.bytes()]
    }

    /// A multiplication and an addition for each element of each key and value that a query sees.
    pub(super) fn operations(&self) -> f64 {
        let pairs: f64 = (0..self.queries).map(|query| self.seen(query).len() as f64).sum();
        4.0 * pairs * self.heads as f64 * self.head_size as f64
    }

    /// The same work, without the first blocks of keys, which no query sees.
    pub(super) fn without_unseen_blocks(&self) -> Self {
        Self { keys: self.keys - self.seen(0).start / BLOCK * BLOCK, ..*self }
    }
}
