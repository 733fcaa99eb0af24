//! Gives each task its own rectangle of a mutable matrix.

use std::marker::PhantomData;
use std::ops::Range;

use super::{Parts, Ranges};

/// The size of a matrix or of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of rows.
    pub rows: usize,
    /// The number of elements in a row.
    pub columns: usize,
}

/// A mutable row-major matrix in [`Tile`]s, for [`for_each`](crate::for_each). They are numbered
/// row by row, and those at the far edges may be smaller.
///
/// ```
/// use spinpark_pool::{Pool, Shape, Tiles, for_each};
///
/// let mut matrix = [0; 9];
/// let tiles = Tiles::new(&mut matrix, Shape { rows: 3, columns: 3 }, Shape { rows: 2, columns: 2 });
/// for_each(&Pool::new(2), tiles, |index, mut tile| {
///     tile.rows().for_each(|row| tile.row_mut(row).fill(index));
/// });
/// assert_eq!(matrix, [0, 0, 1, 0, 0, 1, 2, 2, 3]);
/// ```
#[derive(Debug)]
pub struct Tiles<'a, T> {
    matrix: *mut T,
    row_stride: usize,
    rows: Ranges,
    columns: Ranges,
    tiles_across: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing this only sends disjoint tiles to other threads.
unsafe impl<T: Send> Sync for Tiles<'_, T> {}

impl<'a, T> Tiles<'a, T> {
    /// Cuts a matrix whose rows follow one another without gaps.
    ///
    /// # Panics
    /// If `data` is too short for `matrix`, or `tile` is empty.
    #[track_caller]
    pub fn new(data: &'a mut [T], matrix: Shape, tile: Shape) -> Self {
        Self::strided(data, matrix, matrix.columns, tile)
    }

    /// Cuts a matrix whose rows start `row_stride` elements apart.
    ///
    /// # Panics
    /// If rows would overlap, and as [`new`](Self::new) does.
    #[track_caller]
    pub fn strided(data: &'a mut [T], matrix: Shape, row_stride: usize, tile: Shape) -> Self {
        let Shape { rows, columns } = matrix;
        assert!(tile.rows > 0 && tile.columns > 0, "tile is {tile:?}, expected at least 1 by 1");
        assert!(row_stride >= columns, "row_stride is {row_stride}, expected at least {columns}");
        if rows > 0 && columns > 0 {
            let (len, needed) =
                (data.len(), (rows - 1) as u128 * row_stride as u128 + columns as u128);
            assert!(len as u128 >= needed, "data has {len} elements, expected at least {needed}");
        }
        let (rows, columns) =
            (Ranges::new(0..rows, tile.rows), Ranges::new(0..columns, tile.columns));
        let tiles_across = columns.count();
        Self {
            matrix: data.as_mut_ptr(),
            row_stride,
            rows,
            columns,
            tiles_across,
            borrow: PhantomData,
        }
    }
}

impl<'a, T: Send> Parts for Tiles<'a, T> {
    type Part = Tile<'a, T>;

    fn count(&self) -> usize {
        self.rows.count() * self.tiles_across
    }

    fn part_size(&self) -> usize {
        self.rows.part_size().saturating_mul(self.columns.part_size())
    }

    unsafe fn part(&self, index: usize) -> Tile<'a, T> {
        Tile {
            matrix: self.matrix,
            row_stride: self.row_stride,
            rows: self.rows.nth(index / self.tiles_across),
            columns: self.columns.nth(index % self.tiles_across),
            borrow: PhantomData,
        }
    }
}

/// One task's rectangle of [`Tiles`].
#[derive(Debug)]
pub struct Tile<'a, T> {
    matrix: *mut T,
    row_stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Tile<'_, T> {
    /// The matrix's rows that this tile covers.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The matrix's columns that this tile covers.
    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// This tile's part of the matrix's row `row`.
    ///
    /// # Panics
    /// If `row` is not among [`rows`](Self::rows).
    #[track_caller]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row), "row is {row}, expected one in {:?}", self.rows);
        let offset = row * self.row_stride + self.columns.start;
        // SAFETY: `Tiles::strided` checked that rows lie apart within the slice, and no other tile
        // has these columns of this row.
        unsafe { std::slice::from_raw_parts_mut(self.matrix.add(offset), self.columns.len()) }
    }
}
