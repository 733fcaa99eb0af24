//! A rough model of what work costs, and the sizes of batches and tasks that follow from it.

use std::ops::Range;

use crate::Weights;
use crate::driver::ranges::{Cut, ranges};
use crate::kernel::Tiling;
use crate::lines::Line;

/// A task's sums, one line for each row of each panel, fill at most 128 KiB of L2.
pub(crate) const MAX_TASK_SUMS: usize = 2048;

/// Threads finish within a task of each other, so more tasks waste less at the end...
const TASKS_PER_THREAD: usize = 16;

/// ...but a task should dwarf the trip between cores that hands it over.
pub(super) const MIN_TASK_CYCLES: usize = 6_000;

/// With fewer strips than this for each thread, whole strips cannot be shared evenly.
const STRIPS_PER_THREAD: usize = 4;

/// Fewer tiles cannot hide fetching their weights, so such a band is cut only to give each thread one.
const TILES_PER_BAND: usize = 12;

/// A band that one thread can take keeps so few panels together: the last two may be trimmed.
const MAX_UNCUT_PANELS: usize = 5;

/// A second thread must fetch the job's operands from the first, which takes microseconds.
const MIN_SHARED_CYCLES: usize = 16_000;

/// Prepared rows travel to the other threads, and back when they are next written. A few lines each
/// wait for the whole trip; many come as a stream.
const CYCLES_PER_MOVED_LINE: usize = 256;
const MIN_MOVING_CYCLES: usize = 8_000;
const MAX_MOVING_CYCLES: usize = 40_000;

/// Neighbouring tasks share a cache line in each row of `y`. This much k in a task's row hides it.
const MIN_ROW_DEPTH: usize = 2048;

/// What a row of a panel costs to finish and to store.
const EPILOGUE_CYCLES: usize = 8;

/// With so many lines of `y` (12 MiB) and so little k, a product waits for memory to take its stores.
/// Flatter tasks write longer runs of each row, which prefetchers can follow.
const MIN_STREAMED_SUMS: usize = 192 << 10;
const MAX_STREAMED_DEPTH: usize = 64;
const MAX_STREAMED_ROWS: usize = 48;

/// Prepared rows of `x` take this much for each thread, or one task's rows if that is more.
const BATCH_BYTES_PER_THREAD: usize = 1 << 20;

/// What planning needs to know about a kernel.
#[derive(Clone, Copy)]
pub(crate) struct KernelTraits {
    /// Without tall tiles, so that few rows can still be shared among threads.
    pub(crate) tiling: Tiling,
    /// The size of a prepared row of `x`.
    pub(crate) row_lines: usize,
    /// The most rows in a task.
    pub(crate) max_rows: usize,
    /// The most rows that take tall tiles.
    pub(crate) max_tall_rows: usize,
    /// Roughly, for one row and one panel.
    pub(crate) cycles_per_8_k: usize,
    /// From L2. This, not the multiplier, limits one row against f32 weights.
    pub(crate) bytes_per_cycle: usize,
}

pub(crate) struct Problem {
    pub(crate) panels: usize,
    pub(crate) depth: usize,
    pub(crate) threads: usize,
    pub(crate) copies_x: bool,
    pub(crate) kernel: KernelTraits,
}

impl Problem {
    pub(crate) fn is_worth_sharing(&self, rows: usize, weights: &Weights) -> bool {
        // One thread prepares each row, so the first is never shared.
        let preparing = self.preparing_cycles(rows - 1);
        let multiplying = self.cycles(rows.saturating_add(rows.min(weights.experts())) - 1);
        let unpadded_bytes = weights.n() * weights.panel_lines * size_of::<u32>();
        let fetching = unpadded_bytes / self.kernel.bytes_per_cycle;
        multiplying.max(fetching).saturating_add(preparing)
            >= MIN_SHARED_CYCLES + self.moving_cycles(rows)
    }

    fn moving_cycles(&self, rows: usize) -> usize {
        let cycles =
            rows.saturating_mul(self.kernel.row_lines).saturating_mul(CYCLES_PER_MOVED_LINE);
        if self.copies_x { cycles.clamp(MIN_MOVING_CYCLES, MAX_MOVING_CYCLES) } else { 0 }
    }

    pub(super) fn preparing_cycles(&self, rows: usize) -> usize {
        rows.saturating_mul(if self.copies_x { self.depth / 2 } else { 0 })
    }

    pub(crate) fn rows_per_preparing_task(&self) -> usize {
        (MIN_TASK_CYCLES / (self.preparing_cycles(1) + EPILOGUE_CYCLES)).max(1)
    }

    /// Whether a plain product needs no plan.
    pub(crate) fn is_one_task(&self, rows: usize) -> bool {
        self.threads == 1 && rows <= self.kernel.max_rows && rows * self.panels <= MAX_TASK_SUMS
    }

    /// Cuts `rows` rows into batches of nearly equal size.
    pub(crate) fn batches(&self, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let row_lines = if self.copies_x { self.kernel.row_lines } else { 0 };
        let row_bytes = (row_lines + 1) * size_of::<Line>();
        let tasks =
            (self.threads * BATCH_BYTES_PER_THREAD / row_bytes / self.kernel.max_rows).max(1);
        ranges(0..rows, self.even_rows(rows, tasks * self.kernel.max_rows))
    }

    /// A size of about `limit` or less that cuts `rows` evenly, into whole tiles.
    fn even_rows(&self, rows: usize, limit: usize) -> usize {
        if rows <= limit {
            return rows;
        }
        rows.div_ceil(rows.div_ceil(limit)).next_multiple_of(self.kernel.tiling.max_rows())
    }

    /// How many tasks a batch of so many cycles should have.
    pub(super) fn tasks_for(&self, cycles: usize) -> usize {
        match cycles / MIN_TASK_CYCLES {
            _ if self.threads == 1 => 1,
            tasks if tasks < self.threads => tasks.max(2),
            tasks => (tasks / self.threads).min(TASKS_PER_THREAD) * self.threads,
        }
    }

    /// Cuts an expert's rows into bands, for its `share` of the batch's `tasks`. Cutting panels
    /// reads the weights only once, so rows are cut only if they are too many or panels run out.
    pub(super) fn cut_rows(&self, rows: usize, share: f64, tasks: f64) -> Cut {
        let KernelTraits { tiling, max_rows, .. } = self.kernel;
        let (tile, threads) = (tiling.max_rows(), whole(share * self.threads as f64));
        if rows < 2 * tile {
            return Cut { len: rows, unit: 1, parts: 1 };
        }
        let is_streamed =
            self.depth <= MAX_STREAMED_DEPTH && rows * self.panels >= MIN_STREAMED_SUMS;
        let max_rows = if is_streamed { max_rows.min(MAX_STREAMED_ROWS) } else { max_rows };
        let narrowest = MAX_UNCUT_PANELS.max(MIN_ROW_DEPTH / self.depth.max(1));
        let pieces = (self.panels / narrowest).max(1);
        let needed = if pieces < 2 * threads { threads.min(rows / tile) } else { 1 };
        let most = needed.max(rows / tile / TILES_PER_BAND);
        let wanted = whole(share * tasks).div_ceil(pieces).min(most);
        let fewest = rows.div_ceil(max_rows.next_multiple_of(tile));
        let parts = match wanted.max(fewest) {
            parts if wanted == 1 || parts <= threads => parts,
            parts => (parts / threads * threads).max(fewest.next_multiple_of(threads)),
        };
        // Whole tiles are a little faster, but a few of them cannot be shared evenly.
        let unit = if threads == 1 || rows >= TASKS_PER_THREAD * threads * tile { tile } else { 1 };
        Cut { len: rows, unit, parts }
    }

    /// Cuts the panels into whole strips, for a band with a `share` of the batch's `tasks`.
    pub(super) fn cut_panels(&self, rows: usize, share: f64, tasks: f64) -> Cut {
        let (mut width, threads) =
            (self.kernel.tiling.panels(rows), whole(share * self.threads as f64));
        let mut most = self.panels.div_ceil(width);
        if share * self.threads as f64 <= 1.0 && self.panels <= MAX_UNCUT_PANELS {
            most = 1;
        } else if most < STRIPS_PER_THREAD * threads {
            (width, most) = (1, most.next_multiple_of(threads).min(self.panels));
        }
        let fewest = self.panels.div_ceil(width).div_ceil(MAX_TASK_SUMS / (width * rows));
        let count = whole(share * tasks).max(fewest);
        let count = if count > threads { count.next_multiple_of(threads) } else { count };
        Cut { len: self.panels, unit: width, parts: count.min(most).max(fewest) }
    }

    /// Fetching and decoding the weights costs about as much as one more row.
    pub(super) fn cycles(&self, rows: usize) -> usize {
        let multiplying = self.depth.div_ceil(8) * self.kernel.cycles_per_8_k;
        let per_panel =
            rows.saturating_mul(multiplying + EPILOGUE_CYCLES).saturating_add(multiplying);
        per_panel.saturating_mul(self.panels)
    }
}

/// Rounds down, because one task too many makes a thread run twice as long; but not to 0.
fn whole(count: f64) -> usize {
    ((count + 0.01) as usize).max(1)
}
