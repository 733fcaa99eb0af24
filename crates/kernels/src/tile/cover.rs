//! Covering a strip with rectangles of tiles.

use std::ptr;

use super::rectangle::{Grid, Rectangle, XGrid};
use super::strip::{Stream, Strip};
use super::sums::{Sums, TileSums};
use super::{Tile, TileSet};
use crate::layout::Quantizing;
use crate::line::{LANES, LINE_BYTES, Line, SPAN, Strided};

/// Some rows of tiles, all of one height.
#[derive(Clone, Copy)]
struct Band {
    first_row: usize,
    height: usize,
    down: usize,
    /// The bytes of each panel that the tiles above prefetch, those that each of these does, and
    /// those of one turn of its loop.
    ahead_above: usize,
    ahead_per_tile: usize,
    ahead_per_turn: usize,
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
    #[inline]
    pub fn multiply(&self, set: &TileSet) {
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
        let band = Band {
            first_row: 0,
            height: height + 1,
            down: taller,
            ahead_above: 0,
            ahead_per_tile,
            ahead_per_turn,
        };
        if taller > 0 {
            self.cover(set, &band, 0);
        }
        let (first_row, ahead_above) = (taller * (height + 1), taller * ahead_per_tile);
        self.cover(set, &Band { first_row, height, down: count - taller, ahead_above, ..band }, 0);
    }

    /// Covers a band's panels from `first_panel` on, with the widest tiles first.
    fn cover(&self, set: &TileSet, band: &Band, mut first_panel: usize) {
        for tile in set.by_rows[band.height - 1] {
            let left = self.panels - first_panel;
            if tile.panels <= left {
                let across = if left < 2 * tile.panels { 1 } else { left / tile.panels };
                let is_spread = self.stream.is_some_and(|stream| stream.spreads_panels);
                let (spacing, step) = if is_spread { (across, 1) } else { (1, tile.panels) };
                let is_last = across * tile.panels == left;
                let columns = Columns { first_panel, across, spacing, step, is_last };
                let mut rectangle = self.rectangle(band, columns);
                match self.stream {
                    Some(stream) if self.depth > SPAN || stream.small_scales.is_some() => {
                        self.multiply_spans(
                            tile,
                            stream,
                            &rectangle,
                            stream.partial.tiles(band, columns),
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
        self.cover_with_halves(set, band, first_panel);
    }

    /// For panels that no tile of the band's height is narrow enough for.
    #[cold]
    fn cover_with_halves(&self, set: &TileSet, band: &Band, first_panel: usize) {
        let rows = band.height;
        for index in 0..band.down {
            for (offset, height) in [(0, rows / 2), (rows / 2, rows - rows / 2)] {
                let first_row = band.first_row + index * rows + offset;
                self.cover(set, &Band { first_row, height, down: 1, ..*band }, first_panel);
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
            is_far: self.out.far,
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
        all: &Rectangle<'_>,
        partial: TileSums,
    ) {
        assert!(all.down == 1);
        let span_bytes = stream.stride * LINE_BYTES;
        // A matrix that has one scale has it for every span.
        let scale_bytes = if all.scales.panel == 0 { 0 } else { span_bytes };
        let form = Quantizing::scale_form(self.quantizing);
        let mut one = Rectangle { across: 1, ..*all };
        for column in 0..all.across {
            let at = |grid: &Grid| grid.start.wrapping_add(column * grid.right);
            let of_tile = |sums: &TileSums| TileSums {
                grid: Grid { start: at(&sums.grid), ..sums.grid },
                ..*sums
            };
            let (mut weights, mut scales, mut left) =
                (at(&all.weights), at(&all.scales), self.depth);
            (one.x, one.ahead.start, one.last_lanes, one.is_far) =
                (all.x, at(&all.ahead), LANES, false);
            (one.adds_earlier, one.earlier, one.out) =
                (all.adds_earlier, of_tile(&all.earlier), of_tile(&partial));
            loop {
                (one.down, one.depth, one.weights.start, one.scales.start) =
                    (1, left.min(SPAN), weights, scales);
                let kept = one.out;
                if left <= SPAN {
                    one.weights.start = weights.wrapping_sub(stream.header_cut * LINE_BYTES);
                    (one.out, one.is_far) = (of_tile(&all.out), all.is_far);
                    one.last_lanes = if column + 1 == all.across { all.last_lanes } else { LANES };
                }
                if let (Some((small, room)), Some(coded)) = (stream.small_scales, self.coded) {
                    let lines = coded.scales.panels.data;
                    let data = &lines[(scales.addr() - lines.as_ptr().addr()) / LINE_BYTES..];
                    let headers = Strided { data, stride: all.scales.panel / LINE_BYTES };
                    // SAFETY: cells can be written, and nothing else uses these until the tile has run.
                    let room = unsafe {
                        std::slice::from_raw_parts_mut(room.as_ptr().cast_mut().cast(), room.len())
                    };
                    let decoded =
                        small.decode(stream.cpu, form, (headers, tile.panels), one.depth, room);
                    (one.scales.start, one.scales.panel) =
                        (decoded.data.as_ptr().cast(), decoded.stride * LINE_BYTES);
                }
                // SAFETY: the strip has been checked, and this span of the tile lies within it. A
                // kernel changes nothing but `down` in a rectangle of one tile.
                unsafe { tile.run(&mut one) };
                if left <= SPAN {
                    break;
                }
                (weights, scales, left) = (
                    weights.wrapping_add(span_bytes),
                    scales.wrapping_add(scale_bytes),
                    left - SPAN,
                );
                one.x.start = one.x.start.wrapping_add(stream.x_words);
                one.ahead.start = one.ahead.start.wrapping_add(span_bytes);
                (one.adds_earlier, one.earlier) = (true, kept);
            }
        }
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
