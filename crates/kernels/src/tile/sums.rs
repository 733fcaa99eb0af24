//! Where a tile leaves its sums: a worker's scratch, or `y` itself.

use std::cell::Cell;
use std::marker::PhantomData;

use super::step::opaque;
use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::unroll::each;

/// Where a tile lies in its strip.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) row: usize,
    pub(super) panel: usize,
    /// From each of its panels to the next.
    pub(super) spacing: usize,
}

/// Row `r` of panel `p` starts at `r · row_stride + p · panel_stride`. The last panel may be short.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    row_stride: usize,
    panel_stride: usize,
    /// Whether the lines may be in memory or with another core.
    far: bool,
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
            far: false,
            borrow: PhantomData,
        }
    }

    /// Row `r` of panel `p` is line `r · stride + p`.
    #[inline(always)]
    pub fn in_matrix(lines: &'a mut [Line], rows: usize, panels: usize, stride: usize) -> Self {
        assert!(panels <= stride);
        let start = lines[..(rows - 1) * stride + panels].as_mut_ptr().cast();
        // SAFETY: the rows are within `lines`, which is borrowed for `'a`.
        unsafe { Self::in_rows(start, rows, panels * LANES, stride * LANES, false) }
    }

    /// # Safety
    /// For `'a`, nothing else uses `columns` floats in each of `rows` rows that are `row_stride` apart.
    #[inline(always)]
    pub unsafe fn in_rows(
        start: *mut f32,
        rows: usize,
        columns: usize,
        row_stride: usize,
        far: bool,
    ) -> Self {
        Self { start, rows, columns, row_stride, panel_stride: LANES, far, borrow: PhantomData }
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

    /// Asks for the line in which each row of a tile ends. Stores wait for their lines one by one.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd, const R: usize, const P: usize>(&self, s: S, place: Place) {
        if self.far {
            let mut row = self.first_row(place);
            for _ in 0..opaque(R) {
                for p in 0..P {
                    s.prefetch_to_write(row.panel(p).wrapping_add(LANES - 1).cast());
                }
                row.advance();
            }
        }
    }

    /// Adds these to `tile`'s sums.
    ///
    /// # Safety
    /// The tile lies within these sums, in whole panels.
    #[inline(always)]
    pub(super) unsafe fn add_to<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        tile: &mut [[S::F32; P]; R],
    ) {
        let mut row = self.first_row(place);
        each!(r in R => {
            each!(p in P => {
                // SAFETY: as the caller promises.
                tile[r][p] = s.add(s.floats(unsafe { &*row.panel(p).cast() }), tile[r][p]);
            });
            row.advance();
        });
    }

    /// # Safety
    /// The tile lies within these sums.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        tile: [[S::F32; P]; R],
    ) {
        let lanes = (self.columns - (place.panel + (P - 1) * place.spacing) * LANES).min(LANES);
        let first = self.first_row(place);
        // SAFETY: the rows exist, and have `lanes` floats in the last panel.
        unsafe {
            // Row by row: unaligned stores are faster if each goes on where the last ended.
            let mut row = first;
            each!(r in R => {
                each!(p in P => {
                    if const { S::MASKS_STORES } && p + 1 == P {
                        s.store_short([tile[r][p]], row.panel(p), 0, lanes);
                    } else if p + 1 < P || lanes == LANES {
                        *row.panel(p).cast() = s.to_array(tile[r][p]);
                    }
                });
                row.advance();
            });
            if const { !S::MASKS_STORES } && lanes < LANES {
                let mut rows = [tile[0][P - 1]; R];
                each!(r in R => { rows[r] = tile[r][P - 1]; });
                s.store_short(rows, first.panel(P - 1), first.row_stride, lanes);
            }
        }
    }

    #[inline(always)]
    fn first_row(&self, place: Place) -> TileRow {
        let Self { start, row_stride, panel_stride, .. } = *self;
        let start = start.wrapping_add(place.row * row_stride + place.panel * panel_stride);
        TileRow { start, row_stride, panel_stride: place.spacing * panel_stride }
    }
}

/// Where the sums of one of a tile's rows go.
#[derive(Clone, Copy)]
struct TileRow {
    start: *mut f32,
    row_stride: usize,
    panel_stride: usize,
}

impl TileRow {
    #[inline(always)]
    fn panel(self, index: usize) -> *mut f32 {
        self.start.wrapping_add(index * self.panel_stride)
    }

    /// Opaque, or the compiler works out every row's offset ahead, and keeps them on the stack.
    #[inline(always)]
    fn advance(&mut self) {
        self.start = self.start.wrapping_add(self.row_stride).map_addr(opaque);
    }
}
