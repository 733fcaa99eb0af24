//! Where a kernel leaves its sums: a worker's scratch, or `y` itself.

use std::cell::Cell;
use std::marker::PhantomData;

use super::Place;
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

    /// Asks for the line in which each row of a tile ends. Stores wait for their lines one by one.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd, const R: usize, const P: usize>(&self, s: S, place: Place) {
        if !self.far {
            return;
        }
        for p in 0..P {
            for r in 0..R {
                s.prefetch_to_write(self.at(place, r, p).wrapping_add(LANES - 1).cast());
            }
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
        for r in 0..R {
            for p in 0..P {
                // SAFETY: in bounds, as just checked.
                tile[r][p] = s.add(s.floats(unsafe { &*self.at(place, r, p).cast() }), tile[r][p]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn store<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        tile: [[S::F32; P]; R],
    ) {
        // A copy, which the stores cannot be suspected of changing.
        let sums = *self;
        assert!(place.row + R <= sums.rows && place.panel(P - 1) * LANES < sums.columns);
        let lanes = (sums.columns - place.panel(P - 1) * LANES).min(LANES);
        // SAFETY: the rows exist, and have `lanes` floats in the last panel.
        unsafe {
            // Row by row: unaligned stores are faster if each goes on where the last ended.
            for r in 0..R {
                for p in 0..P {
                    if p + 1 == P && S::MASKS_STORES {
                        s.store_short([tile[r][p]], sums.at(place, r, p), 0, lanes);
                    } else if p + 1 < P || lanes == LANES {
                        *sums.at(place, r, p).cast() = s.to_array(tile[r][p]);
                    }
                }
            }
            if !S::MASKS_STORES && lanes < LANES {
                let mut rows = [tile[0][P - 1]; R];
                for r in 1..R {
                    rows[r] = tile[r][P - 1];
                }
                s.store_short(rows, sums.at(place, 0, P - 1), sums.row_stride, lanes);
            }
        }
    }

    #[inline(always)]
    fn at(&self, place: Place, r: usize, p: usize) -> *mut f32 {
        let first = place.row * self.row_stride + place.panel(p) * self.panel_stride;
        self.start.wrapping_add(first).wrapping_add(r * self.row_stride)
    }
}
