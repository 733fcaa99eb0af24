//! Reading single keys and values of a block, wherever they are stored.

use std::marker::PhantomData;
use std::ops::Range;

use spinpark_kernels::element::{Float, Floats, typed};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{DenseLayout, widen_row};
use spinpark_kernels::line::{LANES, Line, Strided};
use spinpark_kernels::math::load;
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::unroll::unroll;

use super::BLOCK;
use super::heads::Heads;
use super::squares::Role;
use crate::with_dtype;

/// One head's keys or values in the block that starts at the token `first`. Keys count from there.
#[derive(Clone, Copy)]
pub(super) struct Picker<'a> {
    pub(super) cpu: Cpu,
    pub(super) heads: &'a Heads<'a>,
    pub(super) head: usize,
    pub(super) first: usize,
}

/// One key that one row sees.
#[derive(Clone, Copy, Default)]
pub(super) struct Term {
    pub(super) row: u8,
    pub(super) key: u8,
}

/// Evaluates `$body` with `$values` bound to the [`Values`] that a [`Picker`] stands for.
macro_rules! with_values {
    ($s:ident, $values:ident = $picker:expr => $body:expr) => {{
        let Picker { cpu, heads, head, first } = *$picker;
        match heads.block(head, first) {
            Some(block) => with_dtype!(T = heads.data.dtype() => {
                let $values = InCache::<T>(block, PhantomData);
                vectorised!($s = cpu => $body)
            }),
            None => typed!(Floats(all) = heads.starting_at(first, head) => {
                let $values = InArray { all, stride: heads.token_stride(), size: heads.size };
                vectorised!($s = cpu => $body)
            }),
        }
    }};
}

impl Picker<'_> {
    /// Writes one key in f32.
    pub(super) fn widen_key(&self, key: usize, out: &mut [Line]) {
        let Self { cpu, heads, head, first } = *self;
        let Some(block) = heads.block(head, first) else {
            return widen_row(cpu, heads.vector(first + key, head), out);
        };
        with_dtype!(T = heads.data.dtype() => vectorised!(s = cpu => {
            column(s, T::in_lines(block), heads.size, key, out)
        }));
    }

    /// Adds each term's weight times its value to its row's sums, which are `stride` lines apart.
    /// A weight of 0 leaves its value out, so one that is not finite does no harm.
    pub(super) fn add_terms(
        &self,
        terms: &[Term],
        weights: &[f32],
        sums: &mut [Line],
        stride: usize,
    ) {
        let panels = self.heads.size.div_ceil(LANES);
        with_values!(s, values = self => for (term, &weight) in terms.iter().zip(weights) {
            if weight != 0.0 {
                let sums = &mut sums[usize::from(term.row) * stride..][..panels];
                for (panel, sum) in sums.iter_mut().enumerate() {
                    let value = values.load(s, term.key.into(), panel);
                    *sum = s.to_line(s.mul_add(s.splat(weight), value, load(s, sum)));
                }
            }
        });
    }

    /// Writes each row's weighted sum of the values of `keys`, as the tiles would, but for leaving
    /// out those whose weight is 0.
    pub(super) fn sum_without_hidden(
        &self,
        weights: Strided<'_, f32>,
        rows: usize,
        keys: Range<usize>,
        (sums, stride): (&mut [Line], usize),
    ) {
        let panels = self.heads.size.div_ceil(LANES);
        with_values!(s, values = self => for rows in ranges(0..rows, TILE_ROWS) {
            // The last row and the last panel stand in for any that are missing.
            let weights = std::array::from_fn(|row| {
                &weights.run((rows.start + row).min(rows.end - 1))[..keys.len()]
            });
            for pair in ranges(0..panels, 2) {
                let pair = [pair.start, pair.end - 1];
                let tile = careful_tile(s, &values, weights, keys.start, pair);
                for (row, tile) in rows.clone().zip(tile) {
                    sums[row * stride + pair[0]] = s.to_line(tile[0]);
                    sums[row * stride + pair[1]] = s.to_line(tile[1]);
                }
            }
        });
    }
}

const TILE_ROWS: usize = 4;

/// Each row's sums in two panels, over the keys from `first` on.
#[inline(always)]
fn careful_tile<S: Simd>(
    s: S,
    values: &impl Values,
    weights: [&[f32]; TILE_ROWS],
    first: usize,
    panels: [usize; 2],
) -> [[S::F32; 2]; TILE_ROWS] {
    let (mut sums, count) = ([[s.splat(0.0); 2]; TILE_ROWS], weights[0].len());
    assert!(weights.iter().all(|row| row.len() == count));
    for key in 0..count {
        let (a, b) =
            (values.load(s, first + key, panels[0]), values.load(s, first + key, panels[1]));
        let is_finite = s.lanes_less(s.abs(s.add(a, b)), s.splat(f32::INFINITY)) == u16::MAX;
        unroll!(on S: row in 4 => {
            if is_finite || weights[row][key] != 0.0 {
                let weight = s.splat(weights[row][key]);
                sums[row] = [s.mul_add(weight, a, sums[row][0]), s.mul_add(weight, b, sums[row][1])];
            }
        });
    }
    sums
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
    /// The 16 elements of a key's value that make the given panel.
    fn load<S: Simd>(&self, s: S, key: usize, panel: usize) -> S::F32;
}

struct InArray<'a, T> {
    all: &'a [T],
    stride: usize,
    size: usize,
}

impl<T: DenseLayout> Values for InArray<'_, T> {
    #[inline(always)]
    fn load<S: Simd>(&self, s: S, key: usize, panel: usize) -> S::F32 {
        let (start, len) = (key * self.stride + panel * LANES, self.size - panel * LANES);
        let elements = &self.all[start..start + len];
        if let Some(whole) = elements.first_chunk() {
            return T::load(s, whole);
        }
        // `load_padded` calls `memcpy`, and a call in the loop would spill every accumulator.
        let mut padded = [T::default(); LANES];
        for lane in 0..LANES {
            padded[lane] = elements[lane.min(len - 1)];
        }
        T::load(s, &padded)
    }
}

struct InCache<'a, T>(&'a [Line], PhantomData<T>);

impl<T: DenseLayout> Values for InCache<'_, T> {
    #[inline(always)]
    fn load<S: Simd>(&self, s: S, key: usize, panel: usize) -> S::F32 {
        // SAFETY: the line holds `T::PER_LINE` keys.
        unsafe { T::read(s, &self.0[(panel * BLOCK + key) / T::PER_LINE], key % T::PER_LINE) }
    }
}
