//! A block's two products for a few rows, which wait for memory: the caller's arrays are read
//! where they lie, while those that come next are fetched. The sums are the float tiles', bit
//! for bit.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::MAX_TRANSPOSING_ROWS as TILE_ROWS;
use spinpark_kernels::unroll::{inlined, unroll};

use super::Attention;
use super::heads::Heads;
use super::stored::{Q8_0, Stored};
use crate::with_dtype;

/// More rows make up for packing.
const MAX_ROWS: usize = 2 * TILE_ROWS;

/// Evaluates `$body` with a name for the [`Stored`] type of `$heads`.
macro_rules! with_stored {
    ($name:ident = $heads:expr => $body:expr) => {
        if $heads.blocks.is_some() {
            type $name = Q8_0;
            $body
        } else {
            with_dtype!($name = $heads.data.dtype() => $body)
        }
    };
}

/// One head's keys and values, in floats or Q8_0.
pub(super) struct InPlace<'a> {
    pub(super) cpu: Cpu,
    pub(super) keys: &'a Heads<'a>,
    pub(super) values: &'a Heads<'a>,
    pub(super) head: usize,
}

impl InPlace<'_> {
    pub(super) fn suits(attention: &Attention<'_>, rows: usize, keys: &Range<usize>) -> bool {
        let is_whole = |heads: &Heads<'_>| {
            let are_panels = heads.are_cached() && !heads.need_staging();
            heads.size.is_multiple_of(LANES) && heads.size <= SPAN && !are_panels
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
        for rows in ranges(0..rows, TILE_ROWS) {
            let ahead = ahead(self.values, keys.start, self.head);
            let tile = Tile::new(queries, rows, (self.keys, self.head, &keys), ahead);
            with_stored!(T = self.keys => vectorised!(s = self.cpu => {
                tile.scores::<_, T>(s, out, stride)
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
        // Blocks are taken in the order of memory.
        let following = keys.end.min(self.keys.tokens - keys.len());
        let (token, head) = match self.keys.are_interleaved() {
            true if self.head + 1 < self.keys.heads => (keys.start, self.head + 1),
            true => (following, 0),
            false => (following, self.head),
        };
        for rows in ranges(0..rows, TILE_ROWS) {
            let ahead = ahead(self.keys, token, head);
            let tile = Tile::new(weights, rows, (self.values, self.head, &keys), ahead);
            with_stored!(T = self.values => vectorised!(s = self.cpu => {
                tile.values::<_, T>(s, out, stride)
            }));
        }
    }
}

/// Prefetches a head's vectors from `token` on. The hardware does not follow their strides.
fn ahead(heads: &Heads<'_>, token: usize, head: usize) -> Ahead {
    let (array, len, (stride, _)) = heads.layout();
    match heads.bytes_from(token, head) {
        [] => Ahead::idle(array),
        bytes => Ahead::new(bytes.as_ptr(), len, stride),
    }
}

/// A few rows against `count` vectors of `size`, which `vectors` holds `stride` bytes apart.
struct Tile<'a> {
    /// The last row stands in for any that are missing.
    x: [&'a [u32]; TILE_ROWS],
    rows: Range<usize>,
    vectors: &'a [u8],
    count: usize,
    size: usize,
    stride: usize,
    ahead: Ahead,
}

impl<'a> Tile<'a> {
    fn new(
        x: Strided<'a, u32>,
        rows: Range<usize>,
        (heads, head, tokens): (&Heads<'a>, usize, &Range<usize>),
        ahead: Ahead,
    ) -> Self {
        let x = std::array::from_fn(|r| x.run((rows.start + r).min(rows.end - 1)));
        let (vectors, count) = (heads.bytes_from(tokens.start, head), tokens.len());
        let (_, len, (stride, _)) = heads.layout();
        assert!(heads.blocks.is_none() || heads.are_q8_0());
        assert!(count >= LANES && heads.size.is_multiple_of(LANES));
        assert!((count - 1) * stride + len <= vectors.len());
        Self { x, rows, vectors, count, size: heads.size, stride, ahead }
    }

    #[inline(always)]
    fn scores<S: Simd, T: Stored>(&self, s: S, out: &mut [Line], out_stride: usize) {
        let Self { x, vectors, count, size, stride, mut ahead, .. } = *self;
        assert!(x.iter().all(|row| row.len() >= size));
        for panel in 0..count.div_ceil(LANES) {
            // A last, short panel starts early, and repeats some keys.
            let first = (panel * LANES).min(count - LANES);
            let keys = (vectors[first * stride..].as_ptr(), stride);
            // SAFETY: as checked here and in `new`.
            let sums = unsafe { T::scores(s, x.map(<[u32]>::as_ptr), keys, size, &mut ahead) };
            for (row, sums) in self.rows.clone().zip(sums) {
                cast_slice_mut(&mut out[row * out_stride..])[first..][..LANES]
                    .copy_from_slice(&s.to_array(sums));
            }
        }
    }

    #[inline(always)]
    fn values<S: Simd, T: Stored>(&self, s: S, out: &mut [Line], out_stride: usize) {
        let Self { x, vectors, count, size, stride, mut ahead, .. } = *self;
        assert!(x.iter().all(|row| row.len() >= count));
        for panel in 0..size / LANES {
            let mut sums = [s.splat(0.0); TILE_ROWS];
            let mut add_key = inlined(
                #[inline(always)]
                |key: usize| {
                    // SAFETY: as checked here and in `new`, for a key below `count`.
                    unsafe {
                        let values = T::panel(s, vectors.as_ptr().add(key * stride), panel);
                        for r in 0..TILE_ROWS {
                            let weight = s.splat(f32::from_bits(*x[r].get_unchecked(key)));
                            sums[r] = s.mul_add(weight, values, sums[r]);
                        }
                    }
                },
            );
            for quad in 0..count / 4 {
                T::fetch_four(s, &mut ahead);
                unroll!(on S: key in 4 => { add_key(4 * quad + key); });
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
