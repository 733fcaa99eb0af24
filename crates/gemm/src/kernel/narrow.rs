//! The float kernel for one row against all of a matrix that has an edge.

use super::Strided;
use super::step::{as_floats, opaque, zeros};
use crate::format::BLOCK;
use crate::isa::{LANES, Simd};
use crate::lines::Line;

/// How many k one turn of the inner loop takes.
const STEP: usize = 4;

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
        let (mut cursor, mut sums) = (BlockCursor::new(self), zeros::<S, B, P>(s));
        let short = depth % BLOCK;
        for (blocks, count) in [(depth.div_ceil(BLOCK), short), (depth / BLOCK, BLOCK - short)] {
            // SAFETY: so many blocks have `count` more values of k.
            unsafe {
                // A constant in each arm, so that the loops do not branch on it.
                match blocks {
                    0 => break,
                    1 if B > 1 => cursor.walk(s, &mut sums, 1, count),
                    2 if B > 2 => cursor.walk(s, &mut sums, 2, count),
                    3 if B > 3 => cursor.walk(s, &mut sums, 3, count),
                    _ => cursor.walk(s, &mut sums, B, count),
                }
            }
            for (out, sums) in out[..blocks].iter_mut().zip(as_floats(s, sums)) {
                for p in 0..P {
                    out[p] = s.to_line(sums[p]);
                }
            }
        }
    }
}

/// The same place along k in each of `B` consecutive blocks.
struct BlockCursor<const B: usize> {
    x: *const u32,
    lines: *const Line,
    panel_stride: usize,
    edges: [*const u32; B],
    edge_stride: usize,
}

impl<const B: usize> BlockCursor<B> {
    #[inline(always)]
    fn new(NarrowRow { x, weights, edge }: NarrowRow<'_>) -> Self {
        let mut edges = [edge.data.as_ptr(); B];
        for b in 1..B {
            edges[b] = edges[b].wrapping_add(b * BLOCK * edge.stride);
        }
        let (x, lines) = (x.as_ptr(), weights.data.as_ptr());
        Self { x, lines, panel_stride: weights.stride, edges, edge_stride: edge.stride }
    }

    /// Adds the next `count` values of k in each of the first `blocks`.
    ///
    /// # Safety
    /// The row, the panels and the edge reach so far.
    #[inline(always)]
    unsafe fn walk<S: Simd, const P: usize>(
        &mut self,
        s: S,
        sums: &mut [[S::I32; P]; B],
        blocks: usize,
        count: usize,
    ) {
        for (turns, step) in [(count / STEP, STEP), (opaque(count % STEP), 1)] {
            for _ in 0..turns {
                for k in 0..step {
                    for b in 0..blocks {
                        // SAFETY: as the caller promises.
                        unsafe { self.add(s, &mut sums[b], b, k) };
                    }
                }
                self.x = self.x.wrapping_add(step).map_addr(opaque);
                self.lines = self.lines.wrapping_add(step).map_addr(opaque);
                for edge in &mut self.edges[..blocks] {
                    *edge = edge.wrapping_add(step * self.edge_stride).map_addr(opaque);
                }
            }
        }
    }

    /// # Safety
    /// The row, the panels and the edge reach `k` places on in this block.
    #[inline(always)]
    unsafe fn add<S: Simd, const P: usize>(
        &self,
        s: S,
        sums: &mut [S::I32; P],
        block: usize,
        k: usize,
    ) {
        let at = block * BLOCK + k;
        // SAFETY: as the caller promises.
        unsafe {
            let x = s.splat(*self.x.add(at).cast());
            for p in 0..P - 1 {
                let w = s.as_float(s.words(&*self.lines.add(p * self.panel_stride + at)));
                sums[p] = s.pin(s.as_words(s.mul_add(x, w, s.as_float(sums[p]))));
            }
            // The lanes past the last column hold the next k's weights, and their sums are not used.
            // A whole vector would nearly always straddle two cache lines.
            let w = s.lower_floats(&*self.edges[block].add(k * self.edge_stride).cast());
            sums[P - 1] = s.pin_lower(s.as_words(s.mul_add(x, w, s.as_float(sums[P - 1]))));
        }
    }
}
