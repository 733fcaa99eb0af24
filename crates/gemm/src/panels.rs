//! A view of packed panels: all that the driver knows of the matrix that it multiplies by.

use std::ops::Range;

use crate::encoding::{Encoding, Scaling};
use crate::isa::Cpu;
use crate::layout::{Block, Coded, Scales};
use crate::line::{LANES, Line, SPAN, Strided};
use crate::shape::Shape;

/// How a stack of matrices lies in its lines, and the instruction set that reads them.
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
        }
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
pub(crate) struct Panels<'a> {
    pub(crate) geometry: &'a Geometry,
    pub(crate) lines: &'a [Line],
    /// For each expert, if it has one scale.
    pub(crate) scales: &'a [f32],
}

impl<'a> Panels<'a> {
    /// The line at which a panel's span starts. `k` is the span's first.
    #[inline(always)]
    pub(crate) fn offset(&self, expert: usize, panel: usize, k: usize) -> usize {
        let Geometry { panels, panel_stride, span_stride, .. } = *self.geometry;
        (expert * panels + panel) * panel_stride + k / SPAN * span_stride
    }

    /// The span from `k` on in some `panels`, and what its codes mean if it has any.
    /// `spare` takes their scales where those need decoding: `MAX_SMALL_SCALES` for each panel.
    #[inline(always)]
    pub(crate) fn span(
        &self,
        expert: usize,
        panels: Range<usize>,
        k: usize,
        spare: &'a mut [Line],
    ) -> (Block<'a>, Option<Coded<'a>>) {
        let &Geometry { cpu, ref encoding, depth, panel_stride, .. } = self.geometry;
        let start = Strided {
            data: &self.lines[self.offset(expert, panels.start, k)..],
            stride: panel_stride,
        };
        let Encoding::Coded(coding) = encoding else {
            return (Block { weights: start, panels: panels.len() }, None);
        };
        let depth = SPAN.min(depth - k);
        let scales = match coding.scaling {
            Scaling::Matrix => {
                spare[0] = Line([self.scales[expert].to_bits(); LANES]);
                Strided { data: &*spare, stride: 0 }
            }
            Scaling::Floats(_) => start,
            Scaling::Small(small) => small.decode(cpu, start, panels.len(), depth, spare),
        };
        let block =
            Block { weights: start.skip(0, encoding.span_lines(depth).0), panels: panels.len() };
        let scales = Scales { panels: scales, layout: coding.scaling.layout() };
        (block, Some(Coded { codes: coding.codes, zero: coding.zero, scales }))
    }
}
