//! Cuts a loop's items into the batches that threads take, so that tiny items share a task's cost.

use std::ops::Range;

use crate::grid::Tiling;

/// Enough for an even finish.
const FIXED_BATCHES_PER_THREAD: usize = 64;

/// A dynamic function pays for each call, so it gets fewer and longer ones.
const DYNAMIC_BATCHES_PER_THREAD: usize = 16;

/// The first item is a batch of its own, so that it can wait for all the others.
#[derive(Clone, Copy)]
pub(crate) struct Batches {
    items: usize,
    /// A batch's length is a power of two, which saves a tiny job every division.
    length_log2: u32,
}

impl Batches {
    /// There are at least two `items`.
    #[inline]
    pub(crate) fn new(items: usize, threads: usize, tiling: Tiling) -> Self {
        let wanted = match tiling {
            Tiling::Fixed => threads * FIXED_BATCHES_PER_THREAD,
            Tiling::Dynamic => threads * DYNAMIC_BATCHES_PER_THREAD,
        };
        Self {
            items,
            length_log2: items.ilog2().saturating_sub(wanted.next_power_of_two().ilog2()),
        }
    }

    #[inline]
    pub(crate) fn count(self) -> usize {
        ((self.items - 2) >> self.length_log2) + 2
    }

    #[inline]
    pub(crate) fn items_of(self, batch: usize) -> Range<usize> {
        let start = batch.checked_sub(1).map_or(0, |before| (before << self.length_log2) + 1);
        start..((batch << self.length_log2) + 1).min(self.items)
    }
}
