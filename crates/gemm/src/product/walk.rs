//! One task's loops: *stretches* of k that keep `x` in L2, then strips of panels, then spans.

use std::ops::Range;

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{MAX_SMALL_SCALES, XRows};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line, SPAN};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::{Fetch, MAX_DIRECT_ROWS, MAX_TRANSPOSING_ROWS, Sums, TileSet};

use super::method::{Method, Reading, trimmed_tiles};
use super::plan::Task;
use super::tuning::{
    CACHED_LINES, MAX_THIN_STRIP_ROWS, MIN_PREFETCHING_ROWS, MIN_TRIMMED_WORK, STRIP_LINES,
    THIN_STRIP, X_WORDS_IN_L2,
};
use crate::weights::format::SourceRows;
use crate::weights::panels::{Panels, Storage, spaced};

/// The most panels in a strip of codes, whose scales may need room.
const MAX_CODED_PANELS: usize = 16;

/// The lines for one span of a strip in f32: the widest tile's four panels, and two more that a
/// last strip may take on.
pub(super) const STRIP_ROOM: usize = 6 * spaced(SPAN);
pub(super) const SCALE_LINES: usize = 2 * MAX_CODED_PANELS * MAX_SMALL_SCALES;

/// Scratch for a strip's decoded scales, for packing it if it is borrowed, and for unpacking it.
pub(super) const SPARE_LINES: usize = SCALE_LINES + 2 * STRIP_ROOM;

pub(super) struct Walk<'a> {
    pub(super) weights: Panels<'a>,
    pub(super) method: &'a Method,
    pub(super) task: &'a Task,
    /// The task's rows, from k = 0 even if the task starts later.
    pub(super) x: XRows<'a>,
    /// Where the sums go between spans, and after the last.
    pub(super) partial: Sums<'a>,
    pub(super) last: Sums<'a>,
}

impl Walk<'_> {
    /// Writes all of the task's sums.
    pub(super) fn run(&self, spare: &mut [Line]) {
        let (Panels { geometry, storage }, Task { expert, rows, panels, ks }) =
            (&self.weights, self.task);
        let most_direct = match (&geometry.encoding, self.method) {
            (Encoding::Coded(_), Method::Integer(_)) => MAX_DIRECT_ROWS,
            (Encoding::Dense(_), Method::Float | Method::Rounded) => MAX_TRANSPOSING_ROWS,
            _ => 0,
        };
        let (Storage::Borrowed(source), true) = (storage, rows.len() <= most_direct) else {
            return self.run_strips(panels, spare);
        };
        let (x, mut done) = (self.x.skip(0, self.method.x_words(ks.start)), panels.start);
        for panel in panels.clone() {
            let [_, last] = &self.sums(&(panel..panel + 1));
            if source.multiply_directly(geometry, (*expert, panel, ks), (x, rows.len()), last) {
                self.run_strips(&(done..panel), spare);
                done = panel + 1;
            }
        }
        self.run_strips(&(done..panels.end), spare);
    }

    #[inline(always)]
    fn run_strips(&self, panels: &Range<usize>, spare: &mut [Line]) {
        if !panels.is_empty() {
            self.walk(panels, spare);
        }
    }

    fn walk(&self, panels: &Range<usize>, spare: &mut [Line]) {
        let (geometry, Task { rows, ks, .. }) = (self.weights.geometry, self.task);
        let (tiles, reading) = self.method.tiles_suiting(geometry, rows.len(), panels.len());
        let trimmed = self.trimmed(panels, reading);
        let whole = panels.end - if trimmed.is_some() { 2 } else { 0 };
        let (is_borrowed, is_few) = (self.weights.are_borrowed(), rows.len() <= tiles.max_rows());
        let streams = !is_borrowed && is_few && reading == Reading::Packed;
        let (tile, width) = match streams {
            true => (0, panels.len()),
            false if is_borrowed && rows.len() <= MAX_THIN_STRIP_ROWS => (0, THIN_STRIP),
            false => (tiles.width(rows.len()), self.strip_width(&tiles, reading)),
        };
        for stretch in ranges(ks.clone(), self.stretch_len()) {
            let mut start = panels.start;
            while start < panels.end {
                let (len, tiles) = match (whole - start, &trimmed) {
                    (0, Some(trimmed)) => (2, trimmed),
                    // The last strip must not be left with half a tile or less.
                    (left, _) if left <= width + tile / 2 => (left, &tiles),
                    _ => (width, &tiles),
                };
                let strip = start..start + len;
                // Trimmed tiles are shorter than the others.
                if streams && rows.len() <= tiles.max_rows() {
                    self.stream(strip, stretch.clone(), tiles, spare);
                } else {
                    let ahead = &mut self.ahead(&strip, &stretch);
                    for span in ranges(stretch.clone(), SPAN) {
                        let fetch = self.upcoming(strip.clone(), &span, &stretch);
                        self.multiply(strip.clone(), span, (tiles, reading), (fetch, ahead), spare);
                    }
                }
                start += len;
            }
        }
    }

    /// The borrowed weights, if the tiles should prefetch them instead of the packing loop. That
    /// needs enough rows of `x` for the tiles to take longer, and weights that are read without
    /// gaps.
    #[inline(always)]
    fn rows_for_tiles(&self, stretch: &Range<usize>) -> Option<&SourceRows<'_>> {
        let Storage::Borrowed(source) = &self.weights.storage else { return None };
        (self.task.rows.len() >= MIN_PREFETCHING_ROWS
            && source.row_bytes(stretch.len()) == source.stride)
            .then_some(source)
    }

    /// What to prefetch while a borrowed strip is packed: the weights that will be packed next.
    #[inline(always)]
    fn ahead(&self, strip: &Range<usize>, stretch: &Range<usize>) -> Ahead {
        let (geometry, Task { expert, panels, ks, .. }) = (self.weights.geometry, self.task);
        match &self.weights.storage {
            Storage::Packed(_) => Ahead::idle(&[]),
            Storage::Borrowed(source) if self.rows_for_tiles(stretch).is_some() => {
                Ahead::idle(source.bytes)
            }
            Storage::Borrowed(source) if strip.end < panels.end || stretch.end == ks.end => {
                source.ahead(geometry, *expert, strip.end, stretch)
            }
            Storage::Borrowed(source) => source.ahead(
                geometry,
                *expert,
                panels.start,
                &(stretch.end..ks.end.min(stretch.end + stretch.len())),
            ),
        }
    }

    /// The tiles for the task's last two panels, if those are better taken as one and a half.
    #[inline(always)]
    fn trimmed(&self, panels: &Range<usize>, reading: Reading) -> Option<TileSet> {
        let (geometry, Task { rows, ks, .. }) = (self.weights.geometry, self.task);
        let pays = reading == Reading::Packed
            && panels.end == geometry.panels
            && (panels.len() == 2 || panels.len() > 2 && rows.len() * ks.len() >= MIN_TRIMMED_WORK);
        if pays { trimmed_tiles(geometry, rows.len()) } else { None }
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

    /// `lines`, or 0 if the weights are borrowed, or so small that they are probably in L2.
    #[inline(always)]
    pub(super) fn unless_cached(&self, lines: usize) -> usize {
        match self.weights.storage {
            Storage::Packed(all) if all.len() > CACHED_LINES => lines,
            _ => 0,
        }
    }

    /// What to prefetch during one span of a strip: the span that is multiplied next. If that is
    /// short, it would leave no time to fetch its own successor, so this fetches the successor
    /// instead.
    #[inline(always)]
    fn upcoming(&self, strip: Range<usize>, span: &Range<usize>, stretch: &Range<usize>) -> Fetch {
        let (Panels { geometry, storage }, Task { expert, panels, ks, .. }) =
            (self.weights, self.task);
        if let Some(source) = self.rows_for_tiles(stretch) {
            // Each panel of the next strip is one run of bytes. Every span prefetches its share.
            let next = source.panel_address(
                geometry,
                *expert,
                strip.end.min(geometry.panels - strip.len()),
            );
            return Fetch {
                start: next.wrapping_add(LANES * source.row_bytes(span.start)).cast(),
                panel_stride: LANES * source.stride / LINE_BYTES,
                lines: (LANES * source.row_bytes(span.len())).div_ceil(LINE_BYTES),
            };
        }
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
