//! A row of whole vectors that is passed over several times, in place or into another.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_slice_mut;

use crate::isa::Simd;
use crate::line::{LANES, Line};
use crate::math::falling_exp;
use crate::ranges::ranges;
use crate::unroll::{always_inline, inlined, unroll};

pub type Vector = [f32; LANES];

/// How many vectors are added without compensation: 32 terms in each of four accumulators.
const PLAIN_RUN: usize = 128;

/// The same for a softmax's weights. It is shorter, since small weights are rounded away when they
/// are added to a large one.
const WEIGHTS_RUN: usize = 32;

/// A row that reads its source until the first `map`, and from then on what `map` wrote.
pub struct Row<'a> {
    from: *const Vector,
    to: *mut Vector,
    len: usize,
    borrow: PhantomData<&'a mut [Vector]>,
}

impl<'a> Row<'a> {
    /// Without a source it starts from what `out` holds.
    #[inline(always)]
    pub fn new(source: Option<&'a [Vector]>, out: &'a mut [Vector]) -> Self {
        let (len, to) = (out.len(), out.as_mut_ptr());
        let from = source.map_or(to.cast_const(), |source| source[..len].as_ptr());
        Self { from, to, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn in_lines(lines: &'a mut [Line]) -> Self {
        Self::new(None, cast_slice_mut(lines).as_chunks_mut().0)
    }

    /// Replaces each vector with `new(index, vector)`.
    #[inline(always)]
    pub fn map<S: Simd>(&mut self, s: S, mut new: impl FnMut(usize, S::F32) -> S::F32) {
        for index in 0..self.len {
            // Prefetches the next row, so that its first pass does not wait for memory.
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
    pub fn largest<S: Simd>(&self, s: S) -> f32 {
        // SAFETY: there are `len` vectors.
        let larger =
            inlined(always_inline!(|most, index| s.max(unsafe { self.get(s, index) }, most)));
        let [a, b, c, d] = fold_indices(s, 0..self.len, f32::MIN, larger);
        s.largest_float(s.max(s.max(a, b), s.max(c, d)))
    }

    /// The total of what `add(sum, vector)` adds for each vector.
    #[inline(always)]
    pub fn sum<S: Simd>(&self, s: S, add: impl Fn(S::F32, S::F32) -> S::F32) -> f32 {
        // SAFETY: there are `len` vectors.
        sum_indices(
            s,
            self.len,
            always_inline!(|sum, index| add(sum, unsafe { self.get(s, index) })),
        )
    }

    /// `map` on this row and `sum` on `next`, in one pass: memory then reads while it writes.
    #[inline(always)]
    pub fn map_and_sum_next<S: Simd>(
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

    /// Replaces each vector with `weight(vector)`, and returns the total of those.
    #[inline(always)]
    pub fn map_and_sum<S: Simd>(&mut self, s: S, weight: impl Fn(S::F32) -> S::F32) -> f32 {
        let replace = inlined(always_inline!(|index: usize| {
            s.prefetch(self.from.wrapping_add(self.len + index).cast());
            // SAFETY: both have `len` vectors.
            unsafe {
                let weight = weight(self.get(s, index));
                *self.to.add(index) = s.to_array(weight);
                weight
            }
        }));
        let mut total = Total::new(s);
        for run in ranges(0..self.len, WEIGHTS_RUN) {
            // `weight` needs most of the registers, so there is one accumulator.
            let (mut sum, whole) = (s.splat(0.0), run.start + run.len() / 4 * 4);
            for four in (run.start..whole).step_by(4) {
                let two = s.add(replace(four), replace(four + 1));
                sum = s.add(sum, s.add(s.add(two, replace(four + 2)), replace(four + 3)));
            }
            for index in whole..run.end {
                sum = s.add(sum, replace(index));
            }
            total.add(s, sum);
        }
        self.from = self.to;
        s.total(total.sum)
    }

    /// Replaces each `v` with `falling_exp(v − most)`. Returns `most`, which is the
    /// [largest](Self::largest), and the sum in each lane.
    #[inline(always)]
    pub fn weigh<S: Simd>(&mut self, s: S) -> (f32, S::F32) {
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

/// Adds up the sums of runs with Kahan's compensation, so that the error does not grow with a row's
/// length. A sum that overflows is infinite or NaN.
struct Total<S: Simd> {
    sum: S::F32,
    excess: S::F32,
}

impl<S: Simd> Total<S> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self { sum: s.splat(0.0), excess: s.splat(0.0) }
    }

    #[inline(always)]
    fn add(&mut self, s: S, run: S::F32) {
        let term = s.sub(run, self.excess);
        let sum = s.add(self.sum, term);
        *self = Self { sum, excess: s.sub(s.sub(sum, self.sum), term) };
    }
}

#[inline(always)]
fn sum_indices<S: Simd>(s: S, len: usize, add: impl Fn(S::F32, usize) -> S::F32) -> f32 {
    let mut total = Total::new(s);
    for run in ranges(0..len, PLAIN_RUN) {
        #[allow(clippy::redundant_closure, reason = "a call through a reference is not inlined")]
        let [a, b, c, d] = fold_indices(s, run, 0.0, always_inline!(|sum, index| add(sum, index)));
        total.add(s, s.add(s.add(a, b), s.add(c, d)));
    }
    s.total(total.sum)
}

/// Folds the indices into four accumulators in turn, which hides each operation's latency.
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
