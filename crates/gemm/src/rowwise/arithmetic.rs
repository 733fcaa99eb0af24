//! Softmax, norms and gating, on one row in f32.

use crate::activation::Activation;
use crate::isa::Simd;
use crate::row::{Row, Vector};
use crate::unroll::{always_inline, inlined};

/// Any padding is −∞.
#[inline(always)]
pub(super) fn softmax<S: Simd>(s: S, mut row: Row<'_>) {
    let sum = s.total(row.weigh(s).1);
    let factor = s.splat(if sum == 0.0 { 0.0 } else { sum.recip() });
    row.map(s, always_inline!(|_, weight| s.mul(weight, factor)));
}

pub(super) struct Norm<'a> {
    pub(super) columns: usize,
    pub(super) epsilon: f32,
    pub(super) weight: &'a [Vector],
    pub(super) bias: Option<&'a [Vector]>,
}

/// A norm first sums a row's values, or their squares if it does not centre them. Where it can, it
/// does so while it writes the row before.
#[derive(Default)]
pub(super) struct LookAhead<'a> {
    /// Empty if it cannot be read where it lies.
    pub(super) next_row: &'a [Vector],
    first_sum: Option<f32>,
}

impl Norm<'_> {
    /// Any padding is zeros.
    #[inline(always)]
    pub(super) fn apply<S: Simd, const CENTRED: bool>(
        &self,
        s: S,
        (x, y): (Option<&[Vector]>, &mut [Vector]),
        ahead: &mut LookAhead<'_>,
    ) {
        let &Self { columns, epsilon, weight, bias } = self;
        let add_first = inlined(
            #[inline(always)]
            |sum, v| {
                if CENTRED { s.add(sum, v) } else { s.mul_add(v, v, sum) }
            },
        );
        let first_sum = match ahead.first_sum {
            Some(sum) => sum,
            None => total(s, Row::new(x, y).fold(s, 0.0, add_first)),
        };
        let (mut mean, mut squares) = (0.0, first_sum);
        if CENTRED {
            mean = first_sum / columns as f32;
            y.as_flattened_mut()[columns..].fill(mean);
        }
        let (row, mean) = (Row::new(x, y), s.splat(mean));
        if CENTRED {
            let sums = row.fold(
                s,
                0.0,
                always_inline!(|sum, v| s.mul_add(s.sub(v, mean), s.sub(v, mean), sum)),
            );
            squares = total(s, sums);
        }
        let factor = s.splat((squares / columns as f32 + epsilon).sqrt().recip());
        let normalise = inlined(
            #[inline(always)]
            |index: usize, v| {
                let (scaled, weight) = (s.mul(s.sub(v, mean), factor), s.floats(&weight[index]));
                match bias {
                    Some(bias) if CENTRED => s.mul_add(scaled, weight, s.floats(&bias[index])),
                    _ => s.mul(scaled, weight),
                }
            },
        );
        let sums = row.map_and_fold(s, normalise, ahead.next_row, add_first);
        ahead.first_sum = (!ahead.next_row.is_empty()).then_some(total(s, sums));
    }
}

#[inline(always)]
fn total<S: Simd>(s: S, [a, b, c, d]: [S::F32; 4]) -> f32 {
    s.total(s.add(s.add(a, b), s.add(c, d)))
}

#[inline(always)]
pub(super) fn gate<S: Simd>(s: S, mut row: Row<'_>, activation: Activation, up: &[Vector]) {
    row.map(s, always_inline!(|index, v| s.mul(activation.apply(s, v), s.floats(&up[index]))));
}
