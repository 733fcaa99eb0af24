//! The float kernel for one row against all of a matrix that has an edge.

use super::Strided;
use super::step::{as_floats, unroll, zeros};
use crate::format::BLOCK;
use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// A row of `x` and its weights, from the start of a block of k on.
#[derive(Clone, Copy)]
pub(crate) struct NarrowRow<'a> {
    pub(crate) x: &'a [u32],
    pub(crate) weights: Strided<'a, Line>,
    /// Takes the last panel's place. It has a run for each k.
    pub(crate) edge: Strided<'a, u32>,
}

impl NarrowRow<'_> {
    /// Leaves out the first blocks.
    #[inline(always)]
    pub(crate) fn skip(self, blocks: usize) -> Self {
        let k = blocks * BLOCK;
        Self { x: &self.x[k..], weights: self.weights.skip(0, k), edge: self.edge.skip(k, 0) }
    }

    /// Fills `sums` with a line for each of the `panels`, block after block.
    pub(crate) fn sum_blocks<S: Simd>(self, s: S, panels: usize, sums: &mut [Line]) {
        // As many blocks go side by side as hide the multiplier's latency.
        match panels {
            1 => self.in_tiles::<S, 4, 1>(s, sums),
            2 => self.in_tiles::<S, 2, 2>(s, sums),
            3 => self.in_tiles::<S, 1, 3>(s, sums),
            4 => self.in_tiles::<S, 1, 4>(s, sums),
            5 => self.in_tiles::<S, 1, 5>(s, sums),
            _ => unreachable!("a wider matrix has no edge"),
        }
    }

    fn in_tiles<S: Simd, const B: usize, const P: usize>(self, s: S, sums: &mut [Line]) {
        s.enter(
            #[inline(always)]
            || {
                for (index, tile) in sums.as_chunks_mut().0.chunks_mut(B).enumerate() {
                    self.skip(index * B).sum_tile::<S, B, P>(s, tile);
                }
            },
        );
    }

    /// Sums up to `B` blocks. A short last one is finished first, and then the others go on.
    #[inline(always)]
    fn sum_tile<S: Simd, const B: usize, const P: usize>(self, s: S, out: &mut [[Line; P]]) {
        let depth = self.x.len().min(out.len() * BLOCK);
        assert!(self.weights.holds(P, depth) && self.edge.holds(depth, LANES));
        let (mut sums, mut done) = (zeros::<S, B, P>(s), 0);
        for (blocks, end) in [(depth.div_ceil(BLOCK), depth % BLOCK), (depth / BLOCK, BLOCK)] {
            for k in done..end {
                unroll!(b in B => {
                    if b < blocks {
                        // SAFETY: this k is below `depth`.
                        unsafe { self.add(s, &mut sums[b], b * BLOCK + k) };
                    }
                });
            }
            for (out, sums) in out[..blocks].iter_mut().zip(as_floats(s, sums)) {
                for p in 0..P {
                    out[p] = s.to_line(sums[p]);
                }
            }
            done = end;
        }
    }

    /// # Safety
    /// The row, the panels and the edge reach as far as `k`.
    #[inline(always)]
    unsafe fn add<S: Simd, const P: usize>(self, s: S, sums: &mut [S::I32; P], k: usize) {
        let Self { x, weights, edge } = self;
        // SAFETY: as the caller promises.
        unsafe {
            let x = s.splat(f32::from_bits(*x.get_unchecked(k)));
            for p in 0..P - 1 {
                let w = s.as_float(s.words(weights.data.get_unchecked(p * weights.stride + k)));
                sums[p] = s.pin(s.as_words(s.mul_add(x, w, s.as_float(sums[p]))));
            }
            // The lanes past the last column hold the next k's weights, and their sums are not used.
            // A whole vector would nearly always straddle two cache lines.
            let w = s.lower_floats(&*edge.data.as_ptr().add(k * edge.stride).cast());
            sums[P - 1] = s.pin_lower(s.as_words(s.mul_add(x, w, s.as_float(sums[P - 1]))));
        }
    }
}
