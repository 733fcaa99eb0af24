//! The driver's thresholds, which hold on any CPU. Those that do not are in the kernels' `tuning`.

// Tiny products.

/// Up to this many rows times panels times k, a product takes too little time to plan or to share.
pub(super) const MAX_TINY_WORK: usize = 16_384;

/// Starting a tile and storing its sums take about as long as this much k.
pub(super) const TILE_START_DEPTH: usize = 16;

/// Their temporaries take at most 16 KiB of the caller's stack.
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

/// Fewer tiles cannot hide fetching their weights, so such a band is cut only to give each thread one.
pub(super) const TILES_PER_BAND: usize = 12;

/// A band that one thread can take keeps so few panels together: the last two may be trimmed.
pub(super) const MAX_UNCUT_PANELS: usize = 5;

/// A second thread must fetch the job's operands from the first, which takes microseconds.
pub(super) const MIN_SHARED_CYCLES: usize = 16_000;

/// Prepared rows travel to the other threads, and back when they are next written. A few lines each
/// wait for the whole trip; many come as a stream.
pub(super) const CYCLES_PER_MOVED_LINE: usize = 256;
pub(super) const MIN_MOVING_CYCLES: usize = 8_000;
pub(super) const MAX_MOVING_CYCLES: usize = 40_000;

/// Neighbouring tasks share a cache line in each row of `y`. This much k in a task's row hides it.
pub(super) const MIN_ROW_DEPTH: usize = 2048;

/// What a row of a panel costs to finish and to store.
pub(super) const EPILOGUE_CYCLES: usize = 8;

/// And what it costs to start in an integer tile, which shows when k is short.
pub(super) const INTEGER_START_CYCLES: usize = 16;

/// What it costs to prepare even the shortest row.
pub(super) const PREPARING_START_CYCLES: usize = 64;

/// With so many lines of `y` (12 MiB) and so little k, a product waits for memory to take its stores.
/// Flatter tasks write longer runs of each row, which prefetchers can follow.
pub(super) const MIN_STREAMED_SUMS: usize = 192 << 10;
pub(super) const MAX_STREAMED_DEPTH: usize = 64;
pub(super) const MAX_STREAMED_ROWS: usize = 48;

/// Prepared rows of `x` take this much for each thread, or one task's rows if that is more.
pub(super) const BATCH_BYTES_PER_THREAD: usize = 1 << 20;

/// Unpacking the weights to f32, or packing borrowed ones, takes more rows to hide, and so does starting a shallow task.
pub(super) const MAX_LONG_TASK_ROWS: usize = 132;
pub(super) const MAX_SHALLOW_DEPTH: usize = 128;

/// Either of those takes about as long as multiplying by this many rows.
pub(super) const UNPACKING_ROWS: usize = 2;

/// With more rows or panels, those can be shared among the threads instead of k, whose sums one
/// thread must add up.
pub(super) const MAX_DEEP_ROWS: usize = 12;
pub(super) const MAX_DEEP_PANELS: usize = 16;

/// Smaller weights stay in the caches of the threads that read them.
pub(super) const MAX_NEAR_BYTES: usize = 1 << 20;

// Ordering and preparing the rows of `x`.

/// With more, sorting by comparison beats counting for a huge stack's empty experts.
pub(super) const MAX_COUNTED_EXPERTS_PER_ROW: usize = 8;

/// Rows that are a multiple of this many floats apart crowd into few of L2's sets.
pub(super) const CROWDING_STRIDE: usize = 2048;

/// A copy of such rows pays only if there are more than a set holds, and several panels reread them.
pub(super) const UNCROWDED_ROWS: usize = 8;
pub(super) const UNCROWDED_PANELS: usize = 4;

/// The same for L1, where a tall tile has more rows than a set. This costs less, and a copy needs
/// more panels to pay.
pub(super) const L1_CROWDING_STRIDE: usize = 1024;
pub(super) const L1_UNCROWDED_PANELS: usize = 24;

/// A task looks at about this many values, which takes some microseconds.
pub(super) const SEARCHED_PER_TASK: usize = 1 << 16;

/// With fewer rows for each matrix, pairs save less than it costs to search borrowed weights.
pub(super) const MIN_SEARCHED_ROWS: usize = 24;

// Within a task.

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
pub(super) const X_WORDS_IN_L2: usize = 64 << 10;

/// A strip has several tiles' width while a span of it has fewer lines than this.
pub(super) const STRIP_LINES: usize = 1024;

/// Trimming the last half panel takes a strip of its own, which pays from this many rows times k.
pub(super) const MIN_TRIMMED_WORK: usize = 1024;

/// Fewer rows wait for the multiplier's latency, which trimming does not shorten.
pub(super) const MIN_TRIMMED_ROWS: usize = 3;

/// Weights of at most this many lines are taken to be in L2, from their last use or from packing.
pub(super) const CACHED_LINES: usize = 4096;

/// A task's rows of `y` are too short for the hardware to prefetch.
pub(super) const ROWS_AHEAD: usize = 4;

/// Weights of more lines (4 MiB) are taken to come from memory, as a model's do.
pub(super) const MAX_WARM_LINES: usize = 64 << 10;

/// From this many rows on, multiplying a borrowed strip takes longer than packing it.
pub(super) const MIN_PREFETCHING_ROWS: usize = 6;

/// Under so few rows a borrowed strip has two panels, which stay in L1 from packing to multiplying.
pub(super) const MAX_THIN_STRIP_ROWS: usize = 16;
pub(super) const THIN_STRIP: usize = 2;
