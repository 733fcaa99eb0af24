//! Gives each task a run of indices.

use std::ops::Range;

use super::Parts;

/// A range in pieces, for [`for_each`](crate::for_each).
///
/// ```
/// use spinpark_pool::{Pool, Ranges, for_each};
///
/// for_each(&Pool::new(2), Ranges::new(10..15, 2), |index, range| {
///     assert_eq!(range, [10..12, 12..14, 14..15][index]);
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Ranges {
    whole: Range<usize>,
    grain: usize,
}

impl Ranges {
    /// Cuts `whole` into ranges of `grain` indices, the last perhaps shorter.
    ///
    /// # Panics
    /// If `grain` is 0.
    #[inline]
    #[track_caller]
    pub fn new(whole: Range<usize>, grain: usize) -> Self {
        assert!(grain > 0, "grain is 0, expected at least 1");
        Self { whole, grain }
    }

    #[inline]
    pub(super) fn nth(&self, index: usize) -> Range<usize> {
        let start = self.whole.start + index * self.grain;
        start..start + self.grain.min(self.whole.end - start)
    }
}

impl Parts for Ranges {
    type Part = Range<usize>;

    #[inline]
    fn count(&self) -> usize {
        self.whole.len().div_ceil(self.grain)
    }

    #[inline]
    fn part_size(&self) -> usize {
        self.grain
    }

    unsafe fn part(&self, index: usize) -> Range<usize> {
        self.nth(index)
    }
}
