//! Cutting a strip of outputs into the tiles that a kernel takes.

use super::{Kernel, Prefetch, Strided, Sums, Tile};
use crate::lines::Line;

/// How far ahead a lone tile prefetches. One stream must cover memory's latency by itself; several
/// get more from the hardware's prefetcher, which a long lead only disturbs.
fn stream_ahead_lines(panels: usize) -> usize {
    match panels {
        1 => 64,
        2 => 16,
        _ => 8,
    }
}

/// All of a task's rows against a few panels, over some of k.
pub(crate) struct Strip<'a> {
    pub(crate) x: Strided<'a, u32>,
    pub(crate) rows: usize,
    pub(crate) weights: Strided<'a, Line>,
    pub(crate) panels: usize,
    pub(crate) depth: usize,
    pub(crate) sums: Sums<'a>,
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
    pub(crate) fn multiply<K: Kernel>(mut self, kernel: K) {
        let tiles = self.rows.div_ceil(K::TILING.max_rows());
        let (short, taller) =
            if tiles == 1 { (self.rows, 0) } else { (self.rows / tiles, self.rows % tiles) };
        let Upcoming { start, panel_stride, lines, lines_read } = self.upcoming;
        let line = size_of::<Line>();
        let mut prefetch = Prefetch {
            next: self.weights.data.as_ptr().wrapping_add(stream_ahead_lines(self.panels)).cast(),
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
                let tile = Tile {
                    x: self.x.skip(row, panel * K::X_PER_PANEL),
                    weights: self.weights.skip(panel, 0),
                    depth: self.depth,
                    repeats: 1,
                    sums: self.sums.skip(row, panel),
                    resume: self.resume,
                    prefetch: prefetch.skip(panel),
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

/// Multiplies `R` rows by as many of the widest tiles as `panels` allows; returns their panels.
/// A single row has every width, because in a narrower tile it only waits for the multiplier.
/// The `const` conditions keep the other tiles from being compiled at all.
#[inline(always)]
fn widest<K: Kernel, const R: usize>(kernel: K, panels: usize, tile: Tile<'_>) -> usize {
    if const { R > K::TILING.max_rows() } {
        unreachable!("strips are cut to fit the kernel")
    } else if const { K::TILING.panels(R) == 4 } && panels >= 4 {
        repeat::<K, R, 4>(kernel, panels, tile)
    } else if const { K::TILING.panels(R) == 4 && R == 1 } && panels == 3 {
        repeat::<K, R, 3>(kernel, panels, tile)
    } else if const { K::TILING.panels(R) == 2 || K::TILING.panels(R) == 4 && R == 1 }
        && panels >= 2
    {
        repeat::<K, R, 2>(kernel, panels, tile)
    } else {
        repeat::<K, R, 1>(kernel, panels, tile)
    }
}

#[inline(always)]
fn repeat<K: Kernel, const R: usize, const P: usize>(
    kernel: K,
    panels: usize,
    tile: Tile<'_>,
) -> usize {
    kernel.multiply::<R, P>(Tile { repeats: panels / P, ..tile });
    panels / P * P
}
