//! All that the driver knows of the matrix that it multiplies by.

use std::fmt;
use std::ops::Range;

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::isa::Cpu;
use spinpark_kernels::layout::{Coded, PanelSpan, ScaleForm, Scales};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};

use super::format::{BlockType, Order, SourceRows};
use crate::shape::Shape;

/// How a stack of matrices lies in its lines, and the instruction set that reads them. The lines
/// are each matrix's panels and then, if a matrix has one scale, a line with each one's.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub(crate) cpu: Cpu,
    pub(crate) shape: Shape,
    pub(crate) encoding: Encoding,
    /// `k` with its padding.
    pub(crate) depth: usize,
    /// Of each matrix.
    pub(crate) panels: usize,
    pub(crate) panel_lines: usize,
    /// The lines from one panel's start to the next's, and from one span's.
    pub(crate) panel_stride: usize,
    pub(crate) span_stride: usize,
    /// No weight but a zero is smaller. It is 0 unless a kernel depends on it.
    pub(crate) least_weight: f32,
}

impl Geometry {
    pub(crate) fn new(cpu: Cpu, shape: Shape, encoding: Encoding) -> Self {
        let (depth, panels) = (encoding.depth(shape.k), shape.n.div_ceil(LANES));
        let (panel_lines, span_stride) = (encoding.lines(depth), encoding.lines(SPAN));
        Self {
            cpu,
            shape,
            encoding,
            depth,
            panels,
            panel_lines,
            panel_stride: spaced(panel_lines),
            span_stride,
            least_weight: 0.0,
        }
    }

    /// The lines of all panels, and of all matrices' scales. `None` if they overflow.
    pub(crate) fn lines(&self) -> Option<(usize, usize)> {
        let panels = self.shape.experts.checked_mul(self.panels)?.checked_mul(self.panel_stride)?;
        let has_scales =
            matches!(self.encoding, Encoding::Coded(Coding { scaling: Scaling::Matrix, .. }));
        Some((panels, if has_scales && panels > 0 { self.shape.experts } else { 0 }))
    }

    /// The line at which a panel's span starts. `k` is the span's first.
    #[inline(always)]
    pub(crate) fn offset(&self, expert: usize, panel: usize, k: usize) -> usize {
        (expert * self.panels + panel) * self.panel_stride + k / SPAN * self.span_stride
    }

    /// Where `lines` has an expert's scale, if a matrix has only one.
    #[inline(always)]
    pub(crate) fn matrix_scale<'a>(&self, lines: &'a [Line], expert: usize) -> &'a [Line] {
        lines.get(self.offset(self.shape.experts, 0, 0) + expert..).unwrap_or_default()
    }

    /// The weights of the span from `k` on, which lies at `start`, and what they mean if they are codes.
    #[inline(always)]
    pub(crate) fn split_span<'a>(
        &self,
        start: Strided<'a, Line>,
        k: usize,
        matrix_scale: &'a [Line],
    ) -> (Strided<'a, Line>, Option<Coded<'a>>) {
        let Encoding::Coded(coding) = &self.encoding else { return (start, None) };
        let panels = if let Scaling::Matrix = coding.scaling {
            Strided { data: matrix_scale, stride: 0 }
        } else {
            start
        };
        let scales = Scales { panels, layout: coding.scaling.layout() };
        let weights = start.skip(0, self.encoding.span_lines(SPAN.min(self.depth - k)).0);
        (weights, Some(Coded { codes: coding.codes, zero: coding.zero, scales }))
    }
}

/// A stride for panels of so many lines. Memory is up to 40% slower to give panels side by side if
/// they are a large power of two apart, so those get a gap of under 1%.
#[inline(always)]
pub(crate) const fn spaced(lines: usize) -> usize {
    const ROUND: usize = 128;
    const MAX_GAP: usize = 8;
    let gap = if lines.is_multiple_of(ROUND) { lines / ROUND } else { 0 };
    lines + if gap < MAX_GAP { gap } else { MAX_GAP }
}

#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    Packed(&'a [Line]),
    /// A product packs each span as it comes to it.
    Borrowed(SourceRows<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub(crate) geometry: &'a Geometry,
    pub(crate) storage: Storage<'a>,
}

/// One span of some panels.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) expert: usize,
    pub(crate) panels: Range<usize>,
    /// The span's first.
    pub(crate) k: usize,
}

impl<'a> Panels<'a> {
    /// Whether they are 8-bit floats, which become bf16.
    pub(crate) fn are_e4m3(&self) -> bool {
        matches!(
            self.storage,
            Storage::Borrowed(SourceRows { order: Order::Blocks(BlockType::F8_E4M3), .. })
        )
    }

    #[inline(always)]
    pub(crate) fn are_borrowed(&self) -> bool {
        matches!(self.storage, Storage::Borrowed(_))
    }

    /// A span, and what its codes mean if it has any. Small scales are still to be decoded.
    /// Borrowed weights are first packed into `room`.
    #[inline(always)]
    pub(crate) fn span(
        &self,
        place: &Place,
        ahead: &mut Ahead,
        room: &'a mut [Line],
    ) -> (PanelSpan<'a>, Option<Coded<'a>>) {
        let (geometry, &Place { expert, ref panels, k }) = (self.geometry, place);
        let start = match &self.storage {
            Storage::Packed(lines) => Strided {
                data: &lines[geometry.offset(expert, panels.start, k)..],
                stride: geometry.panel_stride,
            },
            Storage::Borrowed(rows) => {
                let stride = spaced(geometry.span_stride.min(geometry.panel_lines));
                for (index, panel) in panels.clone().enumerate() {
                    rows.pack_span(
                        geometry,
                        (expert, panel, k),
                        ahead,
                        &mut room[index * stride..],
                    );
                }
                Strided { data: room, stride }
            }
        };
        let matrix_scale = match self.storage {
            Storage::Packed(lines) => geometry.matrix_scale(lines, expert),
            Storage::Borrowed(_) => &[],
        };
        let (weights, coded) = geometry.split_span(start, k, matrix_scale);
        (PanelSpan { weights, panels: panels.len() }, coded)
    }

    /// As `span`, with small scales decoded into `scale_room`, which has `MAX_SMALL_SCALES` lines
    /// for each panel.
    #[inline(always)]
    pub(crate) fn decoded_span(
        &self,
        place: &Place,
        form: ScaleForm,
        ahead: &mut Ahead,
        [room, scale_room]: [&'a mut [Line]; 2],
    ) -> (PanelSpan<'a>, Option<Coded<'a>>) {
        let (geometry, (span, mut coded)) = (self.geometry, self.span(place, ahead, room));
        if let Some((small, Coded { scales, .. })) =
            geometry.encoding.small_scales().zip(coded.as_mut())
        {
            let depth = SPAN.min(geometry.depth - place.k);
            scales.panels =
                small.decode(geometry.cpu, form, (scales.panels, span.panels), depth, scale_room);
        }
        (span, coded)
    }
}

impl fmt::Debug for Panels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.geometry.shape.fmt(f)
    }
}
