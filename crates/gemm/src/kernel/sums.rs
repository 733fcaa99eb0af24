//! Where a kernel leaves its sums: a worker's scratch, or `y` itself.

use std::marker::PhantomData;

use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// Row `r` of panel `p` starts at `r · row_stride + p · panel_stride`. The last panel may be short.
pub(crate) struct Sums<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    row_stride: usize,
    panel_stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> Sums<'a> {
    /// Row `r` of panel `p` is line `p · rows + r`.
    pub(crate) fn in_lines(lines: &'a mut [Line], rows: usize, panels: usize) -> Self {
        let start = lines[..rows * panels].as_mut_ptr().cast();
        Self {
            start,
            rows,
            columns: panels * LANES,
            row_stride: LANES,
            panel_stride: rows * LANES,
            borrow: PhantomData,
        }
    }

    /// # Safety
    /// For `'a`, nothing else uses `columns` floats in each of `rows` rows that are `row_stride` apart.
    pub(crate) unsafe fn in_rows(
        start: *mut f32,
        rows: usize,
        columns: usize,
        row_stride: usize,
    ) -> Self {
        Self { start, rows, columns, row_stride, panel_stride: LANES, borrow: PhantomData }
    }

    /// Leaves out the first rows and panels.
    #[inline(always)]
    pub(crate) fn skip(&mut self, rows: usize, panels: usize) -> Sums<'_> {
        assert!(rows < self.rows && panels < self.columns.div_ceil(LANES));
        Sums {
            start: self.start.wrapping_add(rows * self.row_stride + panels * self.panel_stride),
            rows: self.rows - rows,
            columns: self.columns - panels * LANES,
            ..*self
        }
    }

    /// Keeps the first panel, and every `spacing`-th after it.
    #[inline(always)]
    pub(crate) fn spaced(self, spacing: usize) -> Self {
        if spacing == 1 {
            return self;
        }
        let more = (self.columns - 1) / (spacing * LANES);
        let columns = more * LANES + LANES.min(self.columns - more * spacing * LANES);
        Self { columns, panel_stride: spacing * self.panel_stride, ..self }
    }

    /// Adds what a tile of whole panels holds to `tile`.
    #[inline(always)]
    pub(super) fn add_to<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        tile: &mut [[S::F32; P]; R],
    ) {
        assert!(R <= self.rows && P * LANES <= self.columns);
        for r in 0..R {
            for p in 0..P {
                // SAFETY: in bounds, as just checked.
                tile[r][p] = s.add(s.floats(unsafe { &*self.at(r, p).cast() }), tile[r][p]);
            }
        }
    }

    /// Stores `tile` from panel `first` on.
    #[inline(always)]
    pub(super) fn store<S: Simd, const R: usize, const P: usize>(
        &mut self,
        s: S,
        first: usize,
        tile: [[S::F32; P]; R],
    ) {
        assert!(R <= self.rows && (first + P - 1) * LANES < self.columns);
        for p in 0..P {
            let columns = self.columns - (first + p) * LANES;
            // SAFETY: the rows exist, and have `columns` more floats.
            unsafe {
                if p + 1 < P || columns >= LANES {
                    for r in 0..R {
                        *self.at(r, first + p).cast() = s.to_array(tile[r][p]);
                    }
                } else {
                    let mut rows = [[0.0; LANES]; R];
                    for r in 0..R {
                        rows[r] = s.to_array(tile[r][p]);
                    }
                    store_short(&rows, self.at(0, first + p), self.row_stride, columns);
                }
            }
        }
    }

    #[inline(always)]
    fn at(&self, row: usize, panel: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.row_stride + panel * self.panel_stride)
    }
}

/// Copies the first `columns` of each row as two overlapping pieces, which beats a `memcpy` call.
///
/// # Safety
/// `columns` is from 1 to 15, and that many floats can be written in each row.
#[inline(never)]
unsafe fn store_short(rows: &[[f32; LANES]], to: *mut f32, stride: usize, columns: usize) {
    macro_rules! pieces {
        ($len:literal) => {
            for (index, row) in rows.iter().enumerate() {
                for at in [0, columns - $len] {
                    // SAFETY: both pieces lie within the first `columns`.
                    unsafe {
                        to.add(index * stride + at)
                            .copy_from_nonoverlapping(row.as_ptr().add(at), $len)
                    };
                }
            }
        };
    }
    match columns {
        8.. => pieces!(8),
        4.. => pieces!(4),
        2.. => pieces!(2),
        _ => pieces!(1),
    }
}
