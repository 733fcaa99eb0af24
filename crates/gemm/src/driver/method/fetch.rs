//! Which weights a task in `Precision::F32` prefetches, and when it can do without.

use std::ops::Range;

use crate::Weights;
use crate::format::{BLOCK, Format};
use crate::kernel::{Fetch, MAX_UNFETCHED_ROWS, Strided, Strip, Upcoming};

pub(super) const MAX_SHALLOW_DEPTH: usize = 128;

/// From this many rows, and one for every so many k, sparse prefetches bring the weights in time.
const MIN_SHALLOW_ROWS: usize = 24;
const K_PER_SHALLOW_ROW: usize = 4;

/// Whether the weights are taken to be in L2, from their last use or from packing. The more that
/// prefetching them from there would cost, the larger they may be: with a short k it lengthens each
/// tile's start, and under few rows of f32 it doubles the loads.
#[inline(always)]
fn are_cached<F: Format>(weights: &Weights, rows: usize) -> bool {
    let max_bytes = match (weights.k() <= MAX_SHALLOW_DEPTH, is_load_bound::<F>(rows)) {
        (true, true) => 2 << 20,
        (false, true) => 512 << 10,
        (true, false) => 256 << 10,
        (false, false) => 0,
    };
    weights.packed_bytes() <= max_bytes
}

const fn is_load_bound<F: Format>(rows: usize) -> bool {
    F::PER_LINE == 1 && rows <= MAX_UNFETCHED_ROWS
}

/// Whether a task is better off with `ShallowKernel`, which hardly prefetches.
#[inline(always)]
pub(super) fn is_shallow<F: Format>(weights: &Weights, rows: usize) -> bool {
    let k = weights.k();
    let has_time = k <= BLOCK && rows >= MIN_SHALLOW_ROWS.max(k / K_PER_SHALLOW_ROW);
    has_time || k <= MAX_SHALLOW_DEPTH && are_cached::<F>(weights, rows)
}

/// For a task whose rows fit one tile, so that it reads no weight twice.
#[inline(always)]
pub(crate) fn one_tile_fetch<F: Format>(weights: &Weights, rows: usize) -> Fetch {
    if is_load_bound::<F>(rows) && are_cached::<F>(weights, rows) {
        Fetch::Nothing
    } else {
        Fetch::Own
    }
}

/// What to prefetch during one `block` of some `panels`. A short block leaves no time to fetch what
/// follows it, so the one before it does.
#[inline(always)]
pub(super) fn upcoming<F: Format>(
    format: F,
    all: &Strip<'_>,
    panels_left: usize,
    panels: &Range<usize>,
    block: &Range<usize>,
    span: &Range<usize>,
) -> Upcoming {
    let (panel, k) = if block.end + BLOCK / 2 <= span.end {
        (panels.start, block.end)
    } else if panels.end < all.panels || span.end == all.depth {
        (panels.end, span.start)
    } else {
        (0, span.end)
    };
    // Past the last panel there may be no memory, and each prefetch would walk the page tables.
    let panel = panel.min(panels_left - panels.len());
    let lines = |k: usize| format.lines(k.next_multiple_of(F::PER_LINE));
    let Strided { data, stride } = all.weights;
    Upcoming {
        start: data.as_ptr().wrapping_add(panel * stride + lines(k)),
        panel_stride: stride,
        lines: lines(BLOCK.min(all.depth - k)),
        lines_read: lines(block.len()),
    }
}
