//! Weights in rows of bytes, as files and hosts keep them. Any part of a panel can be made of them
//! at any time, so packing does it once, and a product that borrows them does it as it goes.

use std::ops::Range;

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::Dtype;
use spinpark_kernels::layout::{Unpacked, XRows, pack_columns, pack_rows};
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::{Sums, multiply_unpacked};

use super::blocks::BlockType;
use super::pack::Panel;
use crate::shape::Shape;
use crate::weights::panels::Geometry;

/// What a row holds.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// One output's weights.
    Outputs(Dtype),
    Blocks(BlockType),
    /// All outputs' weights for one input.
    Inputs(Dtype),
}

#[derive(Clone, Copy)]
pub(crate) struct SourceRows<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    pub(crate) order: Order,
}

impl SourceRows<'_> {
    /// Where an output has its `k`-th weight, which starts a block.
    #[inline(always)]
    fn offset(&self, geometry: &Geometry, expert: usize, output: usize, k: usize) -> usize {
        let (row, within) = match self.order {
            Order::Inputs(dtype) => (expert * geometry.shape.k + k, output * dtype.bytes()),
            _ => (expert * geometry.shape.n + output, self.row_bytes(k)),
        };
        // Past the last row, it is only prefetched.
        row.wrapping_mul(self.stride).wrapping_add(within)
    }

    /// The size of so many of a row's weights.
    #[inline(always)]
    pub(crate) fn row_bytes(&self, weights: usize) -> usize {
        match self.order {
            Order::Outputs(dtype) | Order::Inputs(dtype) => weights * dtype.bytes(),
            Order::Blocks(block_type) => {
                (weights >> block_type.block_len().trailing_zeros()) * block_type.block_bytes()
            }
        }
    }

    /// How many rows there are, and the size of each.
    pub(crate) fn extent(&self, geometry: &Geometry) -> (usize, usize) {
        let Shape { experts, n, k } = geometry.shape;
        let (rows, len) = if let Order::Inputs(_) = self.order { (k, n) } else { (n, k) };
        (experts * rows, self.row_bytes(len))
    }

    /// Prefetches `ks` of the outputs from a panel's first on.
    #[inline(always)]
    pub(crate) fn ahead(
        &self,
        geometry: &Geometry,
        expert: usize,
        panel: usize,
        ks: &Range<usize>,
    ) -> Ahead {
        let start = self.offset(geometry, expert, panel * LANES, ks.start);
        match self.bytes.get(start..) {
            Some(rest @ [_, ..]) => {
                Ahead::new(rest.as_ptr(), self.row_bytes(ks.len()), self.stride)
            }
            _ => Ahead::idle(self.bytes),
        }
    }

    /// Where a panel's first row starts.
    #[inline(always)]
    pub(crate) fn panel_address(
        &self,
        geometry: &Geometry,
        expert: usize,
        panel: usize,
    ) -> *const u8 {
        self.bytes.as_ptr().wrapping_add(self.offset(geometry, expert, panel * LANES, 0))
    }

    /// Fills `out` with the products of a few `rows` of `x` and `ks` of a panel, without packing it.
    /// `x` starts at those `ks`, and is quantized if the weights are blocks. Returns false if it cannot.
    #[inline]
    pub(crate) fn multiply_directly(
        &self,
        geometry: &Geometry,
        (expert, panel, ks): (usize, usize, &Range<usize>),
        (x, rows): (XRows<'_>, usize),
        out: &Sums<'_>,
    ) -> bool {
        let (cpu, start) = (geometry.cpu, self.offset(geometry, expert, panel * LANES, ks.start));
        let (ahead, stride) = (self.ahead(geometry, expert, panel + 1, ks), self.stride);
        match self.order {
            _ if (panel + 1) * LANES > geometry.shape.n => false,
            Order::Blocks(BlockType::F8_E4M3) => false,
            Order::Blocks(block_type) => block_type.multiply_directly(
                cpu,
                (x, rows),
                ((self.bytes, start, stride), ks.len()),
                ahead,
                out,
            ),
            Order::Outputs(dtype) if ks.len().is_multiple_of(LANES) => {
                let weights = Unpacked { bytes: &self.bytes[start..], dtype, stride };
                multiply_unpacked(cpu, (x.words, rows), (weights, ks.len()), ahead, out);
                true
            }
            Order::Outputs(_) | Order::Inputs(_) => false,
        }
    }

    /// Writes the span from `k` on of a panel to `out`, and fetches as much `ahead` as it reads.
    pub(crate) fn pack_span(
        &self,
        geometry: &Geometry,
        (expert, panel, k): (usize, usize, usize),
        ahead: &mut Ahead,
        out: &mut [Line],
    ) {
        let (&Geometry { cpu, shape, .. }, stride) = (geometry, self.stride);
        let start = self.offset(geometry, expert, panel * LANES, k);
        let size = (LANES.min(shape.n - panel * LANES), SPAN.min(shape.k - k));
        let floats = |dtype| Unpacked { bytes: &self.bytes[start..], dtype, stride };
        match self.order {
            Order::Outputs(dtype) => pack_rows(cpu, floats(dtype), size, ahead, out),
            Order::Inputs(dtype) => pack_columns(cpu, floats(dtype), size, out),
            Order::Blocks(block_type) => {
                block_type.pack_span(geometry, (self.bytes, start, stride), size, ahead, out)
            }
        }
    }

    pub(super) fn pack_panel(&self, Panel { geometry, expert, columns, lines, .. }: Panel<'_>) {
        let (panel, ks) = (columns.start / LANES, 0..geometry.shape.k);
        let ahead = &mut self.ahead(geometry, expert, panel + 1, &ks);
        for (span, out) in ranges(ks, SPAN).zip(lines.chunks_mut(geometry.span_stride)) {
            self.pack_span(geometry, (expert, panel, span.start), ahead, out);
        }
    }
}
