//! What tiles are given, and checking that it is all there.

use std::cell::Cell;

use super::sums::Sums;
use super::{Operands, Reads};
use crate::isa::Cpu;
use crate::layout::{
    CODE_RUN, Coded, Quantizing, SUPER_BLOCK, Scales, SmallScales, SubBlocks, XRows,
};
use crate::line::{Line, SPAN, Strided};

/// Some rows against some panels, over a span of k or a [`Stream`] of them.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub x: XRows<'a>,
    /// The form of `x`, if it is not f32.
    pub quantizing: Option<&'a Quantizing>,
    pub rows: usize,
    pub weights: Strided<'a, Line>,
    /// What the weights mean, if they are codes.
    pub coded: Option<&'a Coded<'a>>,
    pub panels: usize,
    pub depth: usize,
    pub stream: Option<&'a Stream<'a>>,
    /// The total of the spans before, to add to.
    pub earlier: Option<&'a Sums<'a>>,
    pub out: &'a Sums<'a>,
    pub fetch: Fetch,
}

/// A strip over many spans, for rows that fit one tile and so wait for memory. Each tile takes all
/// spans of its panels before the next starts, so memory is read in long runs.
pub struct Stream<'a> {
    pub cpu: Cpu,
    /// The most panels that a tile may have.
    pub widest: usize,
    /// The words from one span of a row of `x` to the next.
    pub x_words: usize,
    /// The lines from one span to the next.
    pub stride: usize,
    /// How many lines shorter the last span's header is than the first's.
    pub header_cut: usize,
    /// Where the total is kept between spans.
    pub partial: Sums<'a>,
    /// If the scales are yet to be decoded: what they are, and room for a tile's.
    pub small_scales: Option<(SmallScales, &'a [Cell<Line>])>,
}

/// The lines that a strip prefetches for each of its panels, during a span. They need not exist.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub start: *const Line,
    pub panel_stride: usize,
    pub lines: usize,
}

impl Strip<'_> {
    /// The bounds check that the kernels rely on: whether all that they will read and write exists.
    #[inline(always)]
    pub(super) fn holds(&self, &Reads { bits, operands, .. }: &Reads) -> bool {
        let Self { x, rows, panels, depth, stream, .. } = *self;
        let (before_last, last_depth) =
            (depth.wrapping_sub(1) / SPAN, depth.wrapping_sub(1) % SPAN + 1);
        let (stride, cut) = stream.map_or((0, 0), |stream| (stream.stride, stream.header_cut));
        let x_words = |depth: usize| match (operands, self.quantizing) {
            (Operands::Pairs, _) => depth.div_ceil(2),
            (_, Some(quantizing)) => quantizing.words(depth),
            (_, None) => depth,
        };
        let sub_blocks = self.quantizing.and_then(|quantizing| quantizing.sub_blocks);
        let x_suits = match operands {
            Operands::Floats | Operands::Codes | Operands::Pairs => {
                self.quantizing.is_none() && x.runs.is_none()
            }
            Operands::Integers => self.quantizing.is_some() && sub_blocks.is_none(),
            Operands::SubScaled => sub_blocks.is_some() && depth.is_multiple_of(SUPER_BLOCK),
        };
        let most = |runs: &[usize]| runs[..rows].iter().fold(0, |most, &run| run.max(most));
        let x_holds =
            x_suits && x.words.holds(x.runs.map_or(rows, |runs| most(runs) + 1), x_words(depth));
        let scales_hold = |&Coded { scales, .. }: &Coded<'_>| match (stream, sub_blocks) {
            // Decoding checks its own operands.
            (Some(Stream { small_scales: Some((small, _)), .. }), None) => {
                small.decoded() == scales.layout
            }
            (
                Some(Stream { small_scales: Some((small, _)), .. }),
                Some(SubBlocks { scales, .. }),
            ) => *small == SmallScales::Multiples(scales),
            (_, Some(sub_blocks)) => {
                before_last == 0
                    && scales
                        .panels
                        .holds(panels, depth / SUPER_BLOCK * sub_blocks.scales.integer_lines())
            }
            (_, None) => {
                let skipped = scales.panels.stride.min(1) * before_last * stride;
                Scales { panels: scales.panels.skip(0, skipped), ..scales }.hold(panels, last_depth)
            }
        };
        let are_whole = |sums: &Sums<'_>| sums.hold(rows, panels) && sums.are_whole();
        let spans_hold = match stream {
            Some(stream) if before_last > 0 => {
                are_whole(&stream.partial)
                    && SPAN * bits / 32 + cut <= stride
                    && stream.x_words == x_words(SPAN)
            }
            _ => before_last == 0 && cut == 0,
        };
        depth > 0
            && x_holds
            && spans_hold
            && (matches!(operands, Operands::Floats | Operands::Pairs)
                || depth.is_multiple_of(CODE_RUN) && self.coded.is_some_and(scales_hold))
            && self
                .weights
                .holds(panels, before_last * stride + (last_depth * bits).div_ceil(32) - cut)
            && self.out.hold(rows, panels)
            && self.earlier.is_none_or(are_whole)
    }
}
