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
    pub(super) is_last: bool,
}

impl PanelSet {
    /// Covers `0..panels`, `width` at a time. Each set's panels follow the last set's in memory,
    /// so the weights are read as `width` long streams, which prefetchers can follow.
    pub(super) fn all(panels: usize, width: usize) -> impl Iterator<Item = Self> {
        let (spacing, rest) = (panels / width, panels % width);
        let full = move |first| Self {
            first,
            spacing,
            count: width,
            is_last: rest == 0 && first + 1 == spacing,
        };
        let partial = Self { first: panels - rest, spacing: 1, count: rest, is_last: true };
        (0..spacing).map(full).chain((rest > 0).then_some(partial))
    }

    /// These among `panels`, each from line `offset` on.
    pub(super) fn of(self, panels: Strided<'_, Line>, offset: usize) -> Strided<'_, Line> {
        Strided { stride: self.spacing * panels.stride, ..panels.skip(self.first, offset) }
    }
}
