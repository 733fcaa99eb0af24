//! Cutting a strip of outputs into tiles, once its operands are known to be there.

use super::step::Prefetch;
use super::sums::{Place, Sums};
use super::{Reads, TileSet};
use crate::isa::Simd;
use crate::layout::{CODE_RUN, Coded, Quantizing, XRows};
use crate::line::{LINE_BYTES, Line, SPAN, Strided};

/// Some rows against some panels, over at most a span of k.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub(crate) x: XRows<'a>,
    pub(crate) rows: usize,
    pub(crate) weights: Strided<'a, Line>,
    pub(crate) panels: usize,
    pub(crate) depth: usize,
    pub(crate) integer: Option<&'a IntegerOperands<'a>>,
    /// The sums of the span's first k, to go on from. Only f32 tiles take them.
    pub(crate) begun: Option<&'a Sums<'a>>,
    /// The total of the spans before, to add to.
    pub(crate) earlier: Option<&'a Sums<'a>>,
    pub(crate) out: &'a Sums<'a>,
    pub(crate) fetch: Fetch,
}

/// What integer tiles need besides.
#[derive(Clone, Copy)]
pub(crate) struct IntegerOperands<'a> {
    pub(crate) weights: Coded<'a>,
    pub(crate) x: Quantizing,
}

/// The lines that a strip prefetches for each of its panels. They need not exist.
#[derive(Clone, Copy)]
pub(crate) struct Fetch {
    pub(crate) start: *const Line,
    pub(crate) panel_stride: usize,
    pub(crate) lines: usize,
}

/// A rectangle of a strip's tiles, all of one size. A kernel takes them in one call, because a
/// call costs as much as several k.
pub(crate) struct Tiles<'a> {
    pub(super) strip: &'a Strip<'a>,
    first_row: usize,
    down: usize,
    first_panel: usize,
    across: usize,
    prefetch: Prefetch,
    /// How much further on the tile below starts to prefetch.
    bytes_per_tile: usize,
}

impl Strip<'_> {
    /// Cuts the rows into tiles of nearly equal height, because a very short tile wastes the
    /// multiplier. Each does its share of the prefetching.
    #[inline]
    pub(crate) fn multiply(&self, set: &TileSet) {
        assert!(self.holds(set.reads));
        let (count, short, taller) = match set.max_rows() {
            tallest if self.rows <= tallest => (1, self.rows, 0),
            tallest => {
                let count = self.rows.div_ceil(tallest);
                (count, self.rows / count, self.rows % count)
            }
        };
        let Fetch { start, panel_stride, lines } = self.fetch;
        let turns = (self.depth + set.reads.turn - 1) >> set.reads.turn.trailing_zeros();
        let bytes_per_turn =
            if lines == 0 { 0 } else { (lines * LINE_BYTES).div_ceil(count * turns) };
        let mut tiles = Tiles {
            strip: self,
            first_row: 0,
            down: taller,
            first_panel: 0,
            across: 0,
            prefetch: Prefetch {
                next: start.cast(),
                panel_bytes: panel_stride * LINE_BYTES,
                bytes_per_turn,
            },
            bytes_per_tile: bytes_per_turn * turns,
        };
        if taller > 0 {
            tiles.cover(set, short + 1, 0);
            tiles.prefetch.next = tiles.prefetch.next.wrapping_add(taller * tiles.bytes_per_tile);
        }
        (tiles.first_row, tiles.down) = (taller * (short + 1), count - taller);
        tiles.cover(set, short, 0);
    }

    /// Adds a tile's sums to those of the earlier spans, and stores them.
    ///
    /// # Safety
    /// The tile lies within the strip, which has been checked.
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        place: Place,
        mut sums: [[S::F32; P]; R],
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(earlier) = self.earlier {
                earlier.load(
                    s,
                    place,
                    &mut sums,
                    #[inline(always)]
                    |earlier, sum| s.add(earlier, sum),
                );
            }
            self.out.store(s, place, sums);
        }
    }

    /// Whether tiles that read so stay within the operands.
    #[inline(always)]
    fn holds(&self, Reads { bits, quantized_x, .. }: Reads) -> bool {
        let Self { x, rows, panels, depth, .. } = *self;
        let x_holds = match (self.integer, x.runs) {
            (None, None) => !quantized_x && x.words.holds(rows, depth),
            (None, Some(_)) => false,
            (Some(integer), runs) => {
                let runs = runs.map_or(rows, |runs| {
                    runs[..rows].iter().fold(0, |most, &run| run.max(most)) + 1
                });
                quantized_x
                    && depth.is_multiple_of(CODE_RUN)
                    && integer.weights.scales.hold(panels, depth)
                    && x.words.holds(runs, integer.x.words(depth))
            }
        };
        let are_whole = |sums: &Sums<'_>| sums.hold(rows, panels) && sums.are_whole();
        x_holds
            && (1..=SPAN).contains(&depth)
            && self.weights.holds(panels, (depth * bits).div_ceil(32))
            && self.out.hold(rows, panels)
            && self.begun.is_none_or(are_whole)
            && self.earlier.is_none_or(are_whole)
    }
}

impl Tiles<'_> {
    /// Covers the strip's panels from `first_panel` on with tiles of `rows` rows.
    fn cover(&mut self, set: &TileSet, rows: usize, first_panel: usize) {
        self.first_panel = first_panel;
        for tile in set.by_rows[rows - 1] {
            let left = self.strip.panels - self.first_panel;
            if left >= tile.panels {
                self.across = if left < 2 * tile.panels { 1 } else { left / tile.panels };
                #[cfg(all(test, feature = "census"))]
                super::census::record(tile);
                // SAFETY: the strip has been checked, and the tiles lie within it.
                unsafe { (tile.multiply)(self) };
                self.first_panel += self.across * tile.panels;
            }
        }
        if self.first_panel < self.strip.panels {
            self.cover_with_halves(set, rows);
        }
    }

    #[cold]
    fn cover_with_halves(&self, set: &TileSet, rows: usize) {
        for index in 0..self.down {
            for (offset, half) in [(0, rows / 2), (rows / 2, rows - rows / 2)] {
                let first_row = self.first_row + index * rows + offset;
                Self { first_row, down: 1, ..*self }.cover(set, half, self.first_panel);
            }
        }
    }

    /// Calls `tile` for each tile of `R` rows and `P` panels.
    #[inline(always)]
    pub(super) fn for_each<const R: usize, const P: usize>(
        &self,
        mut tile: impl FnMut(Place, Prefetch),
    ) {
        let Self { first_row, down, first_panel, across, prefetch, bytes_per_tile, .. } = *self;
        let mut index = 0;
        while index < down {
            let mut column = 0;
            while column < across {
                let place = Place { row: first_row + index * R, panel: first_panel + column * P };
                let next = prefetch
                    .next
                    .wrapping_add(index * bytes_per_tile + place.panel * prefetch.panel_bytes);
                tile(place, Prefetch { next, ..prefetch });
                column += 1;
            }
            index += 1;
        }
    }
}
