//! Covering a strip with tiles, and telling each where its operands are.

use super::TileSet;
use super::step::{Prefetch, Runs};
use super::strip::{Fetch, Stream, Strip};
use super::sums::Place;
use crate::isa::Simd;
use crate::layout::{Coded, Scales};
use crate::line::{LINE_BYTES, Line, SPAN, Strided};

/// A rectangle of a strip's tiles, all of one size. A kernel takes them in one call, because a
/// call costs as much as several k.
pub struct Tiles<'a> {
    pub(super) strip: &'a Strip<'a>,
    first_row: usize,
    down: usize,
    first_panel: usize,
    across: usize,
    prefetch: Prefetch,
    /// How much further on the tile below starts to prefetch.
    bytes_per_tile: usize,
}

/// One tile over one span.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) place: Place,
    /// The span's number in its strip.
    pub(super) span: usize,
    pub(super) depth: usize,
    pub(super) panels: Runs<Line>,
    pub(super) prefetch: Prefetch,
}

impl Strip<'_> {
    /// Cuts the rows into tiles of nearly equal height, because a very short tile wastes the
    /// multiplier. Each does its share of the prefetching.
    #[inline]
    pub fn multiply(&self, set: &TileSet) {
        assert!(self.holds(set.reads));
        let (count, short, taller) = match set.max_rows() {
            tallest if self.rows <= tallest => (1, self.rows, 0),
            tallest => {
                let count = self.rows.div_ceil(tallest);
                (count, self.rows / count, self.rows % count)
            }
        };
        let Fetch { start, panel_stride, lines } = self.fetch;
        let turns = (self.depth.min(SPAN) + set.reads.turn - 1) >> set.reads.turn.trailing_zeros();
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

    /// Where a pass starts in its rows of f32, from its `first` on.
    #[inline(always)]
    pub(super) fn float_rows(&self, pass: &Pass, first: usize) -> Runs<u32> {
        let Strided { data, stride } = self.x.words;
        Runs::new(
            data.as_ptr().wrapping_add((pass.place.row + first) * stride + pass.span * SPAN),
            stride,
        )
    }

    /// Where each of a tile's panels has the scales of a pass. They last until the next call.
    #[inline(always)]
    pub(super) fn scales<S: Simd, const P: usize>(
        &self,
        s: S,
        coded: &Coded<'_>,
        &Pass { place, span, depth, .. }: &Pass,
    ) -> Runs<u8> {
        let Scales { panels, .. } = coded.scales;
        let stride = self.stream.map_or(0, |stream| panels.stride.min(1) * stream.stride);
        let (first, spacing) =
            (place.panel * panels.stride + span * stride, place.spacing * panels.stride);
        if let Some(Stream { small_scales: Some((small, spare)), .. }) = self.stream {
            let headers = Strided { data: &panels.data[first..], stride: spacing };
            // SAFETY: cells can be written, and nothing else uses these until `decode` returns.
            let spare = unsafe {
                std::slice::from_raw_parts_mut(spare.as_ptr().cast_mut().cast(), spare.len())
            };
            let decoded = small.decode(s.base(), &headers, P, depth, spare);
            return Runs::new(decoded.data.as_ptr().cast(), decoded.stride * LINE_BYTES);
        }
        Runs::new(panels.data.as_ptr().wrapping_add(first).cast(), spacing * LINE_BYTES)
    }

    /// Adds a pass's sums to those of the earlier spans, and stores them.
    ///
    /// # Safety
    /// The pass is one of this strip's, which has been checked.
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        &Pass { place, span, .. }: &Pass,
        mut sums: [[S::F32; P]; R],
    ) {
        let partial = self.stream.map(|stream| &stream.partial);
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(earlier) = if span > 0 { partial } else { self.earlier } {
                earlier.add_to(s, place, &mut sums);
            }
            partial
                .filter(|_| (span + 1) * SPAN < self.depth)
                .unwrap_or(self.out)
                .store(s, place, sums);
        }
    }
}

impl Tiles<'_> {
    /// Covers the strip's panels from `first_panel` on with tiles of `rows` rows.
    fn cover(&mut self, set: &TileSet, rows: usize, first_panel: usize) {
        self.first_panel = first_panel;
        let widest = self.strip.stream.map_or(usize::MAX, |stream| stream.widest);
        for tile in set.by_rows[rows - 1] {
            let left = self.strip.panels - self.first_panel;
            if tile.panels <= left.min(widest) {
                self.across = if left < 2 * tile.panels { 1 } else { left / tile.panels };
                #[cfg(feature = "census")]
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

    /// Calls `multiply` for each span of each tile of `R` rows and `P` panels.
    #[inline(always)]
    pub(super) fn for_each<const R: usize, const P: usize>(&self, mut multiply: impl FnMut(Pass)) {
        let (mut index, mut column, mut span) = (0, 0, 0);
        while index < self.down {
            let Self { strip, first_row, first_panel, across, prefetch, bytes_per_tile, .. } =
                *self;
            let (step, spacing, stride, cut) = match strip.stream {
                Some(stream) => (1, across, stream.stride, stream.header_cut),
                None => (P, 1, 0, 0),
            };
            let place =
                Place { row: first_row + index * R, panel: first_panel + column * step, spacing };
            let left = strip.depth - span * SPAN;
            let line = place.panel * strip.weights.stride + span * stride
                - if left <= SPAN { cut } else { 0 };
            let ahead = index * bytes_per_tile
                + place.panel * prefetch.panel_bytes
                + span * stride * LINE_BYTES;
            multiply(Pass {
                place,
                span,
                depth: left.min(SPAN),
                panels: Runs::new(
                    strip.weights.data.as_ptr().wrapping_add(line),
                    spacing * strip.weights.stride,
                ),
                prefetch: Prefetch {
                    next: prefetch.next.wrapping_add(ahead),
                    panel_bytes: spacing * prefetch.panel_bytes,
                    ..prefetch
                },
            });
            (index, column, span) = match (left > SPAN, column + 1 < across) {
                (true, _) => (index, column, span + 1),
                (false, true) => (index, column + 1, 0),
                (false, false) => (index + 1, 0, 0),
            };
        }
    }
}
