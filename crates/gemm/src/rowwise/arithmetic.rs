//! Each row operation, on one row in f32.

use crate::activation::Activation;
use crate::isa::Simd;
use crate::line::LANES;
use crate::row::{Row, Vector};
use crate::unroll::always_inline;

/// Which of a head's elements [`RowOp::rotary`](crate::RowOp::rotary) turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// `2i` and `2i + 1`, as in GPT-J, and in GGUF files of Llama.
    Adjacent,
    /// `i` and `i + pairs`, as in GPT-NeoX, and in Hugging Face's Llama.
    Halves,
}

/// Any padding is −∞.
#[inline(always)]
pub(super) fn softmax<S: Simd>(s: S, mut row: Row<'_>) {
    let sum = s.total(row.weigh(s).1);
    let factor = s.splat(if sum == 0.0 { 0.0 } else { sum.recip() });
    row.map(s, always_inline!(|_, weight| s.mul(weight, factor)));
}

/// Any padding is zeros.
#[inline(always)]
pub(super) fn mean<S: Simd>(s: S, row: &Row<'_>, columns: usize) -> f32 {
    let sums = row.fold(s, 0.0, always_inline!(|sum, v| s.add(sum, v)));
    total(s, sums) / columns as f32
}

pub(super) struct Norm<'a> {
    pub(super) columns: usize,
    /// 0 for an RMS norm. Any padding is this too.
    pub(super) mean: f32,
    pub(super) epsilon: f32,
    pub(super) weight: &'a [Vector],
    pub(super) bias: Option<&'a [Vector]>,
}

impl Norm<'_> {
    #[inline(always)]
    pub(super) fn apply<S: Simd>(&self, s: S, mut row: Row<'_>) {
        let (&Self { weight, bias, .. }, mean) = (self, s.splat(self.mean));
        let squares = row.fold(
            s,
            0.0,
            always_inline!(|sum, v| s.mul_add(s.sub(v, mean), s.sub(v, mean), sum)),
        );
        let factor =
            s.splat((total(s, squares) / self.columns as f32 + self.epsilon).sqrt().recip());
        row.map(
            s,
            always_inline!(|index, v| {
                let (scaled, weight) = (s.mul(s.sub(v, mean), factor), s.floats(&weight[index]));
                match bias {
                    Some(bias) => s.mul_add(scaled, weight, s.floats(&bias[index])),
                    None => s.mul(scaled, weight),
                }
            }),
        );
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

/// Turns `source`, or else `head` itself. The compiler vectorises the plain loops.
#[inline(always)]
pub(super) fn turn<S: Simd>(
    s: S,
    source: Option<&[f32]>,
    head: &mut [f32],
    [cos, sin]: [&[f32]; 2],
    pairing: Pairing,
) {
    const SIGNS: Vector = [-1., 1., -1., 1., -1., 1., -1., 1., -1., 1., -1., 1., -1., 1., -1., 1.];
    let pairs = cos.len();
    let ((turned, rest), sin) = (head.split_at_mut(2 * pairs), &sin[..pairs]);
    let source = source.map(|source| source.split_at(2 * pairs));
    if let Some((_, unturned)) = source.filter(|_| !rest.is_empty()) {
        rest.copy_from_slice(unturned);
    }
    let rotate = |[a, b]: [f32; 2], i: usize| [a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]];
    match pairing {
        Pairing::Adjacent => {
            let ((whole, rest), source) =
                (turned.as_chunks_mut::<LANES>(), source.map(|(x, _)| x.as_chunks::<LANES>()));
            let angles =
                cos.as_chunks::<{ LANES / 2 }>().0.iter().zip(sin.as_chunks::<{ LANES / 2 }>().0);
            for (index, (out, (cos, sin))) in whole.iter_mut().zip(angles).enumerate() {
                let x = source.map_or(*out, |(x, _)| x[index]);
                let (mut swapped, mut cosines, mut sines) = (x, x, x);
                for lane in 0..LANES {
                    (swapped[lane], cosines[lane], sines[lane]) =
                        (x[lane ^ 1], cos[lane / 2], sin[lane / 2]);
                }
                let [swapped, cosines, sines] =
                    [swapped, cosines, sines].map(|lanes| s.floats(&lanes));
                *out = s.to_array(s.mul_add(
                    s.mul(swapped, sines),
                    s.floats(&SIGNS),
                    s.mul(s.floats(&x), cosines),
                ));
            }
            for (i, out) in rest.as_chunks_mut().0.iter_mut().enumerate() {
                *out = rotate(
                    source.map_or(*out, |(_, x)| [x[2 * i], x[2 * i + 1]]),
                    whole.len() * LANES / 2 + i,
                );
            }
        }
        Pairing::Halves => {
            let ((first, second), source) =
                (turned.split_at_mut(pairs), source.map(|(x, _)| x.split_at(pairs)));
            for i in 0..pairs {
                [first[i], second[i]] =
                    rotate(source.map_or([first[i], second[i]], |(a, b)| [a[i], b[i]]), i);
            }
        }
    }
}
