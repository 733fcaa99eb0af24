//! The two micro-kernels, where a format meets an instruction set, and how tiles are cut for them.

mod float;
mod integer;
mod rows;

pub(crate) use float::{FloatKernel, decode_block};
pub(crate) use integer::IntegerKernel;
pub(crate) use rows::{quantize_row, widen_row};

use crate::lines::Line;

pub(crate) const MAX_TILE_PANELS: usize = 4;

/// How far ahead of itself a lone tile prefetches: about memory's latency at full bandwidth.
const STREAM_AHEAD_LINES: usize = 16;

/// Runs of `T` that start `stride` apart: rows of activations, or panels of weights.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a, T> {
    pub(crate) data: &'a [T],
    pub(crate) stride: usize,
}

impl<T> Strided<'_, T> {
    /// Leaves out the first `runs` runs, and the first `offset` elements of the others.
    #[inline(always)]
    pub(crate) fn skip(self, runs: usize, offset: usize) -> Self {
        Self { data: &self.data[runs * self.stride + offset..], ..self }
    }

    /// The first element, after checking that `runs` runs of `len` are in bounds.
    #[inline(always)]
    fn start(self, runs: usize, len: usize) -> *const T {
        assert!((runs - 1) * self.stride + len <= self.data.len());
        self.data.as_ptr()
    }
}

/// Lines to prefetch, the same for each panel, as a kernel reads its weights.
#[derive(Clone, Copy)]
struct Prefetch {
    next: *const u8,
    bytes_per_line: usize,
    panel_bytes: usize,
}

impl Prefetch {
    #[inline(always)]
    fn step<S: crate::isa::Simd>(&mut self, s: S, panels: usize) {
        for panel in 0..panels {
            s.prefetch(self.next.wrapping_add(panel * self.panel_bytes));
        }
        self.next = self.next.wrapping_add(self.bytes_per_line);
    }
}

/// The operands of one call of a kernel.
pub(crate) struct Tile<'a> {
    x: Strided<'a, u32>,
    weights: Strided<'a, Line>,
    depth: usize,
    /// Row `r` of panel `p` is at `p * sums_stride + r`.
    sums: &'a mut [Line],
    sums_stride: usize,
    /// Whether `sums` holds earlier k, to be added to.
    resume: bool,
    prefetch: Prefetch,
}

pub(crate) trait Kernel: Copy {
    const TILING: Tiling;

    /// Multiplies `R` rows by `P` panels.
    fn multiply<const R: usize, const P: usize>(self, tile: Tile<'_>);
}

/// The tile sizes of one kernel.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    /// As in [`Simd::FLOAT_TILES`](crate::isa::Simd::FLOAT_TILES), for at most 6 rows.
    pub(crate) panels_by_rows: &'static [usize],
    /// Halves the panels, where each needs registers for more than its sums.
    pub(crate) narrow: bool,
}

impl Tiling {
    pub(crate) const fn max_rows(self) -> usize {
        self.panels_by_rows.len()
    }

    /// The panels to walk side by side under a strip of `rows` rows.
    pub(crate) const fn panels(self, rows: usize) -> usize {
        let rows = if rows < self.max_rows() { rows } else { self.max_rows() };
        let panels = self.panels_by_rows[rows - 1];
        if self.narrow { panels.div_ceil(2) } else { panels }
    }
}

/// All of a task's rows against a few panels, over some of k.
pub(crate) struct Strip<'a> {
    pub(crate) x: Strided<'a, u32>,
    pub(crate) rows: usize,
    pub(crate) weights: Strided<'a, Line>,
    pub(crate) panels: usize,
    pub(crate) depth: usize,
    /// Row `r` of panel `p` is at `p * rows + r`.
    pub(crate) sums: &'a mut [Line],
    pub(crate) resume: bool,
    pub(crate) upcoming: Upcoming,
}

/// The packed weights that the next strip reads. Only prefetches use the address.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    pub(crate) start: *const Line,
    pub(crate) panel_stride: usize,
    /// Per panel: the lines to fetch, and the lines that a tile of this strip reads meanwhile.
    pub(crate) lines: usize,
    pub(crate) lines_read: usize,
}

impl Strip<'_> {
    /// Cuts the rows into tiles of nearly equal height, because a very short tile wastes the
    /// multiplier. Each tile prefetches its share of the next strip's weights.
    pub(crate) fn multiply<K: Kernel>(self, kernel: K) {
        let tiles = self.rows.div_ceil(K::TILING.max_rows());
        let (short, taller) = (self.rows / tiles, self.rows % tiles);
        let Upcoming { start, panel_stride, lines, lines_read } = self.upcoming;
        let line = size_of::<Line>();
        let mut prefetch = Prefetch {
            next: self.weights.data.as_ptr().wrapping_add(STREAM_AHEAD_LINES).cast(),
            bytes_per_line: line,
            panel_bytes: panel_stride * line,
        };
        if tiles > 1 {
            prefetch.next = start.cast();
            prefetch.bytes_per_line = (lines * line).div_ceil(tiles * lines_read);
        }
        let mut row = 0;
        for index in 0..tiles {
            let rows = short + usize::from(index < taller);
            let mut panel = 0;
            while panel < self.panels {
                let next = prefetch.next.wrapping_add(panel * prefetch.panel_bytes);
                let tile = Tile {
                    x: self.x.skip(row, 0),
                    weights: self.weights.skip(panel, 0),
                    depth: self.depth,
                    sums: &mut self.sums[panel * self.rows + row..],
                    sums_stride: self.rows,
                    resume: self.resume,
                    prefetch: Prefetch { next, ..prefetch },
                };
                panel += match rows {
                    1 => widest::<K, 1>(kernel, self.panels - panel, tile),
                    2 => widest::<K, 2>(kernel, self.panels - panel, tile),
                    3 => widest::<K, 3>(kernel, self.panels - panel, tile),
                    4 => widest::<K, 4>(kernel, self.panels - panel, tile),
                    5 => widest::<K, 5>(kernel, self.panels - panel, tile),
                    _ => widest::<K, 6>(kernel, self.panels - panel, tile),
                };
            }
            row += rows;
            prefetch.next = prefetch.next.wrapping_add(prefetch.bytes_per_line * lines_read);
        }
    }
}

/// Multiplies `R` rows by a full tile's panels, or by one if fewer are left; returns how many.
/// The `const` conditions keep tiles that do not fit from being compiled at all.
#[inline(always)]
fn widest<K: Kernel, const R: usize>(kernel: K, panels: usize, tile: Tile<'_>) -> usize {
    if const { R > K::TILING.max_rows() } {
        unreachable!("strips are cut to fit the kernel")
    } else if const { K::TILING.panels(R) == 4 } && panels >= 4 {
        kernel.multiply::<R, 4>(tile);
        4
    } else if const { K::TILING.panels(R) == 2 } && panels >= 2 {
        kernel.multiply::<R, 2>(tile);
        2
    } else {
        kernel.multiply::<R, 1>(tile);
        1
    }
}

/// Repeats `$body` for `$index` in `0..$count`, a constant of at most 16. The compiler gives up on
/// unrolling bodies this large, and then keeps the register arrays in memory.
macro_rules! unroll {
    ($index:ident in $count:expr => $body:block) => {
        unroll!(@ [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] $index, $count, $body)
    };
    (@ [$($value:literal)*] $index:ident, $count:expr, $body:block) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}
use unroll;
