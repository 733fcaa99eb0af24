//! A view of packed panels: all that the driver knows of the matrix that it multiplies by.

use std::ops::Range;

use spinpark_kernels::encoding::{Encoding, Scaling};
use spinpark_kernels::isa::{Cpu, with_base};
use spinpark_kernels::layout::{Block, Coded, Scales};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};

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

    /// The span from `k` on in some `panels`, and what its codes mean if it has any. Small scales
    /// are still to be decoded. `one_scale` takes the scale of a matrix that has only one.
    #[inline(always)]
    pub(crate) fn span(
        &self,
        expert: usize,
        panels: Range<usize>,
        k: usize,
        one_scale: &'a mut Line,
    ) -> (Block<'a>, Option<Coded<'a>>) {
        let &Geometry { ref encoding, depth, panel_stride, .. } = self.geometry;
        let start = Strided {
            data: &self.lines[self.offset(expert, panels.start, k)..],
            stride: panel_stride,
        };
        let Encoding::Coded(coding) = encoding else {
            return (Block { weights: start, panels: panels.len() }, None);
        };
        let mut scales = Scales { panels: start, layout: coding.scaling.layout() };
        if let Scaling::Matrix = coding.scaling {
            *one_scale = Line([self.scales[expert].to_bits(); LANES]);
            scales.panels = Strided { data: std::slice::from_ref(one_scale), stride: 0 };
        }
        let weights = start.skip(0, encoding.span_lines(SPAN.min(depth - k)).0);
        (
            Block { weights, panels: panels.len() },
            Some(Coded { codes: coding.codes, zero: coding.zero, scales }),
        )
    }

    /// As `span`, with small scales decoded. `spare` has `MAX_SMALL_SCALES` lines for each panel,
    /// and one more.
    #[inline(always)]
    pub(crate) fn decoded_span(
        &self,
        expert: usize,
        panels: Range<usize>,
        k: usize,
        spare: &'a mut [Line],
    ) -> (Block<'a>, Option<Coded<'a>>) {
        let (one_scale, spare) = spare.split_first_mut().expect("room for scales");
        let (block, mut coded) = self.span(expert, panels, k, one_scale);
        if let Some((small, Coded { scales, .. })) =
            self.geometry.encoding.small_scales().zip(coded.as_mut())
        {
            let depth = SPAN.min(self.geometry.depth - k);
            scales.panels = with_base!(s = self.geometry.cpu => {
                small.decode(s, &scales.panels, block.panels, depth, spare)
            });
        }
        (block, coded)
    }
}
