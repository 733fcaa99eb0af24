//! A block's two products for a few rows, which wait for memory: the caller's arrays are read
//! where they lie, while those that come next are fetched. The sums are the float tiles', bit
//! for bit.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::{Floats, typed};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::DenseLayout;
use spinpark_kernels::line::{LANES, LINE_BYTES, Line, SPAN, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::{MAX_TRANSPOSING_ROWS as TILE_ROWS, sum_unpacked};
use spinpark_kernels::unroll::{inlined, unroll};

use super::Attention;
use super::heads::Heads;

/// More rows make up for packing.
const MAX_ROWS: usize = 2 * TILE_ROWS;

/// One head's keys and values.
pub(super) struct InPlace<'a> {
    pub(super) cpu: Cpu,
    pub(super) keys: &'a Heads<'a>,
    pub(super) values: &'a Heads<'a>,
    pub(super) head: usize,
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
        &self,
        queries: Strided<'_, u32>,
        rows: usize,
        keys: Range<usize>,
        (out, stride): (&mut [Line], usize),
    ) {
        let all = self.keys.starting_at(keys.start, self.head);
        for rows in ranges(0..rows, TILE_ROWS) {
            let tile = Tile::new(
                queries,
                rows,
                (keys.len(), self.keys),
                ahead(self.values, keys.start, self.head),
            );
            typed!(Floats(all) = all => vectorised!(s = self.cpu => {
                tile.scores(s, all, out, stride)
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
            let tile =
                Tile::new(weights, rows, (keys.len(), self.values), ahead(self.keys, token, head));
            typed!(Floats(all) = all => vectorised!(s = self.cpu => {
                tile.values(s, all, out, stride)
            }));
        }
    }
}

/// Prefetches a head's vectors from `token` on. The hardware does not follow their strides.
fn ahead(heads: &Heads<'_>, token: usize, head: usize) -> Ahead {
    if !heads.hold(token) {
        return Ahead::idle(heads.data.bytes());
    }
    let (start, element) = (heads.starting_at(token, head).bytes(), heads.data.dtype().bytes());
    Ahead::new(start.as_ptr(), heads.size * element, heads.token_stride() * element)
}

/// A few rows against `count` vectors of `size`, which are `stride` apart.
struct Tile<'a> {
    /// The last row stands in for any that are missing.
    x: [&'a [u32]; TILE_ROWS],
    rows: Range<usize>,
    count: usize,
    size: usize,
    stride: usize,
    ahead: Ahead,
}

impl<'a> Tile<'a> {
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
        for panel in 0..count.div_ceil(LANES) {
            // A last, short panel starts early, and repeats some keys.
            let first = (panel * LANES).min(count - LANES);
            let keys = (keys[first * stride..].as_ptr().cast(), stride * size_of::<T>());
            // SAFETY: as checked.
            let sums = unsafe {
                sum_unpacked::<S, T, TILE_ROWS>(s, x.map(<[u32]>::as_ptr), keys, size, &mut ahead)
            };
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
                        for r in 0..TILE_ROWS {
                            let weight = s.splat(f32::from_bits(*x[r].get_unchecked(key)));
                            sums[r] = s.mul_add(weight, values, sums[r]);
                        }
                    }
                },
            );
            for quad in 0..count / 4 {
                ahead.fetch(s, 4 * LINE_BYTES / T::PER_LINE);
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
