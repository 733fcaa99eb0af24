//! Two ways to cut a range into parts.

use std::ops::Range;

/// Cuts `whole` into ranges of `step`, the last perhaps shorter.
#[inline(always)]
pub fn ranges(whole: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = whole.start;
    std::iter::from_fn(move || {
        let range = start..start + step.min(whole.end - start);
        start = range.end;
        (!range.is_empty()).then_some(range)
    })
}

/// `0..len` in `parts` nearly equal parts, each a whole number of `unit`s but for the last.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    pub len: usize,
    pub unit: usize,
    pub parts: usize,
}

impl Cut {
    /// The longer parts are spread out, so that every thread's range has its share of them.
    #[inline]
    pub fn part(self, index: usize) -> Range<usize> {
        if self.parts == 1 {
            return 0..self.len;
        }
        let units = self.len.div_ceil(self.unit);
        let (each, extra) = (units / self.parts, (units % self.parts) as u64);
        let start = |part: usize| {
            let before = part * each + (part as u64 * extra / self.parts as u64) as usize;
            (before * self.unit).min(self.len)
        };
        start(index)..start(index + 1)
    }

    #[inline]
    pub fn longest(self) -> usize {
        (self.len.div_ceil(self.unit).div_ceil(self.parts) * self.unit).min(self.len)
    }
}
