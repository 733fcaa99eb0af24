//! Giving tiles a strip's operands: as they are packed, or unpacked into scratch.

use std::cell::Cell;
use std::ops::Range;

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{CODE_RUN, Coded, PanelSpan, Quantizing, dense_to_floats};
use spinpark_kernels::line::{Line, SPAN, Strided};
use spinpark_kernels::tile::{Fetch, Stream, Strip, Sums, TileSet};

use super::method::Reading;
use super::walk::{SCALE_LINES, STRIP_ROOM, Walk};
use crate::weights::panels::{Place, spaced};

impl Walk<'_> {
    /// A strip of packed weights, with its sums between spans and after the last.
    #[inline(always)]
    fn strip<'s>(
        &'s self,
        ks: &Range<usize>,
        span: PanelSpan<'s>,
        coded: Option<&'s Coded<'s>>,
        [partial, last]: &'s [Sums<'s>; 2],
        fetch: Fetch,
    ) -> Strip<'s> {
        Strip {
            x: self.x.skip(0, self.method.x_words(ks.start)),
            quantizing: self.method.quantizing(),
            rows: self.task.rows.len(),
            weights: span.weights,
            coded,
            panels: span.panels,
            depth: if coded.is_some() { ks.len().next_multiple_of(CODE_RUN) } else { ks.len() },
            stream: None,
            earlier: (ks.start > self.task.ks.start).then_some(partial),
            out: if ks.end == self.task.ks.end { last } else { partial },
            fetch,
        }
    }

    #[inline(always)]
    pub(super) fn sums(&self, panels: &Range<usize>) -> [Sums<'_>; 2] {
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
        let (geometry, sums) = (self.weights.geometry, self.sums(&panels));
        let place = Place { expert: self.task.expert, panels, k: ks.start };
        let (span, coded) = self.weights.span(&place, &mut Ahead::idle(&[]), &mut []);
        let header = |k: usize| geometry.encoding.span_lines(SPAN.min(geometry.depth - k)).0;
        let (tuning, rows) = (geometry.cpu.tuning(), self.task.rows.len());
        let lines = self.unless_cached(geometry.span_stride.min(geometry.panel_lines));
        // A model's weights come from memory, which some CPUs read faster one panel at a time. With
        // more rows than a code has bits, or with BitNet's one scale, the tile limits their speed.
        let takes_one_panel = lines > 0
            && self.method.quantizing().is_some_and(|quantizing| !quantizing.by_row)
            && matches!(geometry.encoding, Encoding::Coded(coding) if rows <= tuning.max_one_panel_rows.min(coding.codes.bits()));
        let stream = Stream {
            cpu: geometry.cpu,
            widest: if takes_one_panel { tiles.least_width(rows) } else { usize::MAX },
            x_words: self.method.x_words(SPAN),
            stride: geometry.span_stride,
            header_cut: header(ks.start) - header((ks.end - 1) / SPAN * SPAN),
            partial: sums[0],
            small_scales: geometry
                .encoding
                .small_scales()
                .map(|small| (small, Cell::from_mut(spare).as_slice_of_cells())),
        };
        let fetch = Fetch {
            start: span
                .weights
                .data
                .as_ptr()
                .wrapping_add(tuning.stream_leads[tiles.width(rows).min(stream.widest) - 1]),
            panel_stride: geometry.panel_stride,
            lines,
        };
        Strip { stream: Some(&stream), ..self.strip(&ks, span, coded.as_ref(), &sums, fetch) }
            .multiply(tiles);
    }

    /// Multiplies one span.
    #[inline(always)]
    pub(super) fn multiply(
        &self,
        panels: Range<usize>,
        ks: Range<usize>,
        (tiles, reading): (&TileSet, Reading),
        (fetch, ahead): (Fetch, &mut Ahead),
        spare: &mut [Line],
    ) {
        let (geometry, sums) = (self.weights.geometry, self.sums(&panels));
        let (scales, spare) = spare.split_at_mut(SCALE_LINES);
        let (packed, unpacked) = spare.split_at_mut(STRIP_ROOM);
        let place = Place { expert: self.task.expert, panels, k: ks.start };
        let form = Quantizing::scale_form(self.method.quantizing());
        let (span, coded) = self.weights.decoded_span(&place, form, ahead, [packed, scales]);
        let mut strip = self.strip(&ks, span, coded.as_ref(), &sums, fetch);
        if reading != Reading::Packed {
            let (cpu, depth) = (geometry.cpu, geometry.encoding.depth(ks.len()));
            let stride = spaced(if reading == Reading::Bytes { depth / 4 } else { depth });
            match (geometry.encoding, coded) {
                (Encoding::Dense(dtype), _) => {
                    dense_to_floats(cpu, dtype, span, 0..depth, unpacked, stride)
                }
                (_, Some(coded)) if reading == Reading::Bytes => {
                    coded.write_bytes(cpu, tiles.reads.in_eights, span, depth, unpacked, stride)
                }
                (_, Some(coded)) => coded.write_floats(cpu, span, 0..depth, unpacked, stride),
                (_, None) => unreachable!("codes have a meaning"),
            }
            strip.weights = Strided { data: unpacked, stride };
        }
        if reading == Reading::Floats {
            strip.depth = ks.len();
        }
        strip.multiply(tiles);
    }
}
