//! One query's softmax, a block of keys at a time.
//!
//! A *summary* of some keys is a run of lines: their largest score in every lane, the lanes of the
//! sum of their weights, and then the weighted sum of their values. A weight is
//! `exp(score − largest)`. Blocks are summarised apart and merged in order, so any thread can take any.

use std::ops::Range;

use crate::element::Floats;
use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::math::{falling_exp, largest, load, tanh, total};

/// The lines of a summary before its values.
pub(super) const HEAD_LINES: usize = 2;

/// The largest score of no keys. It is finite, so that subtracting it makes no NaN.
const LEAST: f32 = f32::MIN;

/// Makes `summary` that of no key, or of a sink.
pub(super) fn start(summary: &mut [Line], sink: Option<f32>) {
    summary.fill(Line::default());
    let sink = sink.filter(|&sink| sink != f32::NEG_INFINITY);
    summary[0] = Line([sink.unwrap_or(LEAST).to_bits(); LANES]);
    summary[1].0[0] = f32::from(sink.is_some()).to_bits();
}

/// What becomes of one query's scores before the softmax. Keys count from its first score.
pub(super) struct Shaping<'a> {
    pub(super) seen: Range<usize>,
    pub(super) mask: Option<Floats<'a>>,
    pub(super) soft_cap: Option<f32>,
}

impl Shaping<'_> {
    /// Turns scores into weights, and writes the head of their summary.
    #[inline(always)]
    pub(super) fn weigh<S: Simd>(&self, s: S, scores: &mut [Line], summary: &mut [Line]) {
        const LANE_NUMBERS: [f32; LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let (Range { start, end }, hidden, mut most) =
            (self.seen.clone(), s.splat(f32::NEG_INFINITY), s.splat(LEAST));
        for (line, first) in scores.iter_mut().zip((0..).step_by(LANES)) {
            let mut score = load(s, line);
            if let Some(cap) = self.soft_cap {
                score = s.mul(s.splat(cap), tanh(s, s.div(score, s.splat(cap))));
            }
            if let Some(mask) = self.mask.filter(|_| first < end) {
                let mask = mask.load(s, first, LANES.min(end - first));
                score = s.if_less(mask, s.splat(LEAST), hidden, s.add(score, mask));
            }
            if first < start || end < first + LANES {
                let key = s.add(s.floats(&LANE_NUMBERS), s.splat(first as f32));
                score = s.if_less(
                    key,
                    s.splat(start as f32),
                    hidden,
                    s.if_less(key, s.splat(end as f32), score, hidden),
                );
            }
            (*line, most) = (s.to_line(score), s.if_less(most, score, score, most));
        }
        let (most, mut sum) = (s.splat(largest(s, most)), s.splat(0.0));
        for line in scores {
            let weight = falling_exp(s, s.sub(load(s, line), most));
            (*line, sum) = (s.to_line(weight), s.add(sum, weight));
        }
        (summary[0], summary[1]) = (s.to_line(most), s.to_line(sum));
    }
}

/// Adds the keys of `block` to `summary`.
#[inline(always)]
pub(super) fn merge<S: Simd>(s: S, summary: &mut [Line], block: &[Line]) {
    let (old, new) = (f32::from_bits(summary[0].0[0]), f32::from_bits(block[0].0[0]));
    // The larger keeps its scale, so one `exp` serves.
    let factor = falling_exp(s, s.splat(-(old - new).abs()));
    let pairs = summary[1..].iter_mut().zip(&block[1..]);
    if old < new {
        for (ours, theirs) in pairs {
            *ours = s.to_line(s.mul_add(load(s, ours), factor, load(s, theirs)));
        }
        summary[0] = block[0];
    } else {
        for (ours, theirs) in pairs {
            *ours = s.to_line(s.mul_add(load(s, theirs), factor, load(s, ours)));
        }
    }
}

/// Turns the summary's values into the query's result.
#[inline(always)]
pub(super) fn finish<S: Simd>(s: S, summary: &mut [Line]) {
    let sum = total(s, load(s, &summary[1]));
    let factor = s.splat(if sum == 0.0 { 0.0 } else { sum.recip() });
    for line in &mut summary[HEAD_LINES..] {
        *line = s.to_line(s.mul_add(load(s, line), factor, s.splat(0.0)));
    }
}
