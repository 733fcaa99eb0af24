//! One task's loops: *stretches* of k that keep `x` in L2, then strips of panels, then spans.

use std::ops::Range;

use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{MAX_SMALL_SCALES, XRows};
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::{Fetch, MAX_TRANSPOSING_ROWS, Sums, TileSet, multiply_unpacked};

use super::method::{Method, Reading};
use super::plan::Task;
use crate::weights::panels::{Panels, Storage, spaced};

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
const X_WORDS_IN_L2: usize = 64 << 10;

/// A strip has several tiles' width while a span of it has fewer lines than this.
const STRIP_LINES: usize = 1024;

/// The most panels in a strip of codes, whose scales may need room.
const MAX_CODED_PANELS: usize = 16;

/// The widest tile's span in f32, and half as much again for a last strip.
pub(super) const STRIP_ROOM: usize = 6 * spaced(SPAN);
pub(super) const SCALE_LINES: usize = 2 * MAX_CODED_PANELS * MAX_SMALL_SCALES;

/// For a strip's scales, for packing it if it is borrowed, and for unpacking it.
pub(super) const SPARE_LINES: usize = SCALE_LINES + 2 * STRIP_ROOM;

/// Trimming the last half panel takes a strip of its own, which pays from this many rows times k.
const MIN_TRIMMED_WORK: usize = 1024;

/// Fewer rows wait for the multiplier's latency, which trimming does not shorten.
const MIN_TRIMMED_ROWS: usize = 3;

/// Weights of at most this many lines are taken to be in L2, from their last use or from packing.
const CACHED_LINES: usize = 4096;

pub(super) struct Walk<'a> {
    pub(super) weights: Panels<'a>,
    pub(super) method: Method,
    pub(super) task: &'a Task,
    /// From k = 0.
    pub(super) x: XRows<'a>,
    /// Where the sums go between spans, and after the last.
    pub(super) partial: Sums<'a>,
    pub(super) last: Sums<'a>,
}

impl Walk<'_> {
    /// Writes all of the task's sums. Tiles that read dense weights as packed need no `spare`.
    pub(super) fn run(&self, spare: &mut [Line]) {
        let (geometry, Task { rows, panels, ks, .. }) = (self.weights.geometry, self.task);
        let (tiles, reading) = self.method.tiles_suiting(geometry, rows.len(), panels.len());
        let (whole, trimmed) = self.trim(reading);
        let streams = !self.weights.are_borrowed()
            && reading == Reading::Packed
            && (rows.len() <= tiles.max_rows() || spare.is_empty());
        let (tile, width) = match streams {
            true => (0, panels.len()),
            false => (tiles.width(rows.len()), self.strip_width(&tiles, reading)),
        };
        let first =
            if self.weights.are_borrowed() { self.multiply_in_place(whole) } else { panels.start };
        for stretch in ranges(ks.clone(), self.stretch_len()) {
            let mut start = first;
            while start < panels.end {
                let (len, tiles) = match whole - start {
                    0 => (2, &trimmed),
                    // The last strip must not be left with half a tile or less.
                    left if left <= width + tile / 2 => (left, &tiles),
                    _ => (width, &tiles),
                };
                if streams {
                    self.stream(start..start + len, stretch.clone(), tiles, spare);
                } else {
                    let (panel, next) = match start + len < panels.end || stretch.end == ks.end {
                        true => (start + len, stretch.clone()),
                        false => {
                            (panels.start, stretch.end..ks.end.min(stretch.end + stretch.len()))
                        }
                    };
                    let ahead = &mut self.weights.ahead(self.task.expert, panel, &next);
                    for span in ranges(stretch.clone(), SPAN) {
                        let fetch = self.upcoming(start..start + len, &span, &stretch);
                        self.multiply(
                            start..start + len,
                            span,
                            (tiles, reading),
                            (fetch, ahead),
                            spare,
                        );
                    }
                }
                start += len;
            }
        }
    }

    /// Multiplies a few rows by borrowed floats without packing those, up to the panel `end`.
    /// Returns the first panel that it leaves.
    #[inline(never)]
    fn multiply_in_place(&self, end: usize) -> usize {
        let (Panels { geometry, storage }, Task { expert, rows, panels, ks }) =
            (self.weights, self.task);
        let Storage::Borrowed(source) = storage else { return panels.start };
        let suits = rows.len() <= MAX_TRANSPOSING_ROWS
            && ks.len().is_multiple_of(LANES)
            && matches!(self.method, Method::Float | Method::Rounded);
        let mut panel = panels.start;
        while suits
            && panel < end.min(geometry.shape.n / LANES)
            && let Some(weights) = source.outputs(geometry, *expert, panel, ks.start)
        {
            let (x, [_, last]) = (self.x.words.skip(0, ks.start), self.sums(&(panel..panel + 1)));
            panel += 1;
            let ahead = source.ahead(geometry, *expert, panel, ks);
            multiply_unpacked(geometry.cpu, (x, rows.len()), (weights, ks.len()), ahead, &last);
        }
        panel
    }

    /// Where the whole panels end, and the tiles for the last two if they are better taken as one
    /// and a half.
    #[inline(always)]
    fn trim(&self, reading: Reading) -> (usize, TileSet) {
        let (geometry, Task { rows, panels, ks, .. }) = (self.weights.geometry, self.task);
        let (Encoding::Dense(dtype), Reading::Packed) = (geometry.encoding, reading) else {
            return (panels.end, geometry.cpu.trimmed_tiles(Dtype::F32));
        };
        let tiles = geometry.cpu.trimmed_tiles(dtype);
        let pays = tiles.max_rows() > 0
            && panels.end * LANES >= geometry.shape.n + LANES / 2
            && rows.len() >= MIN_TRIMMED_ROWS
            && (panels.len() == 2 || panels.len() > 2 && rows.len() * ks.len() >= MIN_TRIMMED_WORK);
        (panels.end - if pays { 2 } else { 0 }, tiles)
    }

    #[inline(always)]
    fn strip_width(&self, tiles: &TileSet, reading: Reading) -> usize {
        let (geometry, tile) = (self.weights.geometry, tiles.width(self.task.rows.len()));
        let depth = SPAN.min(geometry.depth);
        let (lines, most) = match reading {
            Reading::Packed => (geometry.span_stride.min(geometry.panel_lines), STRIP_LINES),
            Reading::Bytes => (depth / 4, geometry.cpu.tuning().byte_strip_lines),
            Reading::Floats => (depth, STRIP_LINES),
        };
        let width = tile * (most >> (tile * lines).next_power_of_two().ilog2()).max(1);
        match geometry.encoding {
            Encoding::Dense(_) => width,
            Encoding::Coded(_) => width.min(MAX_CODED_PANELS),
        }
    }

    #[inline(always)]
    fn stretch_len(&self) -> usize {
        let (rows, k) = (self.task.rows.len(), self.task.ks.len());
        match rows * self.method.x_words(k) {
            ..=X_WORDS_IN_L2 => k,
            _ => (X_WORDS_IN_L2 / (rows * self.method.x_words(SPAN))).max(1) * SPAN,
        }
    }

    /// How many of `lines` are worth prefetching.
    #[inline(always)]
    pub(super) fn unless_cached(&self, lines: usize) -> usize {
        match self.weights.storage {
            Storage::Packed(all) if all.len() > CACHED_LINES => lines,
            _ => 0,
        }
    }

    /// What to prefetch during one span of a strip: the next that is multiplied. A short span
    /// leaves no time to fetch what follows it, so the one before it does.
    #[inline(always)]
    fn upcoming(&self, strip: Range<usize>, span: &Range<usize>, stretch: &Range<usize>) -> Fetch {
        let (Panels { geometry, storage }, Task { expert, panels, ks, .. }) =
            (self.weights, self.task);
        let Storage::Packed(all) = storage else {
            return Fetch { start: self.x.words.data.as_ptr().cast(), panel_stride: 0, lines: 0 };
        };
        let (panel, k) = if span.end + SPAN / 2 <= stretch.end {
            (strip.start, span.end)
        } else if strip.end < panels.end || stretch.end == ks.end {
            (strip.end, stretch.start)
        } else {
            (panels.start, stretch.end)
        };
        // Past the last panel there may be no memory, and each prefetch would walk the page tables.
        let offset = geometry.offset(*expert, panel.min(geometry.panels - strip.len()), k);
        let lines =
            geometry.span_stride.min(geometry.panel_lines - k / SPAN * geometry.span_stride);
        Fetch {
            start: all.as_ptr().wrapping_add(offset),
            panel_stride: geometry.panel_stride,
            lines: self.unless_cached(lines),
        }
    }
}
