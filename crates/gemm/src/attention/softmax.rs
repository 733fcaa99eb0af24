//! One query's softmax, a block of keys at a time.
//!
//! A *summary* of some keys is a run of lines: their largest score in every lane, the lanes of the
//! sum of their weights, and then the weighted sum of their values. A weight is
//! `exp(score − largest)`. Blocks are summarised apart and merged in order, so any thread can take
//! any.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spinpark_kernels::element::{Float, Floats, typed};
use spinpark_kernels::isa::Simd;
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::math::{falling_exp, load, tanh};
use spinpark_kernels::row::Row;

/// The lines of a summary before its values.
pub(super) const HEAD_LINES: usize = 2;

/// The largest score of no keys. It is finite, so that subtracting it makes no NaN.
pub(super) const LEAST: f32 = f32::MIN;

/// Makes a zeroed `summary` that of no key, or of a sink.
pub(super) fn start(summary: &mut [Line], sink: Option<f32>) {
    let sink = sink.filter(|&sink| sink != f32::NEG_INFINITY);
    summary[0] = Line([sink.unwrap_or(LEAST).to_bits(); LANES]);
    // A NaN spreads through any merge, so it must do so for a query that has none.
    summary[1].0[0] = sink.map_or(0.0, |sink| if sink.is_nan() { sink } else { 1.0 }).to_bits();
}

/// What becomes of one query's scores before the softmax. Keys count from its first score.
pub(super) struct Shaping<'a> {
    pub(super) seen: Range<usize>,
    pub(super) mask: Option<Floats<'a>>,
    pub(super) soft_cap: Option<f32>,
}

impl Shaping<'_> {
    /// Caps the scores, and adds the mask.
    #[inline(always)]
    pub(super) fn shape<S: Simd>(&self, s: S, scores: &mut [Line]) {
        if let Some(cap) = self.soft_cap {
            for line in &mut *scores {
                *line = s.to_line(s.mul(s.splat(cap), tanh(s, s.div(load(s, line), s.splat(cap)))));
            }
        }
        if let Some(mask) = self.mask {
            let len = mask.len().min(self.seen.end.next_multiple_of(LANES));
            typed!(Floats(mask) = mask => add_mask(s, scores, &mask[..len]));
        }
    }

    /// Turns scores into weights, and writes the head of their summary.
    #[inline(always)]
    pub(super) fn weigh<S: Simd>(&self, s: S, scores: &mut [Line], summary: &mut [Line]) {
        let Range { start, end } = self.seen;
        self.shape(s, scores);
        if end - start < scores.len() * LANES {
            cast_slice_mut(scores)[..start].fill(f32::NEG_INFINITY);
            cast_slice_mut(scores)[end..].fill(f32::NEG_INFINITY);
        }
        let (most, sum) = Row::in_lines(scores).weigh(s);
        (summary[0], summary[1]) = (s.to_line(s.splat(most)), s.to_line(sum));
    }
}

#[inline(always)]
fn add_mask<S: Simd, T: Float>(s: S, scores: &mut [Line], mask: &[T]) {
    let (whole, rest) = mask.as_chunks();
    for (line, mask) in scores.iter_mut().zip(whole) {
        add_to_line(s, line, T::load(s, mask));
    }
    if !rest.is_empty() {
        add_to_line(s, &mut scores[whole.len()], T::load_padded(s, rest));
    }
}

/// −∞ hides even a score that is not finite.
#[inline(always)]
fn add_to_line<S: Simd>(s: S, scores: &mut Line, mask: S::F32) {
    *scores = s.to_line(s.if_less(mask, s.splat(LEAST), mask, s.add(load(s, scores), mask)));
}

/// Adds the keys of `block` to `summary`.
#[inline(always)]
pub(super) fn merge<S: Simd>(s: S, summary: &mut [Line], block: &[Line]) {
    let (old, new) = (f32::from_bits(summary[0].0[0]), f32::from_bits(block[0].0[0]));
    // The larger keeps its scale, so one `exp` serves.
    let factor = falling_exp(s, s.splat(-(old - new).abs()));
    // A factor of 0 hides values, whatever they hold, as a weight of 0 does within a block.
    let scaled = if s.to_array(factor)[0] == 0.0 { HEAD_LINES } else { block.len() };
    let pairs = summary[1..scaled].iter_mut().zip(&block[1..]);
    if old < new {
        for (ours, theirs) in pairs {
            *ours = s.to_line(s.mul_add(load(s, ours), factor, load(s, theirs)));
        }
        summary[0] = block[0];
        if scaled < block.len() {
            summary[scaled..].copy_from_slice(&block[scaled..]);
        }
    } else {
        for (ours, theirs) in pairs {
            *ours = s.to_line(s.mul_add(load(s, theirs), factor, load(s, ours)));
        }
    }
}

/// Writes the query's result.
#[inline(always)]
pub(super) fn finish<S: Simd, T: Float>(s: S, summary: &[Line], out: &mut [T]) {
    let sum = s.total(load(s, &summary[1]));
    let (factor, values) =
        (s.splat(if sum == 0.0 { 0.0 } else { sum.recip() }), &summary[HEAD_LINES..]);
    let (whole, rest) = out.as_chunks_mut();
    for (out, line) in whole.iter_mut().zip(values) {
        *out = scaled(s, line, factor);
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&scaled::<S, T>(s, &values[whole.len()], factor)[..rest.len()]);
    }
}

/// Adding 0 turns −0 into 0, as a hidden key would.
#[inline(always)]
fn scaled<S: Simd, T: Float>(s: S, sums: &Line, factor: S::F32) -> [T; LANES] {
    T::store(s, s.mul_add(load(s, sums), factor, s.splat(0.0)))
}
