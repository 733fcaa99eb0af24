//! What tiles are given, and checking that it is all there.

use std::cell::Cell;

use super::sums::Sums;
use super::{Operands, Reads};
use crate::layout::{CODE_RUN, Coded, Quantizing, SmallScales, XRows};
use crate::line::{Line, SPAN, Strided};

/// Some rows against some panels, over a span of k or a [`Stream`] of them.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub x: XRows<'a>,
    /// The form of `x`, if it is not f32.
    pub quantizing: Option<Quantizing>,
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

/// For rows that fit one tile, and so wait for memory. Each tile takes all spans of its panels,
/// which lie far apart, so that each goes on into the next tile's as one stream.
pub struct Stream<'a> {
    /// The most panels that a tile may read side by side.
    pub widest: usize,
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
    /// Whether tiles that read so stay within the operands.
    #[inline(always)]
    pub(super) fn holds(&self, Reads { bits, operands, .. }: Reads) -> bool {
        let Self { x, rows, panels, depth, stream, .. } = *self;
        let (before_last, last_depth) =
            (depth.wrapping_sub(1) / SPAN, depth.wrapping_sub(1) % SPAN + 1);
        let (stride, cut) = stream.map_or((0, 0), |stream| (stream.stride, stream.header_cut));
        let x_holds = match (operands, self.quantizing, x.runs) {
            (Operands::Floats | Operands::Codes, None, None) => x.words.holds(rows, depth),
            (Operands::Pairs, None, None) => x.words.holds(rows, depth.div_ceil(2)),
            (Operands::Integers, Some(quantizing), runs) => {
                let most = |runs: &[usize]| runs[..rows].iter().fold(0, |most, &run| run.max(most));
                x.words.holds(runs.map_or(rows, |runs| most(runs) + 1), quantizing.words(depth))
            }
            _ => false,
        };
        let scales_hold = |coded: &Coded<'_>| match stream {
            // Decoding checks for itself.
            Some(Stream { small_scales: Some((small, _)), .. }) => {
                small.decoded() == coded.scales.layout
            }
            _ => coded.scales.skip_spans(before_last, stride).hold(panels, last_depth),
        };
        let are_whole = |sums: &Sums<'_>| sums.hold(rows, panels) && sums.are_whole();
        let spans_hold = before_last == 0 && cut == 0
            || stream.is_some_and(|stream| {
                are_whole(&stream.partial) && SPAN * bits / 32 + cut <= stride && before_last > 0
            });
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
