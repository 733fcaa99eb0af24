//! Walks a grid of tiles in row-major order, from any item on.

use std::array;
use std::ops::Range;

use strength_reduce::StrengthReducedUsize;

/// One item of a grid: its first index, and its extent, along each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tile<const AXES: usize> {
    pub(crate) start: [usize; AXES],
    pub(crate) size: [usize; AXES],
}

/// Whether a function takes several neighbours along the last axis in one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tiling {
    Fixed,
    Dynamic,
}

pub(crate) struct Grid<const AXES: usize> {
    range: [usize; AXES],
    tile: [usize; AXES],
    /// The number of tiles along each axis. The first is left at 1, since nothing is divided by it.
    counts: [StrengthReducedUsize; AXES],
    items: usize,
}

impl<const AXES: usize> Grid<AXES> {
    /// `last_tiles` are the tile's sizes along the last axes. Along the others it is 1.
    #[inline(always)]
    pub(crate) fn new(range: [usize; AXES], last_tiles: &[usize]) -> Self {
        let tile: [_; AXES] = array::from_fn(|axis| {
            (axis + last_tiles.len()).checked_sub(AXES).map_or(1, |last| last_tiles[last].max(1))
        });
        let counts: [_; AXES] = array::from_fn(|axis| range[axis].div_ceil(tile[axis]));
        let divisor = |axis| if axis == 0 { 1 } else { usize::max(counts[axis], 1) };
        Self {
            range,
            tile,
            counts: array::from_fn(|axis| StrengthReducedUsize::new(divisor(axis))),
            items: counts.into_iter().fold(1, usize::saturating_mul),
        }
    }

    pub(crate) fn items(&self) -> usize {
        self.items
    }

    /// Finds the first of `items` by multiplying, and the rest by counting.
    #[inline(always)]
    pub(crate) fn walk(
        &self,
        items: Range<usize>,
        tiling: Tiling,
        mut visit: impl FnMut(Tile<AXES>),
    ) {
        let (range, tile, last) = (self.range, self.tile, AXES - 1);
        let (mut start, mut left) = (self.start_of(items.start), items.len());
        while left > 0 {
            let mut size: [_; AXES] =
                array::from_fn(|axis| tile[axis].min(range[axis] - start[axis]));
            let mut rest_of_row = range[last] - start[last];
            while left > 0 && rest_of_row > 0 {
                (size[last], left) = (tile[last].min(rest_of_row), left - 1);
                while tiling == Tiling::Dynamic && left > 0 && size[last] < rest_of_row {
                    size[last] += tile[last].min(rest_of_row - size[last]);
                    left -= 1;
                }
                start[last] = range[last] - rest_of_row;
                rest_of_row -= size[last];
                visit(Tile { start, size });
            }
            start[last] = 0;
            for axis in (0..last).rev() {
                start[axis] += size[axis];
                if start[axis] < range[axis] {
                    break;
                }
                start[axis] = 0;
            }
        }
    }

    #[inline(always)]
    fn start_of(&self, mut item: usize) -> [usize; AXES] {
        let mut position = [0; AXES];
        for axis in (1..AXES).rev() {
            (item, position[axis]) = StrengthReducedUsize::div_rem(item, self.counts[axis]);
        }
        position[0] = item;
        array::from_fn(|axis| position[axis] * self.tile[axis])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walked(grid: &Grid<3>, items: Range<usize>, tiling: Tiling) -> Vec<Tile<3>> {
        let mut tiles = Vec::new();
        grid.walk(items, tiling, |tile| tiles.push(tile));
        tiles
    }

    #[test]
    fn any_stretch_of_a_walk_is_that_of_nested_loops() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let range = [(); 3].map(|()| rng.usize(..9));
            let (height, width) = (rng.usize(1..5), rng.usize(1..5));
            let mut expected = Vec::new();
            for i in 0..range[0] {
                for j in (0..range[1]).step_by(height) {
                    for k in (0..range[2]).step_by(width) {
                        let size = [1, height.min(range[1] - j), width.min(range[2] - k)];
                        expected.push(Tile { start: [i, j, k], size });
                    }
                }
            }
            let grid = Grid::new(range, &[height, width]);
            assert_eq!(grid.items(), expected.len());
            let end = rng.usize(..=grid.items());
            let items = rng.usize(..=end)..end;
            let expected = &expected[items.clone()];
            assert_eq!(walked(&grid, items.clone(), Tiling::Fixed), expected);

            let rows = expected.chunk_by(|a, b| a.start[..2] == b.start[..2]).map(|row| {
                let width = row.iter().map(|tile| tile.size[2]).sum();
                Tile { size: [1, row[0].size[1], width], ..row[0] }
            });
            assert_eq!(walked(&grid, items, Tiling::Dynamic), Vec::from_iter(rows));
        }
    }

    #[test]
    fn the_largest_range_does_not_overflow() {
        let grid = Grid::new([1, 1, usize::MAX], &[usize::MAX - 1]);
        let last = Tile { start: [0, 0, usize::MAX - 1], size: [1; 3] };
        assert_eq!(walked(&grid, 0..2, Tiling::Fixed)[1], last);
        assert_eq!(walked(&grid, 0..2, Tiling::Dynamic)[0].size[2], usize::MAX);
    }
}
