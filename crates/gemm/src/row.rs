//! A row of whole vectors that is passed over several times, in place or into another.

use std::marker::PhantomData;

use crate::isa::Simd;
use crate::line::{LANES, Line, cast_mut};
use crate::math::falling_exp;
use crate::unroll::{always_inline, unroll};

pub(crate) type Vector = [f32; LANES];

/// It reads its source until the first `map`, and from then on what that wrote.
pub(crate) struct Row<'a> {
    from: *const Vector,
    to: *mut Vector,
    len: usize,
    borrow: PhantomData<&'a mut [Vector]>,
}

impl<'a> Row<'a> {
    /// Without a source it starts from what `out` holds.
    #[inline(always)]
    pub(crate) fn new(source: Option<&'a [Vector]>, out: &'a mut [Vector]) -> Self {
        let (len, to) = (out.len(), out.as_mut_ptr());
        let from = source.map_or(to.cast_const(), |source| source[..len].as_ptr());
        Self { from, to, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn in_lines(lines: &'a mut [Line]) -> Self {
        Self::new(None, cast_mut(lines).as_chunks_mut().0)
    }

    /// Replaces each vector with `new(index, vector)`.
    #[inline(always)]
    pub(crate) fn map<S: Simd>(&mut self, s: S, mut new: impl FnMut(usize, S::F32) -> S::F32) {
        for index in 0..self.len {
            // The next row, so that its first pass does not wait.
            s.prefetch(self.from.wrapping_add(self.len + index).cast());
            // SAFETY: both have `len` vectors.
            unsafe {
                *self.to.add(index) = s.to_array(new(index, s.floats(&*self.from.add(index))))
            };
        }
        self.from = self.to;
    }

    /// Folds each fourth vector into the same one of four results, which hides the latency.
    #[inline(always)]
    pub(crate) fn fold<S: Simd>(
        &self,
        s: S,
        start: f32,
        add: impl Fn(S::F32, S::F32) -> S::F32,
    ) -> [S::F32; 4] {
        // SAFETY: there are `len` vectors.
        let vector = |index: usize| unsafe { *self.from.add(index) };
        fold_indices(
            s,
            self.len,
            start,
            always_inline!(|sum, index| add(sum, s.floats(&vector(index)))),
        )
    }

    /// `map` on this row and `fold` on `next`, in one pass: memory then reads while it writes.
    #[inline(always)]
    pub(crate) fn map_and_fold<S: Simd>(
        self,
        s: S,
        new: impl Fn(usize, S::F32) -> S::F32,
        next: &[Vector],
        add: impl Fn(S::F32, S::F32) -> S::F32,
    ) -> [S::F32; 4] {
        fold_indices(
            s,
            self.len,
            0.0,
            always_inline!(|sum, index| {
                // SAFETY: both have `len` vectors.
                unsafe {
                    *self.to.add(index) = s.to_array(new(index, s.floats(&*self.from.add(index))))
                };
                if index < next.len() { add(sum, s.floats(&next[index])) } else { sum }
            }),
        )
    }

    /// Replaces each `v` with `falling_exp(v − most)`. Returns `most`, which is the largest that is
    /// not a NaN or else `f32::MIN`, and the sum in each lane.
    #[inline(always)]
    pub(crate) fn weigh<S: Simd>(&mut self, s: S) -> (f32, S::F32) {
        let [a, b, c, d] = self.fold(s, f32::MIN, always_inline!(|most, v| s.max(v, most)));
        let (most, mut sum) = (s.largest_float(s.max(s.max(a, b), s.max(c, d))), s.splat(0.0));
        self.map(
            s,
            always_inline!(|_, v| {
                let weight = falling_exp(s, s.sub(v, s.splat(most)));
                sum = s.add(sum, weight);
                weight
            }),
        );
        (most, sum)
    }
}

#[inline(always)]
fn fold_indices<S: Simd>(
    s: S,
    len: usize,
    start: f32,
    add: impl Fn(S::F32, usize) -> S::F32,
) -> [S::F32; 4] {
    let mut results = [s.splat(start); 4];
    for four in 0..len / 4 {
        unroll!(index in 4 => { results[index] = add(results[index], 4 * four + index); });
    }
    unroll!(index in 3 => {
        if index < len % 4 {
            results[index] = add(results[index], len / 4 * 4 + index);
        }
    });
    results
}
