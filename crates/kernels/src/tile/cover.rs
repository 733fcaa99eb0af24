//! Covering a strip with rectangles of tiles.

use std::ptr;

use super::rectangle::{Grid, Rectangle, XGrid};
use super::strip::{Stream, Strip};
use super::sums::{Distance, Sums, TileSums};
use super::{Tile, TileSet};
use crate::layout::Quantizing;
use crate::line::{LANES, LINE_BYTES, Line, SPAN, Strided};

/// Some rows of tiles, all of one height.
#[derive(Clone, Copy)]
struct Band {
    first_row: usize,
    height: usize,
    down: usize,
    /// Bytes of each panel to prefetch: by all the tiles above this band, by each of its tiles, and
    /// in one turn of a tile's loop.
    ahead_above: usize,
    ahead_per_tile: usize,
    ahead_per_turn: usize,
}

impl Band {
    /// Moves on to the band below: `down` rows of tiles, each one row shorter than this band's.
    #[inline(always)]
    fn lower(&mut self, down: usize) {
        self.first_row += self.down * self.height;
        self.ahead_above += self.down * self.ahead_per_tile;
        (self.height, self.down) = (self.height - 1, down);
    }
}

/// Where a band's tiles of one width lie among the strip's panels.
#[derive(Clone, Copy)]
struct Columns {
    first_panel: usize,
    across: usize,
    /// In panels: from each of a tile's to the next, and to the tile on the right.
    spacing: usize,
    step: usize,
    is_last: bool,
}

impl Strip<'_> {
    /// Cuts the rows into tiles of nearly equal height, because a very short tile wastes the
    /// multiplier. Each does its share of the prefetching.
    #[inline(never)]
    pub fn multiply(&self, set: &TileSet) {
        self.multiply_inline(set);
    }

    /// The same, inlined. A tiny product's strip has constant fields, which remove most checks.
    #[inline(always)]
    pub fn multiply_inline(&self, set: &TileSet) {
        assert!(self.holds(set.reads));
        let (count, height, taller) = match set.max_rows() {
            tallest if self.rows <= tallest => (1, self.rows, 0),
            tallest => {
                let count = self.rows.div_ceil(tallest);
                (count, self.rows / count, self.rows % count)
            }
        };
        let turns = (self.depth.min(SPAN) + set.reads.turn - 1) >> set.reads.turn.trailing_zeros();
        let ahead_per_turn = match self.fetch.lines {
            0 => 0,
            lines => (lines * LINE_BYTES).div_ceil(count * turns),
        };
        let ahead_per_tile = ahead_per_turn * turns;
        let mut band = Band {
            first_row: 0,
            height: height + 1,
            down: taller,
            ahead_above: 0,
            ahead_per_tile,
            ahead_per_turn,
        };
        if taller == 0 {
            band.lower(count);
        }
        loop {
            self.cover(set, &band, 0);
            if band.height == height {
                return;
            }
            band.lower(count - taller);
        }
    }

    /// Covers a band's panels from `first_panel` on, with the widest tiles first.
    #[inline(always)]
    fn cover(&self, set: &TileSet, band: &Band, mut first_panel: usize) {
        let widest = self.stream.map_or(usize::MAX, |stream| stream.widest);
        for tile in set.by_rows[band.height - 1] {
            let left = self.panels - first_panel;
            if tile.panels <= left.min(widest) {
                let across = if left < 2 * tile.panels { 1 } else { left / tile.panels };
                // A tile that has all rows takes panels that lie far apart. Each of its reads then
                // runs on into the next tile's panel, so prefetches past a panel's end, the CPU's
                // own too, are not wasted.
                let is_spread = self.rows == band.height;
                let (spacing, step) = if is_spread { (across, 1) } else { (1, tile.panels) };
                let is_last = across * tile.panels == left;
                let columns = Columns { first_panel, across, spacing, step, is_last };
                let mut rectangle = self.rectangle(band, columns);
                match self.stream {
                    Some(stream) if self.depth > SPAN || stream.small_scales.is_some() => {
                        self.multiply_spans(
                            tile,
                            stream,
                            &mut rectangle,
                            &stream.partial.tiles(band, columns),
                        );
                    }
                    // SAFETY: the strip has been checked, and the tiles lie within it.
                    _ => unsafe { tile.run(&mut rectangle) },
                }
                if is_last {
                    return;
                }
                first_panel += across * tile.panels;
            }
        }
        // Passed by value. References would force the strip and the band into memory on the hot
        // path.
        Self::cover_with_halves(*self, set, *band, first_panel);
    }

    /// Covers the remaining panels with tiles of half the height, where no tile of the band's own
    /// height is narrow enough.
    #[cold]
    #[inline(never)]
    fn cover_with_halves(self, set: &TileSet, band: Band, first_panel: usize) {
        let rows = band.height;
        for index in 0..band.down {
            for (offset, height) in [(0, rows / 2), (rows / 2, rows - rows / 2)] {
                let first_row = band.first_row + index * rows + offset;
                self.cover(set, &Band { first_row, height, down: 1, ..band }, first_panel);
            }
        }
    }

    #[inline(always)]
    fn rectangle(&self, band: &Band, columns: Columns) -> Rectangle<'_> {
        let Strided { data: words, stride } = self.x.words;
        let x = match self.x.runs {
            Some(runs) => {
                XGrid { start: words.as_ptr(), stride, runs: runs[band.first_row..].as_ptr() }
            }
            None => XGrid {
                start: words.as_ptr().wrapping_add(band.first_row * stride),
                stride,
                runs: ptr::null(),
            },
        };
        let lines = |Strided { data, stride }: Strided<'_, Line>| {
            columns.grid(data.as_ptr().cast(), stride * LINE_BYTES, 0)
        };
        let ahead = self.fetch.start.cast::<u8>().wrapping_add(band.ahead_above);
        let out = self.out.tiles(band, columns);
        Rectangle {
            down: band.down,
            across: columns.across,
            depth: self.depth,
            x,
            weights: lines(self.weights),
            scales: lines(self.coded.map_or(Strided::EMPTY, |coded| coded.scales.panels)),
            ahead: columns.grid(ahead, self.fetch.panel_stride * LINE_BYTES, band.ahead_per_tile),
            ahead_per_turn: band.ahead_per_turn,
            adds_earlier: self.earlier.is_some(),
            earlier: self.earlier.map_or(out, |earlier| earlier.tiles(band, columns)),
            out,
            last_lanes: if columns.is_last { (self.out.columns - 1) % LANES + 1 } else { LANES },
            is_far: self.out.distance == Distance::Far,
            coded: self.coded,
            quantizing: self.quantizing,
        }
    }

    /// Takes each tile of `all` through every span, before the next tile. Its sums stay in
    /// `partial` meanwhile.
    #[inline(never)]
    fn multiply_spans(
        &self,
        tile: &Tile,
        stream: &Stream<'_>,
        one: &mut Rectangle<'_>,
        partial: &TileSums,
    ) {
        let all = *one;
        assert!(all.down == 1);
        let span_bytes = stream.stride * LINE_BYTES;
        // A matrix that has one scale has it for every span.
        let scale_bytes = if all.scales.panel == 0 { 0 } else { span_bytes };
        one.across = 1;
        for column in 0..all.across {
            let at = |grid: &Grid| grid.start.wrapping_add(column * grid.right);
            let (mut weights, mut scales, mut ahead) =
                (at(&all.weights), at(&all.scales), at(&all.ahead));
            let (mut x, mut left) = (all.x.start, self.depth);
            (one.adds_earlier, one.last_lanes, one.is_far) = (all.adds_earlier, LANES, false);
            one.earlier.point_at(&all.earlier, column);
            one.out.point_at(partial, column);
            loop {
                (one.down, one.depth, one.x.start) = (1, left.min(SPAN), x);
                (one.weights.start, one.scales.start, one.ahead.start) = (weights, scales, ahead);
                if left <= SPAN {
                    one.weights.start = weights.wrapping_sub(stream.header_cut * LINE_BYTES);
                    one.out.point_at(&all.out, column);
                    one.is_far = all.is_far;
                    one.last_lanes = if column + 1 == all.across { all.last_lanes } else { LANES };
                }
                if let (Some((small, room)), Some(coded)) = (&stream.small_scales, self.coded) {
                    let lines = coded.scales.panels.data;
                    let data = &lines[(scales.addr() - lines.as_ptr().addr()) / LINE_BYTES..];
                    let headers = Strided { data, stride: all.scales.panel / LINE_BYTES };
                    // SAFETY: cells can be written, and nothing else uses these until the tile has
                    // run.
                    let room = unsafe {
                        std::slice::from_raw_parts_mut(room.as_ptr().cast_mut().cast(), room.len())
                    };
                    let form = Quantizing::scale_form(self.quantizing);
                    let decoded =
                        small.decode(stream.cpu, form, (headers, tile.panels), one.depth, room);
                    (one.scales.start, one.scales.panel) =
                        (decoded.data.as_ptr().cast(), decoded.stride * LINE_BYTES);
                }
                // SAFETY: the strip has been checked, and this span of the tile lies within it. A
                // kernel changes nothing but `down` in a rectangle of one tile.
                unsafe { tile.run(one) };
                if left <= SPAN {
                    break;
                }
                (weights, ahead) =
                    (weights.wrapping_add(span_bytes), ahead.wrapping_add(span_bytes));
                (x, scales, left) =
                    (x.wrapping_add(stream.x_words), scales.wrapping_add(scale_bytes), left - SPAN);
                one.adds_earlier = true;
                one.earlier.point_at(partial, column);
            }
        }
    }
}

impl TileSums {
    /// At one `column` of the tiles in `all`.
    #[inline(always)]
    fn point_at(&mut self, all: &Self, column: usize) {
        self.grid.start = all.grid.start.wrapping_add(column * all.grid.right);
        (self.grid.panel, self.row_stride) = (all.grid.panel, all.row_stride);
    }
}

impl Columns {
    /// For an operand whose panels are `stride` bytes apart, and whose rows of tiles are `down`.
    #[inline(always)]
    fn grid(self, start: *const u8, stride: usize, down: usize) -> Grid {
        let right = self.step * stride;
        Grid {
            start: start.wrapping_add(self.first_panel * stride),
            panel: self.spacing * stride,
            right,
            down: down.wrapping_sub((self.across - 1) * right),
        }
    }
}

impl Sums<'_> {
    #[inline(always)]
    fn tiles(&self, band: &Band, columns: Columns) -> TileSums {
        let row_stride = self.row_stride * size_of::<f32>();
        let start = self.start.cast::<u8>().wrapping_add(band.first_row * row_stride);
        TileSums {
            grid: columns.grid(
                start,
                self.panel_stride * size_of::<f32>(),
                band.height * row_stride,
            ),
            row_stride,
        }
    }
}
