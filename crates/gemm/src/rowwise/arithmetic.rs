//! Each row operation, on one row in f32. The row's last line is padded with zeros.

use crate::element::Floats;
use crate::isa::Simd;
use crate::line::{LANES, Line, cast_mut};
use crate::math::{falling_exp, largest, load, total};

/// Which of a head's elements [`RowOp::rotary`](crate::RowOp::rotary) turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// `2i` and `2i + 1`, as in GPT-J, and in GGUF files of Llama.
    Adjacent,
    /// `i` and `i + pairs`, as in GPT-NeoX, and in Hugging Face's Llama.
    Halves,
}

/// The padding is −∞.
#[inline(always)]
pub(super) fn softmax<S: Simd>(s: S, row: &mut [Line]) {
    let (mut most, mut sum) = (s.splat(f32::MIN), s.splat(0.0));
    for line in &*row {
        most = s.if_less(most, load(s, line), load(s, line), most);
    }
    let most = s.splat(largest(s, most));
    for line in &mut *row {
        let weight = falling_exp(s, s.sub(load(s, line), most));
        (*line, sum) = (s.to_line(weight), s.add(sum, weight));
    }
    let sum = total(s, sum);
    let factor = s.splat(if sum == 0.0 { 0.0 } else { sum.recip() });
    for line in row {
        *line = s.to_line(s.mul(load(s, line), factor));
    }
}

/// Subtracts the mean.
#[inline(always)]
pub(super) fn centre<S: Simd>(s: S, row: &mut [Line], columns: usize) {
    let mean = s.splat(sum_of::<S, false>(s, row) / columns as f32);
    for line in &mut *row {
        *line = s.to_line(s.sub(load(s, line), mean));
    }
    cast_mut(row)[columns..].fill(0.0);
}

#[inline(always)]
pub(super) fn normalise<S: Simd>(
    s: S,
    row: &mut [Line],
    weight: Floats<'_>,
    bias: Option<Floats<'_>>,
    epsilon: f32,
) {
    let columns = weight.len();
    let factor = s.splat((sum_of::<S, true>(s, row) / columns as f32 + epsilon).sqrt().recip());
    for (index, line) in row.iter_mut().enumerate() {
        let (start, count) = (index * LANES, LANES.min(columns - index * LANES));
        let (scaled, weight) = (s.mul(load(s, line), factor), weight.load(s, start, count));
        *line = s.to_line(match bias {
            Some(bias) => s.mul_add(scaled, weight, bias.load(s, start, count)),
            None => s.mul(scaled, weight),
        });
    }
}

/// Of the elements or of their squares. Even and odd lines are summed apart, to halve the waiting.
#[inline(always)]
fn sum_of<S: Simd, const SQUARES: bool>(s: S, row: &[Line]) -> f32 {
    let mut sums = [s.splat(0.0); 2];
    for pair in row.chunks(2) {
        for (sum, line) in sums.iter_mut().zip(pair) {
            *sum = if SQUARES {
                s.mul_add(load(s, line), load(s, line), *sum)
            } else {
                s.add(load(s, line), *sum)
            };
        }
    }
    total(s, s.add(sums[0], sums[1]))
}

/// Plain loops, which the compiler vectorises.
#[inline(always)]
pub(super) fn turn(head: &mut [f32], cos: &[f32], sin: &[f32], pairing: Pairing) {
    let angles = cos.iter().zip(sin);
    match pairing {
        Pairing::Adjacent => {
            for ([a, b], (cos, sin)) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
        Pairing::Halves => {
            let (first, second) = head.split_at_mut(cos.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(angles) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}
