//! Giving tiles a strip's operands: as they are packed, or unpacked into scratch.

use std::cell::Cell;
use std::ops::Range;

use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{Block, CODE_RUN, Coded, dense_to_floats};
use spinpark_kernels::line::{Line, SPAN, Strided};
use spinpark_kernels::tile::{Fetch, Stream, Strip, Sums, TileSet};

use super::method::Reading;
use super::walk::{SCALE_LINES, Walk};
use crate::memory::weights_outgrow_caches;
use crate::weights::panels::spaced;

impl Walk<'_> {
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
            quantizing: self.method.quantizing(),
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

    /// Multiplies all of `ks` in one call.
    #[inline(always)]
    pub(super) fn stream(
        &self,
        panels: Range<usize>,
        ks: Range<usize>,
        tiles: &TileSet,
        spare: &mut [Line],
    ) {
        let (geometry, sums, mut one_scale) =
            (self.weights.geometry, self.sums(&panels), Line::default());
        let (block, coded) = self.weights.span(self.task.expert, panels, ks.start, &mut one_scale);
        let header = |k: usize| geometry.encoding.span_lines(SPAN.min(geometry.depth - k)).0;
        let (tuning, rows) = (geometry.cpu.tuning(), self.task.rows.len());
        // Narrower codes would wait for the tile instead of memory.
        let is_narrow = rows <= tuning.max_narrow_stream_rows
            && self.method.quantizing().is_some()
            && matches!(geometry.encoding, Encoding::Coded(coding) if coding.codes.bits() >= 4)
            && weights_outgrow_caches();
        let stream = Stream {
            widest: if is_narrow { tiles.least_width(rows) } else { usize::MAX },
            stride: geometry.span_stride,
            header_cut: header(ks.start) - header((ks.end - 1) / SPAN * SPAN),
            partial: sums[0],
            small_scales: geometry
                .encoding
                .small_scales()
                .map(|small| (small, Cell::from_mut(spare).as_slice_of_cells())),
        };
        let lead = tuning.stream_leads[tiles.width(rows).min(stream.widest) - 1];
        let fetch = Fetch {
            start: block.weights.data.as_ptr().wrapping_add(lead),
            panel_stride: geometry.panel_stride,
            lines: self.unless_cached(geometry.span_stride.min(geometry.panel_lines)),
        };
        Strip { stream: Some(&stream), ..self.strip(&ks, block, coded.as_ref(), &sums, fetch) }
            .multiply(tiles);
    }

    /// Multiplies one span.
    #[inline(always)]
    pub(super) fn multiply(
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
