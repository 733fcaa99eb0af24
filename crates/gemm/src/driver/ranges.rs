//! Two ways to walk through a range in steps.

use std::ops::Range;

use crate::kernel::Strided;
use crate::lines::Line;

/// Cuts `whole` into ranges of `step`, the last perhaps shorter.
pub(super) fn ranges(whole: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = whole.start;
    std::iter::from_fn(move || {
        let range = start..start + step.min(whole.end - start);
        start = range.end;
        (!range.is_empty()).then_some(range)
    })
}

/// Panels that are multiplied side by side: `count` of them, `spacing` apart.
#[derive(Clone, Copy)]
pub(super) struct PanelSet {
    pub(super) first: usize,
    pub(super) spacing: usize,
    pub(super) count: usize,
    /// The next set's first panel, or the end.
    pub(super) next: usize,
}

impl PanelSet {
    /// Covers `0..panels`, `width` at a time. If `streamed`, each set's panels follow the last
    /// set's in memory, so the weights are read as `width` long streams, which prefetchers can
    /// follow. Otherwise a set's panels are neighbours.
    #[inline(always)]
    pub(super) fn all(panels: usize, width: usize, streamed: bool) -> impl Iterator<Item = Self> {
        let streams = if streamed && panels >= 2 * width { panels / width } else { 0 };
        let spaced = move |first| Self {
            first,
            spacing: streams,
            count: width,
            next: if first + 1 < streams { first + 1 } else { streams * width },
        };
        let adjacent = |set: Range<usize>| Self {
            first: set.start,
            spacing: 1,
            count: set.len(),
            next: set.end,
        };
        (0..streams).map(spaced).chain(ranges(streams * width..panels, width).map(adjacent))
    }

    /// These among `panels`, each from line `offset` on.
    pub(super) fn of(self, panels: Strided<'_, Line>, offset: usize) -> Strided<'_, Line> {
        Strided { stride: self.spacing * panels.stride, ..panels.skip(self.first, offset) }
    }
}
