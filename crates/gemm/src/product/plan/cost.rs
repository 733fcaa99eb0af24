//! A rough model of what work costs, and the sizes of batches and tasks that follow from it.

use spinpark_kernels::line::{LINE_BYTES, SPAN};
use spinpark_kernels::ranges::Cut;
use spinpark_kernels::tile::TileSet;

use crate::product::method::{Method, Reading};
use crate::product::tuning::{
    BATCH_BYTES_PER_THREAD, CYCLES_PER_MOVED_LINE, EPILOGUE_CYCLES, INTEGER_START_CYCLES,
    MAX_DEEP_PANELS, MAX_DEEP_ROWS, MAX_LONG_TASK_ROWS, MAX_MOVING_CYCLES, MAX_NEAR_BYTES,
    MAX_SHALLOW_DEPTH, MAX_STREAMED_DEPTH, MAX_STREAMED_ROWS, MAX_TASK_SUMS, MAX_UNCUT_PANELS,
    MIN_MOVING_CYCLES, MIN_ROW_DEPTH, MIN_SHARED_CYCLES, MIN_STREAMED_SUMS, MIN_TASK_CYCLES,
    PREPARING_START_CYCLES, STRIPS_PER_THREAD, TASKS_PER_THREAD, TILES_PER_BAND, UNPACKING_ROWS,
};
use crate::weights::panels::Panels;

/// A product's sizes and costs.
pub(crate) struct Problem {
    pub(crate) threads: usize,
    pub(crate) panels: usize,
    /// How many rows of `x` must be prepared.
    pub(crate) prepared_rows: usize,
    pub(super) k: usize,
    pub(super) rows: usize,
    /// The most experts that the rows can go to.
    pub(super) experts: usize,
    /// The tiles, less the tall ones, so that few rows can still be shared among threads.
    pub(super) tiles: TileSet,
    pub(super) max_task_rows: usize,
    /// The size of a prepared row.
    pub(super) row_lines: usize,
    /// For one panel: to multiply a row, to unpack its weights, and to read them from L2 or beyond.
    pub(super) row_cycles: usize,
    pub(super) unpacking_cycles: usize,
    pub(super) near_cycles: usize,
    pub(super) far_cycles: usize,
}

impl Problem {
    /// Starts with one thread. The driver raises `threads` if the product is worth sharing.
    #[inline(always)]
    pub(crate) fn new(
        weights: &Panels<'_>,
        method: &Method,
        rows: usize,
        prepared_rows: usize,
    ) -> Self {
        let (are_borrowed, weights) = (weights.are_borrowed(), weights.geometry);
        let (tuning, experts) = (weights.cpu.tuning(), rows.min(weights.shape.experts));
        let (tiles, reading) =
            method.tiles(weights, if experts > 1 { rows / experts } else { rows });
        let (span_cycles, start_cycles) = match method {
            Method::Float | Method::Rounded => (tuning.float_cycles, 0),
            Method::Pairs => (tuning.float_cycles / 2, 0),
            Method::Integer(_) => (tuning.integer_cycles, INTEGER_START_CYCLES),
        };
        let row_cycles = weights.depth.next_multiple_of(8) * span_cycles / SPAN + start_cycles;
        let panel_bytes = weights.panel_lines * LINE_BYTES;
        let unpacks = are_borrowed || reading == Reading::Floats;
        let is_long =
            unpacks || method.quantizing().is_none() && weights.depth <= MAX_SHALLOW_DEPTH;
        Self {
            threads: 1,
            panels: weights.panels,
            prepared_rows,
            k: weights.shape.k,
            rows,
            experts,
            tiles: tiles.short(),
            max_task_rows: if is_long { MAX_LONG_TASK_ROWS } else { tuning.task_rows },
            row_lines: if prepared_rows > 0 { method.x_lines(weights) } else { 0 },
            row_cycles,
            unpacking_cycles: if unpacks { UNPACKING_ROWS * row_cycles } else { 0 },
            near_cycles: panel_bytes / tuning.near_bytes_per_cycle,
            far_cycles: panel_bytes
                / match panel_bytes.saturating_mul(weights.panels * weights.shape.experts) {
                    ..=MAX_NEAR_BYTES => tuning.near_bytes_per_cycle,
                    _ => tuning.far_bytes_per_cycle,
                },
        }
    }

    pub(crate) fn is_worth_sharing(&self) -> bool {
        // A row is prepared by one thread, so more threads cannot save the first row's time.
        let preparing = self.preparing_cycles(self.prepared_rows.saturating_sub(1));
        let multiplying = self.rows.saturating_mul(self.row_cycles + EPILOGUE_CYCLES);
        let unpacking = self.experts.saturating_mul(self.row_cycles + self.unpacking_cycles);
        let per_panel = multiplying
            .saturating_add(unpacking)
            .max(self.experts.saturating_mul(self.near_cycles));
        per_panel.saturating_mul(self.panels).saturating_add(preparing)
            >= MIN_SHARED_CYCLES + self.moving_cycles()
    }

    fn moving_cycles(&self) -> usize {
        match self.prepared_rows.saturating_mul(self.row_lines) {
            0 => 0,
            lines => lines
                .saturating_mul(CYCLES_PER_MOVED_LINE)
                .clamp(MIN_MOVING_CYCLES, MAX_MOVING_CYCLES),
        }
    }

    fn preparing_cycles(&self, rows: usize) -> usize {
        rows.saturating_mul(self.k / 2 + PREPARING_START_CYCLES)
    }

    pub(crate) fn rows_per_preparing_task(&self) -> usize {
        (MIN_TASK_CYCLES / self.preparing_cycles(1)).max(1)
    }

    /// The lines from one prepared row to the next. An odd number spreads them over a cache's sets.
    pub(crate) fn prepared_stride(&self) -> usize {
        self.row_lines | 1
    }

    /// Whether a plain product needs no plan.
    pub(crate) fn is_one_task(&self) -> bool {
        self.threads == 1
            && self.rows <= self.max_task_rows
            && self.rows * self.panels <= MAX_TASK_SUMS
    }

    /// Whether a plain product has too few outputs for its threads, and a long enough k to share.
    pub(crate) fn is_deep(&self) -> bool {
        self.threads > 1
            && self.rows <= MAX_DEEP_ROWS
            && self.k >= 2 * SPAN
            && self.panels <= MAX_DEEP_PANELS.min(2 * self.threads)
            && self.panels < self.tiles.width(self.rows) * self.threads
    }

    pub(super) fn cut_k(&self, tasks: usize) -> Cut {
        Cut { len: self.k, unit: SPAN, parts: tasks.min(self.k.div_ceil(SPAN)) }
    }

    /// The size of all batches but the last, which is nearly as large.
    pub(crate) fn batch_rows(&self) -> usize {
        if self.rows <= self.max_task_rows {
            return self.rows;
        }
        let row_bytes = (self.row_lines + 1) * LINE_BYTES;
        let tasks = (self.threads * BATCH_BYTES_PER_THREAD / row_bytes / self.max_task_rows).max(1);
        self.even_rows(self.rows, tasks * self.max_task_rows)
    }

    /// A size of about `limit` or less that cuts `rows` evenly, into whole tiles.
    fn even_rows(&self, rows: usize, limit: usize) -> usize {
        if rows <= limit {
            return rows;
        }
        rows.div_ceil(rows.div_ceil(limit)).next_multiple_of(self.tiles.max_rows())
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
        let max_rows = self.max_task_rows;
        let (tile, threads) = (self.tiles.max_rows(), whole(share * self.threads as f64));
        if rows < 2 * tile {
            return Cut { len: rows, unit: 1, parts: 1 };
        }
        let is_streamed = self.k <= MAX_STREAMED_DEPTH && rows * self.panels >= MIN_STREAMED_SUMS;
        let max_rows = if is_streamed { max_rows.min(MAX_STREAMED_ROWS) } else { max_rows };
        let narrowest = MAX_UNCUT_PANELS.max(MIN_ROW_DEPTH / self.k.max(1));
        let pieces = (self.panels / narrowest).max(1);
        let needed = if pieces < 2 * threads {
            threads.div_ceil(pieces).max(2).min(threads).min(rows / tile)
        } else {
            1
        };
        let most = needed.max(rows / tile / TILES_PER_BAND);
        let wanted = whole(share * tasks).div_ceil(pieces).min(most);
        let fewest = rows.div_ceil(max_rows.next_multiple_of(tile));
        let parts = match wanted.max(fewest) {
            parts if wanted == 1 || parts <= threads => parts,
            parts => (parts / threads * threads).max(fewest.next_multiple_of(threads)),
        };
        // Bands of whole tiles are a little faster, but with few tiles they would be uneven.
        let unit = if threads == 1 || rows >= TASKS_PER_THREAD * threads * tile { tile } else { 1 };
        Cut { len: rows, unit, parts }
    }

    /// Cuts the panels into whole strips, for a band with a `share` of the batch's `tasks`.
    pub(super) fn cut_panels(&self, rows: usize, share: f64, tasks: f64) -> Cut {
        let (mut width, threads) = (self.tiles.width(rows), whole(share * self.threads as f64));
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

    /// The cycles that one expert takes for `rows` rows.
    pub(super) fn cycles(&self, rows: usize) -> usize {
        let multiplying = rows.saturating_mul(self.row_cycles + EPILOGUE_CYCLES);
        multiplying
            .saturating_add(self.unpacking_cycles + self.far_cycles)
            .saturating_mul(self.panels)
    }
}

/// Rounds down, because one task too many makes a thread run twice as long; but not to 0.
fn whole(count: f64) -> usize {
    ((count + 0.01) as usize).max(1)
}
