//! Where a tile leaves its sums: a worker's scratch, or `y` itself.

use std::cell::Cell;
use std::marker::PhantomData;

use super::rectangle::Grid;
use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::unroll::{each, opaque, reused};

/// Where the sums' cache lines probably are. It fills a word so that `Sums` has no padding: a copy
/// of a padded struct stalls on the narrower stores that wrote it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Distance {
    /// In this core's caches.
    Near,
    /// Perhaps in memory, or with another core.
    Far,
}

/// Row `r` of panel `p` starts at `r · row_stride + p · panel_stride`. The last panel may be short.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    pub(super) start: *mut f32,
    rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) panel_stride: usize,
    pub(super) distance: Distance,
    borrow: PhantomData<&'a [Cell<f32>]>,
}

impl<'a> Sums<'a> {
    /// Row `r` of panel `p` is line `p · rows + r`.
    #[inline(always)]
    pub fn in_lines(lines: &'a mut [Line], rows: usize, panels: usize) -> Self {
        Self {
            start: lines[..panels * rows].as_mut_ptr().cast(),
            rows,
            columns: panels * LANES,
            row_stride: LANES,
            panel_stride: rows * LANES,
            distance: Distance::Near,
            borrow: PhantomData,
        }
    }

    /// Row `r` of panel `p` is line `r · stride + p`.
    #[inline(always)]
    pub fn in_matrix(lines: &'a mut [Line], rows: usize, panels: usize, stride: usize) -> Self {
        assert!(panels <= stride);
        let start = lines[..(rows - 1) * stride + panels].as_mut_ptr().cast();
        // SAFETY: the rows are within `lines`, which is borrowed for `'a`.
        unsafe { Self::in_rows(start, rows, panels * LANES, stride * LANES, Distance::Near) }
    }

    /// # Safety
    /// For `'a`, nothing else uses `columns` floats in each of `rows` rows that are `row_stride`
    /// apart.
    #[inline(always)]
    pub unsafe fn in_rows(
        start: *mut f32,
        rows: usize,
        columns: usize,
        row_stride: usize,
        distance: Distance,
    ) -> Self {
        Self {
            start,
            rows,
            columns,
            row_stride,
            panel_stride: LANES,
            distance,
            borrow: PhantomData,
        }
    }

    /// Only `count` panels, from `first` on.
    #[inline(always)]
    pub fn panels(self, first: usize, count: usize) -> Self {
        assert!((first + count - 1) * LANES < self.columns);
        let columns = (count * LANES).min(self.columns - first * LANES);
        Self { start: self.start.wrapping_add(first * self.panel_stride), columns, ..self }
    }

    #[inline(always)]
    pub(super) fn hold(&self, rows: usize, panels: usize) -> bool {
        rows <= self.rows && panels == self.columns.div_ceil(LANES)
    }

    #[inline(always)]
    pub(super) fn are_whole(&self) -> bool {
        self.columns.is_multiple_of(LANES)
    }
}

/// Where a tile's sums are.
#[derive(Clone, Copy)]
pub(super) struct TileSums {
    pub(super) grid: Grid,
    /// In bytes.
    pub(super) row_stride: usize,
}

impl TileSums {
    #[inline(always)]
    fn panel(&self, index: usize) -> *mut f32 {
        self.grid.start.wrapping_add(index * self.grid.panel).cast_mut().cast()
    }

    /// Hides the new address. Otherwise the compiler computes every row's address before the tile
    /// runs, and keeps them on the stack.
    #[inline(always)]
    fn next_row(&mut self) {
        self.grid.start = self.grid.start.wrapping_add(self.row_stride).map_addr(opaque);
    }
}

/// Prefetches, for writing, the cache line in which each of a tile's output vectors ends. Otherwise
/// the stores would miss one after another.
#[inline(always)]
pub(super) fn prefetch_out<S: Simd, const R: usize, const P: usize>(s: S, &(mut out): &TileSums) {
    reused!(s => {
        for _ in 0..opaque(R) {
            each!(p in P => { s.prefetch_to_write(out.panel(p).wrapping_add(LANES - 1).cast()); });
            out.next_row();
        }
    })
}

/// # Safety
/// `earlier` has the tile's rows, in whole panels.
#[inline(always)]
pub(super) unsafe fn add_earlier<S: Simd, const R: usize, const P: usize>(
    s: S,
    &(mut earlier): &TileSums,
    tile: &mut [[S::F32; P]; R],
) {
    each!(r in R => {
        // SAFETY: as the caller promises.
        unsafe { add_earlier_row(s, &mut earlier, &mut tile[r]) };
    });
}

/// # Safety
/// `earlier` has another row.
#[inline(always)]
unsafe fn add_earlier_row<S: Simd, const P: usize>(
    s: S,
    earlier: &mut TileSums,
    row: &mut [S::F32; P],
) {
    reused!(s => {
        // SAFETY: as the caller promises.
        each!(p in P => { row[p] = s.add(s.floats(unsafe { &*earlier.panel(p).cast() }), row[p]); });
        earlier.next_row();
    })
}

/// # Safety
/// `out` has the tile's rows, with `lanes` floats in the last panel.
#[inline(always)]
pub(super) unsafe fn store<S: Simd, const R: usize, const P: usize>(
    s: S,
    out: &TileSums,
    tile: &[[S::F32; P]; R],
    lanes: usize,
) {
    // SAFETY: as the caller promises.
    reused!(s => unsafe {
        // Row by row: unaligned stores are faster if each goes on where the last ended.
        let mut row = *out;
        each!(r in R => {
            each!(p in P => {
                if const { S::MASKS_STORES } && p + 1 == P {
                    s.store_short([tile[r][p]], row.panel(p), 0, lanes);
                } else if p + 1 < P || lanes == LANES {
                    *row.panel(p).cast() = s.to_array(tile[r][p]);
                }
            });
            row.next_row();
        });
        if const { !S::MASKS_STORES } && lanes < LANES {
            let mut rows = [tile[0][P - 1]; R];
            each!(r in R => { rows[r] = tile[r][P - 1]; });
            s.store_short(rows, out.panel(P - 1), out.row_stride / size_of::<f32>(), lanes);
        }
    })
}
