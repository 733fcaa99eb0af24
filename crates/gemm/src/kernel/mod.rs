//! The micro-kernels, where a format meets an instruction set, and how tiles are cut for them.

mod cursor;
mod float;
mod integer;
mod narrow;
mod rows;
mod shallow;
mod step;
mod strip;
mod sums;
mod tiling;

pub(crate) use float::{
    BlockKernel, DecodingKernel, FloatKernel, MAX_UNFETCHED_ROWS, TrimmedKernel,
};
pub(crate) use integer::IntegerKernel;
pub(crate) use narrow::NarrowRow;
pub(crate) use rows::{quantize_row, widen_row};
pub(crate) use shallow::ShallowKernel;
pub(crate) use step::unroll;
pub(crate) use strip::{Fetch, Strip, Upcoming};
pub(crate) use sums::{Sums, Targets};
pub(crate) use tiling::Tiling;

use step::Prefetch;

/// Of a tile that repeats across a strip.
pub(crate) const MAX_TILE_PANELS: usize = 4;

/// Runs of `T` that start `stride` apart: rows of activations, or panels of weights.
pub(crate) struct Strided<'a, T> {
    pub(crate) data: &'a [T],
    pub(crate) stride: usize,
}

impl<T> Copy for Strided<'_, T> {}

impl<T> Clone for Strided<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Strided<'_, T> {
    /// Leaves out the first `runs` runs, and the first `offset` elements of the others.
    #[inline(always)]
    pub(crate) fn skip(self, runs: usize, offset: usize) -> Self {
        Self { data: &self.data[runs * self.stride + offset..], ..self }
    }

    #[inline(always)]
    fn holds(&self, runs: usize, len: usize) -> bool {
        (runs - 1) * self.stride + len <= self.data.len()
    }
}

/// A rectangle of a strip's tiles, all of one size. A kernel takes them in one call, because a
/// call costs as much as several k.
pub(crate) struct Tiles<'a> {
    strip: &'a Strip<'a>,
    first_row: usize,
    down: usize,
    first_panel: usize,
    across: usize,
    prefetch: Prefetch,
}

/// Where a tile lies in its strip. If no earlier strip has fetched the weights, its panels are spaced
/// so that each follows the last tile's in memory: prefetchers can follow such long streams.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    panel: usize,
    spacing: usize,
}

impl Place {
    #[inline(always)]
    fn panel(self, index: usize) -> usize {
        self.panel + index * self.spacing
    }
}

pub(crate) trait Kernel: Copy {
    const TILING: Tiling;

    /// Multiplies tiles of `R` rows by `P` panels.
    fn multiply<const R: usize, const P: usize>(self, tiles: &Tiles<'_>);
}

impl Tiles<'_> {
    /// Panics unless each of the tiles' rows has `words`, and each of their panels `lines`.
    #[inline(always)]
    fn check<const R: usize, const P: usize>(&self, words: usize, lines: usize) {
        let Strip { x, weights, .. } = self.strip;
        assert!(x.holds(self.first_row + self.down * R, words));
        assert!(weights.holds(self.first_panel + self.across * P, lines));
    }
}
