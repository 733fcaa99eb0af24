//! One task's loops: *stretches* of k that keep `x` in L2, then strips of panels, then spans.

use std::cell::Cell;
use std::ops::Range;

use super::method::{Method, Reading};
use super::plan::Task;
use crate::element::Dtype;
use crate::encoding::Encoding;
use crate::layout::{Block, CODE_RUN, Coded, MAX_SMALL_SCALES, XRows, dense_to_floats};
use crate::line::{LANES, Line, SPAN, Strided};
use crate::panels::{Panels, spaced};
use crate::ranges::ranges;
use crate::tile::{Fetch, Stream, Strip, Sums, TileSet};

/// A task keeps this much of `x` in L2 while the weights stream past: half of a small L2.
const X_WORDS_IN_L2: usize = 64 << 10;

/// A strip has several tiles' width while a span of it has fewer lines than this.
const STRIP_LINES: usize = 1024;

/// The most panels in a strip of codes, whose scales may need room.
const MAX_CODED_PANELS: usize = 16;

/// The widest tile's span in f32, and half as much again for a last strip.
const UNPACKED_LINES: usize = 6 * spaced(SPAN);
const SCALE_LINES: usize = 2 * MAX_CODED_PANELS * MAX_SMALL_SCALES;
pub(super) const SPARE_LINES: usize = SCALE_LINES + UNPACKED_LINES;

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
        let streams =
            reading == Reading::Packed && (rows.len() <= tiles.max_rows() || spare.is_empty());
        let (tile, width) = match streams {
            true => (0, panels.len()),
            false => (tiles.width(rows.len()), self.strip_width(&tiles, reading)),
        };
        for stretch in ranges(ks.clone(), self.stretch_len()) {
            let mut start = panels.start;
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
                    for span in ranges(stretch.clone(), SPAN) {
                        let fetch = self.upcoming(start..start + len, &span, &stretch);
                        self.multiply(start..start + len, span, (tiles, reading), fetch, spare);
                    }
                }
                start += len;
            }
        }
    }

    /// Where the whole panels end, and the tiles for the last two if they are better taken as one and a half.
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
        let lines = match reading {
            Reading::Packed => geometry.span_stride.min(geometry.panel_lines),
            Reading::Bytes | Reading::Floats => depth,
        };
        let width = tile * (STRIP_LINES >> (tile * lines).next_power_of_two().ilog2()).max(1);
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

    /// What to prefetch during one span of a strip: the next that is multiplied. A short span
    /// leaves no time to fetch what follows it, so the one before it does.
    #[inline(always)]
    fn upcoming(&self, strip: Range<usize>, span: &Range<usize>, stretch: &Range<usize>) -> Fetch {
        let (Panels { geometry, lines: all, .. }, Task { expert, panels, ks, .. }) =
            (self.weights, self.task);
        let (panel, k) = if span.end + SPAN / 2 <= stretch.end {
            (strip.start, span.end)
        } else if strip.end < panels.end || stretch.end == ks.end {
            (strip.end, stretch.start)
        } else {
            (panels.start, stretch.end)
        };
        // Past the last panel there may be no memory, and each prefetch would walk the page tables.
        let offset = self.weights.offset(*expert, panel.min(geometry.panels - strip.len()), k);
        let lines =
            geometry.span_stride.min(geometry.panel_lines - k / SPAN * geometry.span_stride);
        Fetch {
            start: all.as_ptr().wrapping_add(offset),
            panel_stride: geometry.panel_stride,
            lines: if all.len() <= CACHED_LINES { 0 } else { lines },
        }
    }

    /// A strip of packed weights, with its sums between spans and after the last.
    #[inline(always)]
    fn strip<'s>(
        &'s self,
        ks: &Range<usize>,
        block: Block<'s>,
        coded: Option<&'s Coded<'s>>,
        [partial, last]: &'s [Sums<'s>; 2],
        fetch: Fetch,
    ) -> Strip<'s> {
        Strip {
            x: self.x.skip(0, self.method.x_words(ks.start)),
            quantizing: self.method.quantizing,
            rows: self.task.rows.len(),
            weights: block.weights,
            coded,
            panels: block.panels,
            depth: if coded.is_some() { ks.len().next_multiple_of(CODE_RUN) } else { ks.len() },
            stream: None,

            earlier: (ks.start > self.task.ks.start).then_some(partial),
            out: if ks.end == self.task.ks.end { last } else { partial },
            fetch,
        }
    }

    #[inline(always)]
    fn sums(&self, panels: &Range<usize>) -> [Sums<'_>; 2] {
        let first = panels.start - self.task.panels.start;
        [self.partial.panels(first, panels.len()), self.last.panels(first, panels.len())]
    }

    #[inline(always)]
    fn stream(&self, panels: Range<usize>, ks: Range<usize>, tiles: &TileSet, spare: &mut [Line]) {
        let (Panels { geometry, lines, .. }, sums, mut one_scale) =
            (self.weights, self.sums(&panels), Line::default());
        let (block, coded) = self.weights.span(self.task.expert, panels, ks.start, &mut one_scale);
        let header = |k: usize| geometry.encoding.span_lines(SPAN.min(geometry.depth - k)).0;
        let stream = Stream {
            stride: geometry.span_stride,
            header_cut: header(ks.start) - header((ks.end - 1) / SPAN * SPAN),
            partial: sums[0],
            small_scales: geometry
                .encoding
                .small_scales()
                .map(|small| (small, Cell::from_mut(spare).as_slice_of_cells())),
        };
        let lead = geometry.cpu.tuning().stream_leads[tiles.width(self.task.rows.len()) - 1];
        let fetch = Fetch {
            start: block.weights.data.as_ptr().wrapping_add(lead),
            panel_stride: geometry.panel_stride,
            lines: if lines.len() <= CACHED_LINES {
                0
            } else {
                geometry.span_stride.min(geometry.panel_lines)
            },
        };
        Strip { stream: Some(&stream), ..self.strip(&ks, block, coded.as_ref(), &sums, fetch) }
            .multiply(tiles);
    }

    #[inline(always)]
    fn multiply(
        &self,
        panels: Range<usize>,
        span: Range<usize>,
        (tiles, reading): (&TileSet, Reading),
        fetch: Fetch,
        spare: &mut [Line],
    ) {
        let (geometry, sums, (scales, unpacked)) =
            (self.weights.geometry, self.sums(&panels), spare.split_at_mut(SCALE_LINES));
        let (block, coded) =
            self.weights.decoded_span(self.task.expert, panels, span.start, scales);
        let mut strip = self.strip(&span, block, coded.as_ref(), &sums, fetch);
        if reading != Reading::Packed {
            let depth = geometry.encoding.depth(span.len());
            let stride = spaced(if reading == Reading::Bytes { depth / 4 } else { depth });
            match (geometry.encoding, coded) {
                (Encoding::Dense(dtype), _) => {
                    dense_to_floats(geometry.cpu, dtype, block, 0..depth, unpacked, stride)
                }
                (_, Some(coded)) if reading == Reading::Bytes => {
                    coded.write_bytes(geometry.cpu, block, depth, unpacked, stride)
                }
                (_, Some(coded)) => {
                    coded.write_floats(geometry.cpu, block, 0..depth, unpacked, stride)
                }
                (_, None) => unreachable!("codes have a meaning"),
            }
            strip.weights = Strided { data: unpacked, stride };
        }
        if reading == Reading::Floats {
            strip.depth = span.len();
        }
        strip.multiply(tiles);
    }
}
