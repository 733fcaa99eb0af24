//! Rotary position embedding, on one token's heads in f32.

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::isa::Simd;
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::row::Vector;
use spinpark_kernels::unroll::always_inline;

/// Which of a head's elements [`RowOp::rotary`](crate::RowOp::rotary) turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// `2i` and `2i + 1`, as in GPT-J, and in GGUF files of Llama.
    Adjacent,
    /// `i` and `i + pairs`, as in GPT-NeoX, and in Hugging Face's Llama.
    Halves,
}

/// One token's angles, one for each pair.
pub(super) struct Rotary<'a> {
    pub(super) cos: &'a [f32],
    pub(super) sin: &'a [f32],
    pub(super) head_size: usize,
    pub(super) pairing: Pairing,
}

impl Rotary<'_> {
    /// Turns `source`, or else `row` itself. `spare` has room for two heads.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(
        &self,
        s: S,
        source: Option<&[f32]>,
        row: &mut [f32],
        spare: &mut [Line],
    ) {
        match self.pairing {
            Pairing::Adjacent => {
                let factors = self.by_element(spare);
                self.each_head(
                    source,
                    row,
                    always_inline!(|source, head| turn_adjacent(s, source, head, factors)),
                );
            }
            Pairing::Halves => {
                self.each_head(
                    source,
                    row,
                    always_inline!(|source, head| self.turn_halves(s, source, head)),
                );
            }
        }
    }

    /// Calls `turn` with the part of each head that has pairs, and copies the rest.
    #[inline(always)]
    fn each_head(
        &self,
        source: Option<&[f32]>,
        row: &mut [f32],
        turn: impl Fn(Option<&[f32]>, &mut [f32]),
    ) {
        let (turned, heads) = (2 * self.cos.len(), row.chunks_exact_mut(self.head_size));
        let Some(source) = source else {
            for head in heads {
                turn(None, &mut head[..turned]);
            }
            return;
        };
        for (head, source) in heads.zip(source.chunks_exact(self.head_size)) {
            turn(Some(&source[..turned]), &mut head[..turned]);
            if turned < self.head_size {
                head[turned..].copy_from_slice(&source[turned..]);
            }
        }
    }

    /// What multiplies each element of adjacent pairs, and what multiplies its partner.
    #[inline(always)]
    fn by_element<'a>(&self, spare: &'a mut [Line]) -> [&'a [f32]; 2] {
        let (own, partner) = spare.split_at_mut((2 * self.cos.len()).div_ceil(LANES));
        for (pair, &cos) in cast_slice_mut(own).as_chunks_mut().0.iter_mut().zip(self.cos) {
            *pair = [cos, cos];
        }
        for (pair, &sin) in cast_slice_mut(partner).as_chunks_mut().0.iter_mut().zip(self.sin) {
            *pair = [-sin, sin];
        }
        [cast_slice(own), cast_slice(partner)]
    }

    #[inline(always)]
    fn turn_halves<S: Simd>(&self, s: S, source: Option<&[f32]>, head: &mut [f32]) {
        let (pairs, cos, sin) = (self.cos.len(), self.cos, &self.sin[..self.cos.len()]);
        let whole = pairs / LANES * LANES;
        for i in (0..whole).step_by(LANES) {
            let x = source.unwrap_or(head);
            let (a, b) = (s.floats(vector(x, i)), s.floats(vector(x, pairs + i)));
            let (cos, sin) = (s.floats(vector(cos, i)), s.floats(vector(sin, i)));
            head[i..][..LANES].copy_from_slice(&s.to_array(s.sub(s.mul(a, cos), s.mul(b, sin))));
            head[pairs + i..][..LANES]
                .copy_from_slice(&s.to_array(s.add(s.mul(b, cos), s.mul(a, sin))));
        }
        for i in whole..pairs {
            let x = source.unwrap_or(head);
            let (a, b) = (x[i], x[pairs + i]);
            (head[i], head[pairs + i]) = (a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]);
        }
    }
}

#[inline(always)]
fn turn_adjacent<S: Simd>(
    s: S,
    source: Option<&[f32]>,
    head: &mut [f32],
    [own, partner]: [&[f32]; 2],
) {
    let whole = head.len() / LANES * LANES;
    for i in (0..whole).step_by(LANES) {
        let x = vector(source.unwrap_or(head), i);
        let mut swapped = *x;
        for lane in 0..LANES {
            swapped[lane] = x[lane ^ 1];
        }
        let own = s.mul(s.floats(x), s.floats(vector(own, i)));
        let partner = s.mul(s.floats(&swapped), s.floats(vector(partner, i)));
        head[i..][..LANES].copy_from_slice(&s.to_array(s.add(own, partner)));
    }
    for i in (whole..head.len()).step_by(2) {
        let x = source.unwrap_or(head);
        let (a, b) = (x[i], x[i + 1]);
        (head[i], head[i + 1]) = (a * own[i] + b * partner[i], b * own[i + 1] + a * partner[i + 1]);
    }
}

#[inline(always)]
fn vector(values: &[f32], at: usize) -> &Vector {
    &values[at..at + LANES].as_chunks().0[0]
}
