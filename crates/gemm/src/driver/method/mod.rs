//! One task's loops, for each precision: which strips it multiplies, and in what order.

mod fetch;
mod float;
mod integer;

use std::ops::Range;

pub(super) use fetch::one_tile_fetch;
pub(super) use float::Float;
pub(super) use integer::Integer;

use super::plan::{KernelTraits, MAX_TASK_SUMS, Task};
use super::prepare::Unprepared;
use crate::Weights;
use crate::format::BLOCK;
use crate::kernel::{Fetch, MAX_TILE_PANELS, Strided, Strip, Targets, Tiling};
use crate::lines::Line;
use crate::weights::panel_stride;

/// A worker's scratch: a task's sums, and one decoded block of weights.
pub(super) const SCRATCH_LINES: usize = MAX_TASK_SUMS + panel_stride(BLOCK) * MAX_TILE_PANELS;

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
const X_FLOATS_IN_L2: usize = 64 << 10;

/// As measured with AVX2.
const L2_BYTES_PER_CYCLE: usize = 26;

/// Enough to hide fetching the weights from AVX2's multiplier; more would push `x` out of L2.
const MAX_TASK_ROWS: usize = 48;

/// An instruction set, a format and a precision, behind an interface that the rest can share.
pub(super) trait Method: Sync {
    fn traits(&self, depth: usize) -> KernelTraits;

    /// Writes rows of `x` as `multiply` reads them.
    fn prepare(&self, rows: Unprepared<'_>);

    /// Writes all of the task's sums. `k` is not 0.
    fn multiply(
        &self,
        weights: &Weights,
        task: &Task,
        x: Strided<'_, u32>,
        targets: Targets<'_>,
        decoded: &mut [Line],
    );
}

/// All of a task, over `depth` values of k.
#[inline(always)]
fn whole_strip<'a>(
    weights: &'a Weights,
    task: &Task,
    x: Strided<'a, u32>,
    targets: Targets<'a>,
    depth: usize,
) -> Strip<'a> {
    let (rows, panels) = (task.rows.len(), task.panels.len());
    let weights = weights.panels_from(task.expert, task.panels.start);
    Strip { x, rows, weights, panels, depth, targets, resume: false, fetch: Fetch::Own }
}

/// Cuts the first `panels` of a task into strips. Rows that fit one tile read no weight twice, and
/// take them all. Otherwise shallow panels take several tiles' width, up to a block's worth of weights.
#[inline(always)]
fn strips(
    tiling: Tiling,
    rows: usize,
    panels: usize,
    depth: usize,
) -> impl Iterator<Item = Range<usize>> {
    let tiles = BLOCK >> depth.min(BLOCK).next_power_of_two().ilog2();
    let tile = tiling.panels(rows);
    let (width, mut start) = (if rows <= tiling.max_rows() { panels } else { tiles * tile }, 0);
    std::iter::from_fn(move || {
        let left = panels - start;
        // The last strip must not be left with half a tile or less.
        let len =
            if left > width && left <= width + tile / 2 { width + 1 - tile / 2 } else { width };
        let strip = start..start + len.min(left);
        start = strip.end;
        (left > 0).then_some(strip)
    })
}
