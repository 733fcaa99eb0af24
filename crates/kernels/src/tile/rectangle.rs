//! What a kernel is given: a rectangle of equal tiles over one span, as addresses and increments.
//!
//! Code that is not generic fills it once. To move from tile to tile, a kernel only adds
//! increments.

use super::step::{Prefetch, Runs};
use super::sums::{TileSums, add_earlier, prefetch_out, store};
use crate::isa::Simd;
use crate::layout::{Coded, Quantizing};
use crate::line::{LANES, Line};
use crate::unroll::opaque;

/// `down` by `across` tiles. A kernel takes all in one call, since a call costs as much as several
/// k.
#[derive(Clone, Copy)]
pub struct Rectangle<'a> {
    pub(super) down: usize,
    pub(super) across: usize,
    pub(super) depth: usize,
    pub(super) x: XGrid,
    pub(super) weights: Grid,
    pub(super) scales: Grid,
    /// What to prefetch. Each tile of a column has its share of it.
    pub(super) ahead: Grid,
    pub(super) ahead_per_turn: usize,
    /// The total of the spans before, if there are any.
    pub(super) adds_earlier: bool,
    pub(super) earlier: TileSums,
    pub(super) out: TileSums,
    /// How many columns the last tile's last panel has.
    pub(super) last_lanes: usize,
    /// Whether to prefetch `out`, whose cache lines may be in memory or with another core.
    pub(super) is_far: bool,
    pub(super) coded: Option<&'a Coded<'a>>,
    pub(super) quantizing: Option<&'a Quantizing>,
}

/// Where the first tile is in an operand that has a part for each panel. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) start: *const u8,
    /// From each of a tile's panels to the next.
    pub(super) panel: usize,
    /// To the tile on the right; and from the last of a row of tiles to the first of the next.
    pub(super) right: usize,
    pub(super) down: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct XGrid {
    pub(super) start: *const u32,
    /// In words.
    pub(super) stride: usize,
    /// Null, or each row's distance from `start`, in strides.
    pub(super) runs: *const usize,
}

/// One tile's operands.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) depth: usize,
    pub(super) x: XGrid,
    pub(super) panels: Runs<Line>,
    pub(super) scales: Runs<u8>,
    pub(super) prefetch: Prefetch,
}

impl Rectangle<'_> {
    /// Stores `multiply(pass)` for each tile of `R` rows and `P` panels. Only a kernel that
    /// `GATHERS` takes rows that are unevenly spaced.
    ///
    /// # Safety
    /// The rectangle lies within a strip that has been checked.
    #[inline(always)]
    pub(super) unsafe fn for_each<S: Simd, const GATHERS: bool, const R: usize, const P: usize>(
        &mut self,
        s: S,
        mut multiply: impl FnMut(Pass) -> [[S::F32; P]; R],
    ) {
        let (mut left, mut tiles) = (self.across, self);
        loop {
            left -= 1;
            let Self { depth, x, weights, scales, ahead, ahead_per_turn, .. } = *tiles;
            if tiles.is_far {
                prefetch_out::<S, R, P>(s, &tiles.out);
            }
            let mut sums = multiply(Pass {
                depth,
                x,
                panels: Runs::new(weights.start.cast(), weights.panel),
                scales: Runs::new(scales.start, scales.panel),
                prefetch: Prefetch {
                    next: ahead.start,
                    panel_bytes: ahead.panel,
                    bytes_per_turn: ahead_per_turn,
                },
            });
            // SAFETY: the address is the same. Hiding it makes the compiler load each field where
            // it is needed. Otherwise it first copies them all to the stack, in a hundred
            // instructions.
            tiles = unsafe { &mut *std::ptr::from_mut(tiles).map_addr(opaque) };
            // SAFETY: as the caller promises.
            unsafe {
                if tiles.adds_earlier {
                    add_earlier(s, &tiles.earlier, &mut sums);
                }
                store(s, &tiles.out, &sums, if left == 0 { tiles.last_lanes } else { LANES });
            }
            if left > 0 {
                tiles.advance::<false>();
                continue;
            }
            tiles.down -= 1;
            if tiles.down == 0 {
                return;
            }
            tiles.advance::<true>();
            left = tiles.across;
            if GATHERS && !tiles.x.runs.is_null() {
                tiles.x.runs = tiles.x.runs.wrapping_add(R);
            } else {
                tiles.x.start = tiles.x.start.wrapping_add(R * tiles.x.stride);
            }
        }
    }

    #[inline]
    fn advance<const DOWN: bool>(&mut self) {
        let advance = |grid: &mut Grid| {
            grid.start = grid.start.wrapping_add(if DOWN { grid.down } else { grid.right });
        };
        advance(&mut self.weights);
        advance(&mut self.scales);
        advance(&mut self.ahead);
        advance(&mut self.earlier.grid);
        advance(&mut self.out.grid);
    }
}

impl Pass {
    /// The rows of f32 or of pairs, from the tile's `first` on.
    #[inline(always)]
    pub(super) fn float_rows(&self, first: usize) -> Runs<u32> {
        let XGrid { start, stride, .. } = self.x;
        Runs::new(start.wrapping_add(first * stride), stride * size_of::<u32>())
    }
}
