//! The driver's thresholds, for any CPU. Figures that differ by CPU are in the kernels' `tuning`.

// Tiny products.

/// Up to this many rows times panels times k, a product takes too little time to plan or to share.
pub(super) const MAX_TINY_WORK: usize = 16_384;

/// Starting a tile and storing its sums take about as long as this much k.
pub(super) const TILE_START_DEPTH: usize = 16;

/// A tiny product's temporaries take at most 16 KiB of the caller's stack.
pub(super) const MAX_TINY_LINES: usize = 256;

// Cutting a product into tasks.

/// A task's sums, one line for each row of each panel, fill at most 128 KiB of L2.
pub(super) const MAX_TASK_SUMS: usize = 2048;

/// Threads finish within a task of each other, so more tasks waste less at the end...
pub(super) const TASKS_PER_THREAD: usize = 16;

/// ...but a task should dwarf the trip between cores that hands it over.
pub(super) const MIN_TASK_CYCLES: usize = 6_000;

/// With fewer strips than this for each thread, whole strips cannot be shared evenly.
pub(super) const STRIPS_PER_THREAD: usize = 4;

/// A *band* is the rows of one task. With fewer tiles than this, one below another, it waits for
/// its weights. So rows are cut finer only to give each thread a band.
pub(super) const TILES_PER_BAND: usize = 12;

/// Up to this many panels stay in one task, so that a trimmed tile can take the last two.
pub(super) const MAX_UNCUT_PANELS: usize = 5;

/// A second thread must fetch the job's operands from the first, which takes microseconds.
pub(super) const MIN_SHARED_CYCLES: usize = 16_000;

/// The cost of moving prepared rows of `x` to other cores, and back when they are next written. It
/// grows with the cache lines up to a cap, because many lines move in parallel.
pub(super) const CYCLES_PER_MOVED_LINE: usize = 256;
pub(super) const MIN_MOVING_CYCLES: usize = 8_000;
pub(super) const MAX_MOVING_CYCLES: usize = 40_000;

/// Neighbouring tasks write to the same cache line in each row of `y`. A task needs this many
/// panels times k to hide that false sharing.
pub(super) const MIN_ROW_DEPTH: usize = 2048;

/// What a row of a panel costs to finish and to store.
pub(super) const EPILOGUE_CYCLES: usize = 8;

/// What a row of a panel costs to start in an integer tile, which matters when k is short.
pub(super) const INTEGER_START_CYCLES: usize = 16;

/// What it costs to prepare even the shortest row.
pub(super) const PREPARING_START_CYCLES: usize = 64;

/// With this many lines of `y` (12 MiB) and this little k, storing `y` limits a product's speed.
/// Tasks of fewer rows then write longer runs of each row, which prefetchers can follow.
pub(super) const MIN_STREAMED_SUMS: usize = 192 << 10;
pub(super) const MAX_STREAMED_DEPTH: usize = 64;
pub(super) const MAX_STREAMED_ROWS: usize = 48;

/// Prepared rows of `x` take this much for each thread, or one task's rows if that is more.
pub(super) const BATCH_BYTES_PER_THREAD: usize = 1 << 20;

/// A task may have this many rows if it has a fixed cost to spread over them: it converts its
/// weights to f32, packs borrowed ones, or is in floats with a k of at most `MAX_SHALLOW_DEPTH`.
pub(super) const MAX_LONG_TASK_ROWS: usize = 132;
pub(super) const MAX_SHALLOW_DEPTH: usize = 128;

/// Converting or packing a task's weights takes about as long as multiplying by this many rows.
pub(super) const UNPACKING_ROWS: usize = 2;

/// Threads split k only up to this many rows and panels, because one thread must then add up their
/// sums. Larger products split rows or panels.
pub(super) const MAX_DEEP_ROWS: usize = 12;
pub(super) const MAX_DEEP_PANELS: usize = 16;

/// Smaller weights stay in the caches of the threads that read them.
pub(super) const MAX_NEAR_BYTES: usize = 1 << 20;

// Ordering and preparing the rows of `x`.

/// With more experts than this for each row, a comparison sort beats a counting sort, which must
/// visit every empty expert.
pub(super) const MAX_COUNTED_EXPERTS_PER_ROW: usize = 8;

/// Rows that are a multiple of this many floats apart crowd into few of L2's sets.
pub(super) const CROWDING_STRIDE: usize = 2048;

/// Copying such rows to another stride pays only if there are more rows than a cache set has ways,
/// and more than this many panels reread them.
pub(super) const UNCROWDED_ROWS: usize = 8;
pub(super) const UNCROWDED_PANELS: usize = 4;

/// The same for L1, where a tall tile has more rows than a set has ways. Those conflicts cost less,
/// so a copy needs more panels to pay.
pub(super) const L1_CROWDING_STRIDE: usize = 1024;
pub(super) const L1_UNCROWDED_PANELS: usize = 24;

/// In the search for values that could underflow, a task scans about this many, in some
/// microseconds.
pub(super) const SEARCHED_PER_TASK: usize = 1 << 16;

/// With fewer rows for each matrix, the bf16 dot product saves less time than it takes to scan
/// borrowed weights for values that could underflow.
pub(super) const MIN_SEARCHED_ROWS: usize = 24;

// Within a task.

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
pub(super) const X_WORDS_IN_L2: usize = 64 << 10;

/// A strip is widened, by whole tiles, while one span of its weights stays within this many lines.
pub(super) const STRIP_LINES: usize = 1024;

/// Skipping the empty half of the last panel takes a strip of its own, which pays from this many
/// rows times k.
pub(super) const MIN_TRIMMED_WORK: usize = 1024;

/// Fewer rows wait for the multiplier's latency, which trimming does not shorten.
pub(super) const MIN_TRIMMED_ROWS: usize = 3;

/// Weights of at most this many lines are taken to be in L2, from their last use or from packing.
pub(super) const CACHED_LINES: usize = 4096;

/// The epilogue prefetches `y` this many rows ahead. A task's rows are too short for the hardware
/// to.
pub(super) const ROWS_AHEAD: usize = 4;

/// From this many rows on, multiplying a borrowed strip takes longer than packing it. So the tiles
/// prefetch the next strip, instead of the packing loop.
pub(super) const MIN_PREFETCHING_ROWS: usize = 6;

/// Up to this many rows, a borrowed strip has two panels, which stay in L1 from packing to
/// multiplying.
pub(super) const MAX_THIN_STRIP_ROWS: usize = 16;
pub(super) const THIN_STRIP: usize = 2;
