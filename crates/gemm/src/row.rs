//! A row of whole vectors that is passed over several times, in place or into another.

use std::marker::PhantomData;
use std::ops::Range;

use crate::isa::Simd;
use crate::line::{LANES, Line, cast_mut};
use crate::math::falling_exp;
use crate::ranges::ranges;
use crate::unroll::{always_inline, inlined, unroll};

pub(crate) type Vector = [f32; LANES];

/// A sum takes so many vectors plainly, which is eight terms in each of four accumulators.
const PLAIN_RUN: usize = 32;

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

    /// The largest element that is not a NaN, or else `f32::MIN`.
    #[inline(always)]
    pub(crate) fn largest<S: Simd>(&self, s: S) -> f32 {
        // SAFETY: there are `len` vectors.
        let larger =
            inlined(always_inline!(|most, index| s.max(unsafe { self.get(s, index) }, most)));
        let [a, b, c, d] = fold_indices(s, 0..self.len, f32::MIN, larger);
        s.largest_float(s.max(s.max(a, b), s.max(c, d)))
    }

    /// The total of what `add(sum, vector)` adds for each vector.
    #[inline(always)]
    pub(crate) fn sum<S: Simd>(&self, s: S, add: impl Fn(S::F32, S::F32) -> S::F32) -> f32 {
        // SAFETY: there are `len` vectors.
        sum_indices(
            s,
            self.len,
            always_inline!(|sum, index| add(sum, unsafe { self.get(s, index) })),
        )
    }

    /// `map` on this row and `sum` on `next`, in one pass: memory then reads while it writes.
    #[inline(always)]
    pub(crate) fn map_and_sum_next<S: Simd>(
        self,
        s: S,
        new: impl Fn(usize, S::F32) -> S::F32,
        next: &[Vector],
        add: impl Fn(S::F32, S::F32) -> S::F32,
    ) -> f32 {
        sum_indices(
            s,
            self.len,
            always_inline!(|sum, index| {
                // SAFETY: both have `len` vectors.
                unsafe { *self.to.add(index) = s.to_array(new(index, self.get(s, index))) };
                if index < next.len() { add(sum, s.floats(&next[index])) } else { sum }
            }),
        )
    }

    /// Replaces each vector with `new(vector)`, and returns the total of those.
    #[inline(always)]
    pub(crate) fn map_and_sum<S: Simd>(&mut self, s: S, new: impl Fn(S::F32) -> S::F32) -> f32 {
        let total = sum_indices(
            s,
            self.len,
            always_inline!(|sum, index| {
                s.prefetch(self.from.wrapping_add(self.len + index).cast());
                // SAFETY: both have `len` vectors.
                let vector = unsafe { new(self.get(s, index)) };
                // SAFETY: as above.
                unsafe { *self.to.add(index) = s.to_array(vector) };
                s.add(sum, vector)
            }),
        );
        self.from = self.to;
        total
    }

    /// Replaces each `v` with `falling_exp(v − most)`. Returns `most`, which is the
    /// [largest](Self::largest), and the sum in each lane.
    #[inline(always)]
    pub(crate) fn weigh<S: Simd>(&mut self, s: S) -> (f32, S::F32) {
        let (most, mut sum) = (self.largest(s), s.splat(0.0));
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

    /// # Safety
    /// `index` is below `len`.
    #[inline(always)]
    unsafe fn get<S: Simd>(&self, s: S, index: usize) -> S::F32 {
        // SAFETY: as the caller promises.
        s.floats(unsafe { &*self.from.add(index) })
    }
}

/// Runs are added with Kahan's compensation, so that the error does not grow with the row's length.
/// A sum that overflows is infinite or NaN.
#[inline(always)]
fn sum_indices<S: Simd>(s: S, len: usize, add: impl Fn(S::F32, usize) -> S::F32) -> f32 {
    let (mut total, mut excess) = (s.splat(0.0), s.splat(0.0));
    for run in ranges(0..len, PLAIN_RUN) {
        #[allow(clippy::redundant_closure, reason = "a call through a reference is not inlined")]
        let [a, b, c, d] = fold_indices(s, run, 0.0, always_inline!(|sum, index| add(sum, index)));
        let term = s.sub(s.add(s.add(a, b), s.add(c, d)), excess);
        let next = s.add(total, term);
        (total, excess) = (next, s.sub(s.sub(next, total), term));
    }
    s.total(total)
}

/// Folds each fourth index into the same one of four results, which hides the latency.
#[inline(always)]
fn fold_indices<S: Simd>(
    s: S,
    indices: Range<usize>,
    start: f32,
    add: impl Fn(S::F32, usize) -> S::F32,
) -> [S::F32; 4] {
    let (first, len, mut results) = (indices.start, indices.len(), [s.splat(start); 4]);
    for four in 0..len / 4 {
        unroll!(index in 4 => { results[index] = add(results[index], first + 4 * four + index); });
    }
    unroll!(index in 3 => {
        if index < len % 4 {
            results[index] = add(results[index], first + len / 4 * 4 + index);
        }
    });
    results
}
