//! Cutting a strip of outputs into the tiles that a kernel takes.

use std::ops::Range;

use super::{Kernel, Place, Prefetch, Strided, Targets, Tiles};
use crate::isa::Simd;
use crate::lines::Line;

/// A task's rows against some of its panels, over some of k.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub(crate) x: Strided<'a, u32>,
    pub(crate) rows: usize,
    pub(crate) weights: Strided<'a, Line>,
    pub(crate) panels: usize,
    pub(crate) depth: usize,
    pub(crate) targets: Targets<'a>,
    /// Whether the partial sums hold earlier k, to be added to.
    pub(crate) resume: bool,
    pub(crate) fetch: Fetch,
}

/// Which weights a strip prefetches.
#[derive(Clone, Copy)]
pub(crate) enum Fetch {
    /// The hardware's prefetchers are enough.
    Nothing,
    /// Its own, just ahead of their use.
    Own,
    Upcoming(Upcoming),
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
    /// Only some of its panels.
    #[inline(always)]
    pub(crate) fn across(self, panels: Range<usize>) -> Self {
        let (weights, targets) =
            (self.weights.skip(panels.start, 0), self.targets.skip(panels.start));
        Self { weights, panels: panels.len(), targets, ..self }
    }

    /// Only some of its k, for which each panel's lines start at `first_line`.
    #[inline(always)]
    pub(crate) fn along(self, ks: Range<usize>, first_line: usize) -> Self {
        Self {
            x: self.x.skip(0, ks.start),
            weights: self.weights.skip(0, first_line),
            depth: ks.len(),
            targets: if ks.end == self.depth {
                self.targets
            } else {
                Targets::both(self.targets.partial)
            },
            resume: ks.start > 0,
            ..self
        }
    }

    /// Its first `rows` rows, and the others.
    #[inline(always)]
    pub(crate) fn split(self, rows: usize) -> (Self, Self) {
        let (x, targets) = (self.x.skip(rows, 0), self.targets.below(rows));
        (Self { rows, ..self }, Self { x, rows: self.rows - rows, targets, ..self })
    }

    /// Cuts the rows into tiles of nearly equal height, because a very short tile wastes the
    /// multiplier. Each tile prefetches its share of the next strip's weights.
    #[inline(always)]
    pub(crate) fn multiply<K: Kernel>(&self, kernel: K) {
        let count = match K::TILING.suiting(self.rows, self.panels, self.depth).max_rows() {
            tallest if self.rows <= tallest => 1,
            tallest => self.rows.div_ceil(tallest),
        };
        let (short, taller) =
            if count == 1 { (self.rows, 0) } else { (self.rows / count, self.rows % count) };
        let mut tiles = Tiles {
            strip: self,
            first_row: 0,
            down: taller,
            first_panel: 0,
            across: 0,
            prefetch: self.prefetch(count),
        };
        if taller > 0 {
            tiles.multiply(kernel, short + 1);
            tiles.prefetch = tiles.prefetch.below(taller);
        }
        (tiles.first_row, tiles.down) = (taller * (short + 1), count - taller);
        tiles.multiply(kernel, short);
    }

    #[inline(always)]
    fn prefetch(&self, tiles_down: usize) -> Prefetch {
        const LINE: usize = size_of::<Line>();
        let Fetch::Upcoming(Upcoming { start, panel_stride, lines, lines_read }) = self.fetch
        else {
            return Prefetch {
                next: self.weights.data.as_ptr().cast(),
                bytes_per_line: if matches!(self.fetch, Fetch::Own) { LINE } else { 0 },
                panel_bytes: self.weights.stride * LINE,
                tile_bytes: 0,
            };
        };
        let bytes_per_line = (lines * LINE).div_ceil(tiles_down * lines_read);
        Prefetch {
            next: start.cast(),
            bytes_per_line,
            panel_bytes: panel_stride * LINE,
            tile_bytes: bytes_per_line * lines_read,
        }
    }
}

impl Tiles<'_> {
    /// Covers all of the strip's panels with tiles of `rows` rows.
    fn multiply<K: Kernel>(&mut self, kernel: K, rows: usize) {
        self.first_panel = 0;
        while self.first_panel < self.strip.panels {
            match rows {
                1 => self.widest::<K, 1>(kernel),
                2 => self.widest::<K, 2>(kernel),
                3 => self.widest::<K, 3>(kernel),
                4 => self.widest::<K, 4>(kernel),
                5 => self.widest::<K, 5>(kernel),
                6 => self.widest::<K, 6>(kernel),
                7 => self.widest::<K, 7>(kernel),
                8 => self.widest::<K, 8>(kernel),
                9 => self.widest::<K, 9>(kernel),
                10 => self.widest::<K, 10>(kernel),
                11 => self.widest::<K, 11>(kernel),
                _ => self.widest::<K, 12>(kernel),
            }
        }
    }

    /// A narrow tile waits for the multiplier, so the widest ones leave enough panels for tiles of
    /// three. The `const` conditions keep the other tiles from being compiled at all.
    #[inline(always)]
    fn widest<K: Kernel, const R: usize>(&mut self, kernel: K) {
        let panels = self.strip.panels - self.first_panel;
        let fours = panels.saturating_sub(3 * panels.div_ceil(4));
        if const { R > K::TILING.max_rows() } {
            unreachable!("strips are cut to fit the kernel")
        } else if const { R <= K::TILING.wide_rows } && panels == 6 {
            self.repeat::<K, R, 6>(kernel, 1)
        } else if const { R <= K::TILING.wide_rows } && panels == 5 {
            self.repeat::<K, R, 5>(kernel, 1)
        } else if const { K::TILING.panels(R) >= 4 } && fours > 0 {
            self.repeat::<K, R, 4>(kernel, fours)
        } else if const { K::TILING.panels(R) >= 3 } && panels >= 3 {
            self.repeat::<K, R, 3>(kernel, panels / 3)
        } else if const { K::TILING.panels(R) >= 2 } && panels >= 2 {
            self.repeat::<K, R, 2>(kernel, panels / 2)
        } else {
            self.repeat::<K, R, 1>(kernel, panels)
        }
    }

    #[inline(always)]
    fn repeat<K: Kernel, const R: usize, const P: usize>(&mut self, kernel: K, across: usize) {
        self.across = across;
        kernel.multiply::<R, P>(self);
        self.first_panel += across * P;
    }

    /// These tiles' share of the prefetching as one stream, which whole panels make in memory.
    #[inline(always)]
    pub(super) fn one_stream<const P: usize>(&self) -> Prefetch {
        let Prefetch { next, panel_bytes, .. } = self.prefetch;
        let offset = match self.strip.fetch {
            Fetch::Upcoming(Upcoming { start, .. }) => {
                (next.addr() - start.addr()) * (self.across * P - 1)
            }
            _ => P * panel_bytes,
        };
        Prefetch {
            next: next.wrapping_add(self.first_panel * panel_bytes + offset),
            ..self.prefetch
        }
    }

    /// Whether no earlier strip has fetched the weights.
    #[inline(always)]
    pub(super) fn are_streamed(&self) -> bool {
        !matches!(self.strip.fetch, Fetch::Upcoming(_))
    }

    /// The panels from one tile to the next, and from each of a tile's panels to the next.
    #[inline(always)]
    pub(super) fn steps<const P: usize>(&self, spaced: bool) -> (usize, usize) {
        if spaced { (1, self.across) } else { (P, 1) }
    }

    /// Calls `tile` for each tile of `R` rows and `P` panels.
    #[inline(always)]
    pub(super) fn for_each<S: Simd, const R: usize, const P: usize>(
        &self,
        mut tile: impl FnMut(Place, Prefetch),
    ) {
        let Self { first_row, down, first_panel, across, mut prefetch, .. } = *self;
        let (advance, spacing) = self.steps::<P>(self.are_streamed());
        if self.are_streamed() {
            prefetch.next = prefetch.next.wrapping_add(S::STREAM_LEADS[P - 1] * size_of::<Line>());
        }
        for index in 0..down {
            for column in 0..across {
                let (row, panel) = (first_row + index * R, first_panel + column * advance);
                let place = Place { row, panel, spacing };
                tile(place, prefetch.below(index).of(place));
            }
        }
    }
}
