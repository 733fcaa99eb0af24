//! Where a kernel leaves its sums: a worker's scratch, or `y` itself.

use std::cell::Cell;
use std::marker::PhantomData;

use super::Place;
use super::step::opaque;
use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// Where sums go while there is more of k to come, and where they go last. The two may be the same.
#[derive(Clone, Copy)]
pub(crate) struct Targets<'a> {
    pub(crate) partial: Sums<'a>,
    pub(crate) last: Sums<'a>,
}

impl<'a> Targets<'a> {
    #[inline(always)]
    pub(crate) fn both(sums: Sums<'a>) -> Self {
        Self { partial: sums, last: sums }
    }

    /// Leaves out the first panels.
    #[inline(always)]
    pub(crate) fn skip(self, panels: usize) -> Self {
        Self { partial: self.partial.skip(panels), last: self.last.skip(panels) }
    }

    /// Leaves out the first rows.
    #[inline(always)]
    pub(super) fn below(self, rows: usize) -> Self {
        Self { partial: self.partial.below(rows), last: self.last.below(rows) }
    }
}

/// Row `r` of panel `p` starts at `r · row_stride + p · panel_stride`. The last panel may be short.
#[derive(Clone, Copy)]
pub(crate) struct Sums<'a> {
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
    /// Row `r` of panel `p` is line `p · stride + r`.
    #[inline(always)]
    pub(crate) fn in_lines(
        lines: &'a mut [Line],
        rows: usize,
        stride: usize,
        panels: usize,
    ) -> Self {
        Self {
            start: lines[..(panels - 1) * stride + rows].as_mut_ptr().cast(),
            rows,
            columns: panels * LANES,
            row_stride: LANES,
            panel_stride: stride * LANES,
            far: false,
            borrow: PhantomData,
        }
    }

    /// # Safety
    /// For `'a`, nothing else uses `columns` floats in each of `rows` rows that are `row_stride` apart.
    #[inline(always)]
    pub(crate) unsafe fn in_rows(
        start: *mut f32,
        rows: usize,
        columns: usize,
        row_stride: usize,
        far: bool,
    ) -> Self {
        Self { start, rows, columns, row_stride, panel_stride: LANES, far, borrow: PhantomData }
    }

    #[inline(always)]
    fn skip(self, panels: usize) -> Self {
        let start = self.start.wrapping_add(panels * self.panel_stride);
        Self { start, columns: self.columns.saturating_sub(panels * LANES), ..self }
    }

    #[inline(always)]
    fn below(self, rows: usize) -> Self {
        let start = self.start.wrapping_add(rows * self.row_stride);
        Self { start, rows: self.rows.saturating_sub(rows), ..self }
    }

    /// Asks for the line in which each row of a tile ends. Stores wait for their lines one by one.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd, const R: usize, const P: usize>(&self, s: S, place: Place) {
        if !self.far {
            return;
        }
        let mut row = self.first_row(place);
        for _ in 0..R {
            for p in 0..P {
                s.prefetch_to_write(row.panel(p).wrapping_add(LANES - 1).cast());
            }
            row.advance();
        }
    }

    /// Adds what a tile of whole panels holds to `tile`.
    #[inline(always)]
    pub(super) fn add_to<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        tile: &mut [[S::F32; P]; R],
    ) {
        assert!(place.row + R <= self.rows && (place.panel(P - 1) + 1) * LANES <= self.columns);
        let mut row = self.first_row(place);
        for r in 0..R {
            for p in 0..P {
                // SAFETY: in bounds, as just checked.
                tile[r][p] = s.add(s.floats(unsafe { &*row.panel(p).cast() }), tile[r][p]);
            }
            row.advance();
        }
    }

    #[inline(always)]
    pub(super) fn store<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        tile: [[S::F32; P]; R],
    ) {
        assert!(place.row + R <= self.rows && place.panel(P - 1) * LANES < self.columns);
        let lanes = (self.columns - place.panel(P - 1) * LANES).min(LANES);
        let first = self.first_row(place);
        // SAFETY: the rows exist, and have `lanes` floats in the last panel.
        unsafe {
            // Row by row: unaligned stores are faster if each goes on where the last ended.
            let mut row = first;
            for r in 0..R {
                for p in 0..P {
                    if p + 1 == P && S::MASKS_STORES {
                        s.store_short([tile[r][p]], row.panel(p), 0, lanes);
                    } else if p + 1 < P || lanes == LANES {
                        *row.panel(p).cast() = s.to_array(tile[r][p]);
                    }
                }
                row.advance();
            }
            if !S::MASKS_STORES && lanes < LANES {
                let mut rows = [tile[0][P - 1]; R];
                for r in 1..R {
                    rows[r] = tile[r][P - 1];
                }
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
