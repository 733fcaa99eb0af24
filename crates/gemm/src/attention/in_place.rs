//! A block's two products for a few rows, which wait for memory: the caller's arrays are read
//! where they lie, while those that come next are fetched. The sums are the float tiles', bit
//! for bit.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spinpark_kernels::element::{Floats, typed};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{DenseLayout, transpose_square};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::unroll::{inlined, unroll};

use super::Attention;
use super::ahead::Ahead;
use super::heads::Heads;

/// So many sums hide the multiplier's latency, so fewer rows would take as long.
const TILE_ROWS: usize = 4;

/// More rows make up for packing.
const MAX_ROWS: usize = 2 * TILE_ROWS;

/// One head's keys and values.
pub(super) struct InPlace<'a> {
    pub(super) cpu: Cpu,
    pub(super) keys: &'a Heads<'a>,
    pub(super) values: &'a Heads<'a>,
    pub(super) head: usize,
    /// For a panel of keys.
    pub(super) room: &'a mut [Line],
}

impl InPlace<'_> {
    pub(super) fn suits(attention: &Attention<'_>, rows: usize, keys: &Range<usize>) -> bool {
        let is_whole = |heads: &Heads<'_>| {
            heads.size.is_multiple_of(LANES) && heads.size <= SPAN && !heads.are_cached()
        };
        rows <= MAX_ROWS
            && keys.len() >= LANES
            && is_whole(&attention.keys)
            && is_whole(&attention.values)
    }

    /// Writes each row's scores with `keys` to a run of `stride` lines.
    pub(super) fn scores(
        &mut self,
        queries: Strided<'_, u32>,
        rows: usize,
        keys: Range<usize>,
        (out, stride): (&mut [Line], usize),
    ) {
        let all = self.keys.starting_at(keys.start, self.head);
        for rows in ranges(0..rows, TILE_ROWS) {
            let pass = Pass::new(
                queries,
                rows,
                (keys.len(), self.keys),
                Ahead::new(self.values, keys.start, self.head),
            );
            typed!(Floats(all) = all => vectorised!(s = self.cpu => {
                pass.scores(s, all, self.room, out, stride)
            }));
        }
    }

    /// Writes each row's weighted sum of the values of `keys`.
    pub(super) fn values(
        &self,
        weights: Strided<'_, u32>,
        rows: usize,
        keys: Range<usize>,
        (out, stride): (&mut [Line], usize),
    ) {
        let all = self.values.starting_at(keys.start, self.head);
        // Blocks are taken in the order of memory.
        let following = keys.end.min(self.keys.tokens - keys.len());
        let (token, head) = match self.keys.are_interleaved() {
            true if self.head + 1 < self.keys.heads => (keys.start, self.head + 1),
            true => (following, 0),
            false => (following, self.head),
        };
        for rows in ranges(0..rows, TILE_ROWS) {
            let pass = Pass::new(
                weights,
                rows,
                (keys.len(), self.values),
                Ahead::new(self.keys, token, head),
            );
            typed!(Floats(all) = all => vectorised!(s = self.cpu => {
                pass.values(s, all, out, stride)
            }));
        }
    }
}

/// A tile's rows against `count` vectors of `size`, which are `stride` apart.
struct Pass<'a> {
    /// The last row stands in for any that are missing.
    x: [&'a [u32]; TILE_ROWS],
    rows: Range<usize>,
    count: usize,
    size: usize,
    stride: usize,
    ahead: Ahead,
}

impl<'a> Pass<'a> {
    fn new(
        x: Strided<'a, u32>,
        rows: Range<usize>,
        (count, heads): (usize, &Heads<'_>),
        ahead: Ahead,
    ) -> Self {
        let x = std::array::from_fn(|r| x.run((rows.start + r).min(rows.end - 1)));
        Self { x, rows, count, size: heads.size, stride: heads.token_stride(), ahead }
    }

    #[inline(always)]
    fn scores<S: Simd, T: DenseLayout>(
        &self,
        s: S,
        keys: &[T],
        turned: &mut [Line],
        out: &mut [Line],
        out_stride: usize,
    ) {
        let Self { x, count, size, stride, mut ahead, .. } = *self;
        assert!(x.iter().all(|row| row.len() >= size));
        assert!(
            count >= LANES
                && size.is_multiple_of(LANES)
                && (count - 1) * stride + size <= keys.len()
        );
        let turned = &mut turned[..size / T::PER_LINE];
        for panel in 0..count.div_ceil(LANES) {
            // A last, short panel starts early, and repeats some keys.
            let first = (panel * LANES).min(count - LANES);
            for (square, out) in turned.chunks_exact_mut(LANES / T::PER_LINE).enumerate() {
                // SAFETY: as checked.
                unsafe {
                    transpose_square(
                        s,
                        keys.as_ptr().add(first * stride + square * LANES),
                        stride,
                        out,
                    )
                };
            }
            let mut sums = [s.splat(0.0); TILE_ROWS];
            for quad in 0..size / 4 {
                ahead.fetch(s, 4 / T::PER_LINE);
                unroll!(k in 4 => {
                    // SAFETY: `turned` and the rows have `size` k.
                    unsafe {
                        let keys = T::read(s, turned.as_ptr().add(4 * quad / T::PER_LINE), k);
                        add(s, &mut sums, &x, 4 * quad + k, keys);
                    }
                });
            }
            for (row, sums) in self.rows.clone().zip(sums) {
                cast_slice_mut(&mut out[row * out_stride..])[first..][..LANES]
                    .copy_from_slice(&s.to_array(sums));
            }
        }
    }

    #[inline(always)]
    fn values<S: Simd, T: DenseLayout>(
        &self,
        s: S,
        values: &[T],
        out: &mut [Line],
        out_stride: usize,
    ) {
        let Self { x, count, size, stride, mut ahead, .. } = *self;
        assert!(
            x.iter().all(|row| row.len() >= count) && (count - 1) * stride + size <= values.len()
        );
        for panel in 0..size / LANES {
            let mut sums = [s.splat(0.0); TILE_ROWS];
            let mut add_key = inlined(
                #[inline(always)]
                |key: usize| {
                    // SAFETY: as checked, for a key below `count`.
                    unsafe {
                        let values =
                            T::load(s, &*values.as_ptr().add(key * stride + panel * LANES).cast());
                        add(s, &mut sums, &x, key, values);
                    }
                },
            );
            for quad in 0..count / 4 {
                ahead.fetch(s, 4 / T::PER_LINE);
                unroll!(key in 4 => { add_key(4 * quad + key); });
            }
            for key in count / 4 * 4..count {
                add_key(key);
            }
            for (row, sums) in self.rows.clone().zip(sums) {
                out[row * out_stride + panel] = s.to_line(sums);
            }
        }
    }
}

/// # Safety
/// Each row has a `k`-th element.
#[inline(always)]
unsafe fn add<S: Simd>(
    s: S,
    sums: &mut [S::F32; TILE_ROWS],
    x: &[&[u32]; TILE_ROWS],
    k: usize,
    weights: S::F32,
) {
    for r in 0..TILE_ROWS {
        // SAFETY: as the caller promises.
        let x = f32::from_bits(unsafe { *x[r].get_unchecked(k) });
        sums[r] = s.mul_add(s.splat(x), weights, sums[r]);
    }
}
