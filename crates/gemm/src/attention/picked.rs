//! Reading single keys and values of a block, wherever they are stored.

use std::marker::PhantomData;

use super::BLOCK;
use super::heads::Heads;
use super::squares::Role;
use crate::element::{Floats, typed};
use crate::isa::{Cpu, Simd, vectorised};
use crate::layout::{DenseLayout, widen_row};
use crate::line::{LANES, Line, cast};
use crate::math::load;
use crate::unroll::always_inline;
use crate::with_dtype;

/// One head's keys or values in the block that starts at the token `first`. Keys count from there.
#[derive(Clone, Copy)]
pub(super) struct Picker<'a> {
    pub(super) cpu: Cpu,
    pub(super) heads: &'a Heads<'a>,
    pub(super) head: usize,
    pub(super) first: usize,
}

impl Picker<'_> {
    /// Writes one key in f32.
    pub(super) fn widen_key(&self, key: usize, out: &mut [Line]) {
        let Self { cpu, heads, head, first } = *self;
        let Some(block) = heads.block(head, first) else {
            return widen_row(cpu, heads.vector(first + key, head), out);
        };
        with_dtype!(T = heads.data.dtype() => vectorised!(s = cpu => {
            column(s, cast::<_, T>(block), heads.size, key, out)
        }));
    }

    /// Writes the sum of each weight times its key's value, with one `fma` for each, in order. A
    /// weight of 0 leaves its value unread, so one that is not finite does no harm.
    pub(super) fn sum_values(&self, keys: &[u8], weights: &[f32], sums: &mut [Line]) {
        let Self { cpu, heads, head, first } = *self;
        let terms = Terms { keys, weights };
        if let Some(block) = heads.block(head, first) {
            return with_dtype!(T = heads.data.dtype() => vectorised!(s = cpu => {
                terms.sum(s, &InCache::<T>(block, PhantomData), sums)
            }));
        }
        let (stride, size) = (heads.token_stride(), heads.size);
        typed!(Floats(all) = heads.starting_at(first, head) => vectorised!(s = cpu => {
            terms.sum(s, &InArray { all, stride, size }, sums)
        }));
    }
}

/// A cache holds a key as a column of its squares.
#[inline(always)]
fn column<S: Simd, T: DenseLayout>(s: S, block: &[T], size: usize, key: usize, out: &mut [Line]) {
    let squares = &block.as_chunks::<{ LANES * LANES }>().0[Role::Keys.square(size, key, 0)..];
    for (square, out) in squares[..size.div_ceil(LANES)].iter().zip(out) {
        let mut elements = [T::default(); LANES];
        for index in 0..LANES {
            elements[index] = square[Role::Keys.position::<T>(key, index)];
        }
        *out = s.to_line(T::load(s, &elements));
    }
}

trait Values {
    /// Loads the 16 elements of a key's value that make the given panel.
    fn of_key<S: Simd>(&self, s: S, key: usize) -> impl Fn(usize) -> S::F32;
}

struct InArray<'a, T> {
    all: &'a [T],
    stride: usize,
    size: usize,
}

impl<T: DenseLayout> Values for InArray<'_, T> {
    #[inline(always)]
    fn of_key<S: Simd>(&self, s: S, key: usize) -> impl Fn(usize) -> S::F32 {
        let value = &self.all[key * self.stride..][..self.size];
        always_inline!(move |panel: usize| T::load_padded(s, &value[panel * LANES..]))
    }
}

struct InCache<'a, T>(&'a [Line], PhantomData<T>);

impl<T: DenseLayout> Values for InCache<'_, T> {
    #[inline(always)]
    fn of_key<S: Simd>(&self, s: S, key: usize) -> impl Fn(usize) -> S::F32 {
        let lines = &self.0[key / T::PER_LINE..];
        // SAFETY: the line holds `T::PER_LINE` keys.
        always_inline!(move |panel: usize| unsafe {
            T::read(s, &lines[panel * BLOCK / T::PER_LINE], key % T::PER_LINE)
        })
    }
}

#[derive(Clone, Copy)]
struct Terms<'a> {
    keys: &'a [u8],
    weights: &'a [f32],
}

impl Terms<'_> {
    #[inline(always)]
    fn sum<S: Simd>(self, s: S, values: &impl Values, sums: &mut [Line]) {
        sums.fill(Line::default());
        let (mut four, mut count) = ([(0, 0.0); 4], 0);
        for (&key, &weight) in self.keys.iter().zip(self.weights) {
            four[count % 4] = (usize::from(key), weight);
            count += usize::from(weight != 0.0);
            // Four terms at a time share the load and the store of each sum.
            if count == 4 {
                let [a, b, c, d] = four;
                let (va, vb) = (values.of_key(s, a.0), values.of_key(s, b.0));
                let (vc, vd) = (values.of_key(s, c.0), values.of_key(s, d.0));
                for (panel, line) in sums.iter_mut().enumerate() {
                    let sum = s.mul_add(s.splat(a.1), va(panel), load(s, line));
                    let sum = s.mul_add(s.splat(b.1), vb(panel), sum);
                    let sum = s.mul_add(s.splat(c.1), vc(panel), sum);
                    *line = s.to_line(s.mul_add(s.splat(d.1), vd(panel), sum));
                }
                count = 0;
            }
        }
        for &(key, weight) in &four[..count] {
            let value = values.of_key(s, key);
            for (panel, line) in sums.iter_mut().enumerate() {
                *line = s.to_line(s.mul_add(s.splat(weight), value(panel), load(s, line)));
            }
        }
    }
}
