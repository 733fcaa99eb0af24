//! Softmax, norms and gating, on rows in f32.

use spinpark_kernels::isa::Simd;
use spinpark_kernels::line::LANES;
use spinpark_kernels::math::raised_exp;
use spinpark_kernels::row::{Row, Vector};
use spinpark_kernels::unroll::{always_inline, inlined};

use crate::activation::Activation;

/// Where the mean is more standard deviations than this from 0, its rounding in f32 would show.
const MAX_MEAN_IN_DEVIATIONS: f32 = 8.0;

/// Below this, squares that were lost as subnormals could matter.
const MIN_VARIANCE: f32 = 1e-30;

/// Any padding is −∞.
#[inline(always)]
pub(super) fn softmax<S: Simd>(s: S, mut row: Row<'_>) {
    let most = s.splat(row.largest(s));
    let sum = row.map_and_sum(s, always_inline!(|v| raised_exp(s, s.sub(v, most))));
    let factor = s.splat(if sum == 0.0 { 0.0 } else { sum.recip() });
    row.map(s, always_inline!(|_, weight| s.mul(weight, factor)));
}

pub(super) struct Norm<'a> {
    pub(super) columns: usize,
    pub(super) epsilon: f32,
    pub(super) weight: &'a [Vector],
    pub(super) bias: Option<&'a [Vector]>,
}

impl Norm<'_> {
    /// Normalises the rows of `x`, or else of `y`. Any padding is zeros.
    #[inline(always)]
    pub(super) fn apply<S: Simd, const CENTRED: bool>(
        &self,
        s: S,
        mut x: Option<&[Vector]>,
        mut y: &mut [Vector],
    ) {
        let (len, mut first_sum) = (self.columns.div_ceil(LANES), None);
        while let Some(row) = y.split_off_mut(..len) {
            let source = x.as_mut().and_then(|x| x.split_off(..len));
            first_sum =
                self.apply_to_row::<S, CENTRED>(s, (source, row), first_sum, x.unwrap_or(y));
        }
    }

    /// A norm first sums a row's values, or their squares if it does not centre them. This returns
    /// that sum for the first of the `later` rows, which it reads while it writes its own.
    #[inline(always)]
    fn apply_to_row<S: Simd, const CENTRED: bool>(
        &self,
        s: S,
        (x, y): (Option<&[Vector]>, &mut [Vector]),
        first_sum: Option<f32>,
        later: &[Vector],
    ) -> Option<f32> {
        let &Self { columns, epsilon, weight, bias } = self;
        let add_first = inlined(
            #[inline(always)]
            |sum, v| {
                if CENTRED { s.add(sum, v) } else { s.mul_add(v, v, sum) }
            },
        );
        let first_sum = match first_sum {
            Some(sum) => sum,
            None => Row::new(x, y).sum(s, add_first),
        };
        let (mut mean, mut squares) = (0.0, first_sum);
        if CENTRED {
            mean = first_sum / columns as f32;
            y.as_flattened_mut()[columns..].fill(mean);
        }
        let centre = s.splat(mean);
        if CENTRED {
            let add_square = inlined(always_inline!(|sum, v| {
                s.mul_add(s.sub(v, centre), s.sub(v, centre), sum)
            }));
            squares = Row::new(x, y).sum(s, add_square);
        }
        let variance = squares / columns as f32;
        let suits_f32 = (MIN_VARIANCE..=f32::MAX).contains(&(variance + epsilon))
            && (!CENTRED || mean.abs() <= MAX_MEAN_IN_DEVIATIONS * variance.sqrt());
        if !suits_f32 {
            self.apply_in_f64(CENTRED, x, y);
            return None;
        }
        let (row, factor) = (Row::new(x, y), s.splat((variance + epsilon).sqrt().recip()));
        let normalise = inlined(
            #[inline(always)]
            |index: usize, v| {
                let (scaled, weight) = (s.mul(s.sub(v, centre), factor), s.floats(&weight[index]));
                match bias {
                    Some(bias) if CENTRED => s.mul_add(scaled, weight, s.floats(&bias[index])),
                    _ => s.mul(scaled, weight),
                }
            },
        );
        Some(row.map_and_sum_next(s, normalise, later, add_first))
    }

    /// For a row that is nearly constant, or whose squares are too large or too small for f32.
    #[cold]
    fn apply_in_f64(&self, centred: bool, x: Option<&[Vector]>, y: &mut [Vector]) {
        if let Some(x) = x {
            y.copy_from_slice(&x[..y.len()]);
        }
        let row = &mut y.as_flattened_mut()[..self.columns];
        let mean = if centred { mean_of(row, |v| v) } else { 0.0 };
        let variance = mean_of(row, |v| (v - mean) * (v - mean));
        let factor = (variance + f64::from(self.epsilon)).sqrt().recip();
        for (v, &weight) in row.iter_mut().zip(self.weight.as_flattened()) {
            *v = ((f64::from(*v) - mean) * factor * f64::from(weight)) as f32;
        }
        for (v, bias) in row.iter_mut().zip(self.bias.unwrap_or_default().as_flattened()) {
            *v += bias;
        }
    }
}

fn mean_of(row: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let ((whole, rest), mut sums) = (row.as_chunks::<8>(), [0.0; 8]);
    for eight in whole {
        sums.iter_mut().zip(eight).for_each(|(sum, &v)| *sum += term(v.into()));
    }
    sums.into_iter().chain(rest.iter().map(|&v| term(v.into()))).sum::<f64>() / row.len() as f64
}

#[inline(always)]
pub(super) fn gate<S: Simd>(s: S, mut row: Row<'_>, activation: Activation, up: &[Vector]) {
    row.map(s, always_inline!(|index, v| s.mul(activation.apply(s, v), s.floats(&up[index]))));
}
