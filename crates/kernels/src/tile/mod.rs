//! The inner loops. A *tile* is a few rows by a few panels, whose sums stay in registers over a
//! span of k. Tiles know the operand layouts, and no format.

#[cfg(feature = "census")]
pub mod census;
mod cover;
mod decoding;
mod direct;
mod dots;
mod extension;
mod float;
mod integer;
mod rectangle;
mod step;
mod strip;
mod sub_scaled;
mod sums;
mod transposing;

pub use decoding::DecodingKernel;
pub use direct::{Block, DirectTile, MAX_DIRECT_ROWS, Sink, SubScaleRoom};
pub use float::{FloatKernel, Trimmed};
pub use integer::IntegerKernel;
pub use strip::{Fetch, Stream, Strip};
pub use sub_scaled::SubScaledKernel;
pub use sums::{Distance, Sums};
pub use transposing::{MAX_TRANSPOSING_ROWS, multiply_unpacked, sum_unpacked};

use crate::isa::Simd;
use crate::unroll::always_inline;
use rectangle::Rectangle;

/// A tile with more rows than this is *tall*. It has at most two panels.
const MAX_SHORT_ROWS: usize = 6;

/// Tall tiles are slow on a last, unpaired panel. From this many panels on they still gain overall.
const MIN_ODD_PANELS: usize = 9;

/// A loop over one operand layout, for any size of tile.
pub trait Kernel<S: Simd>: 'static {
    const READS: Reads;

    /// Multiplies tiles of `R` rows by `P` panels.
    ///
    /// # Safety
    /// The strip holds what `READS` describes, for each of the tiles.
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>);
}

/// The operands that a kernel expects. A strip is checked against this before any tile runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reads {
    /// The width of one weight.
    bits: usize,
    /// The k in one *turn*, which is one iteration of the inner loop.
    turn: usize,
    operands: Operands,
    /// Whether a column has eight bytes side by side, and not four, as i8mm takes them.
    pub in_eights: bool,
}

impl Reads {
    const fn new(bits: usize, turn: usize, operands: Operands) -> Self {
        Self { bits, turn, operands, in_eights: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operands {
    Floats,
    /// With `x` in bf16.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Pairs,
    /// With scales, and `x` in f32.
    Codes,
    /// With scales, and `x` quantized.
    Integers,
    /// With scales in integers, and `x` quantized by super-blocks.
    SubScaled,
}

/// A kernel, compiled for one instruction set and one size.
#[derive(Clone, Copy)]
pub struct Tile {
    panels: usize,
    multiply: unsafe fn(&mut Rectangle<'_>),
    #[cfg(feature = "census")]
    name: fn() -> &'static str,
}

impl Tile {
    /// # Safety
    /// The tile is used only where the CPU has `S`.
    pub const unsafe fn new<S: Simd, K: Kernel<S>, const R: usize, const P: usize>() -> Self {
        unsafe fn multiply<S: Simd, K: Kernel<S>, const R: usize, const P: usize>(
            tiles: &mut Rectangle<'_>,
        ) {
            // SAFETY: as the callers of `new` and of this function promise.
            unsafe {
                let s = S::assume();
                s.enter(always_inline!(move || K::multiply::<R, P>(s, tiles)));
            }
        }
        Self {
            panels: P,
            multiply: multiply::<S, K, R, P>,
            #[cfg(feature = "census")]
            name: std::any::type_name::<(S, K, [[(); P]; R])>,
        }
    }

    /// # Safety
    /// As for [`Kernel::multiply`].
    #[inline(always)]
    unsafe fn run(&self, tiles: &mut Rectangle<'_>) {
        #[cfg(feature = "census")]
        census::record(self);
        // SAFETY: as the caller promises.
        unsafe { (self.multiply)(tiles) }
    }
}

/// A kernel's tiles on one instruction set.
#[derive(Clone, Copy)]
pub struct TileSet {
    pub reads: &'static Reads,
    /// For 1 row, 2 rows and so on, from the widest tile to the narrowest. Where none is narrow
    /// enough, shorter ones take the rows.
    pub by_rows: &'static [&'static [Tile]],
}

impl TileSet {
    #[inline(always)]
    pub fn max_rows(&self) -> usize {
        self.by_rows.len()
    }

    /// Without the tall tiles.
    #[inline(always)]
    pub fn short(self) -> Self {
        Self { by_rows: &self.by_rows[..MAX_SHORT_ROWS.min(self.max_rows())], ..self }
    }

    /// Drops the tall tiles, which load more for each multiplication, unless they pay. They do if
    /// they save a second pass over the weights or a second conversion of them, or if there are too
    /// few panels for a tile of four.
    #[inline(always)]
    pub fn suiting(self, rows: usize, panels: usize, widens: bool) -> Self {
        let saves = rows <= self.max_rows() || widens;
        let fits = panels.is_multiple_of(2) || panels >= MIN_ODD_PANELS;
        // Only the tallest has a tile of one panel.
        let is_narrow = panels == 2 || panels == 1 && rows.is_multiple_of(self.max_rows());
        if is_narrow || saves && fits { self } else { self.short() }
    }

    /// How many panels to multiply side by side for `rows` rows: the width of their shortest tile.
    #[inline(always)]
    pub fn width(&self, rows: usize) -> usize {
        let height = match self.max_rows() {
            tallest if rows <= tallest => rows,
            tallest if rows < 2 * tallest => rows / 2,
            tallest => tallest,
        };
        self.by_rows[height - 1].first().map_or(1, |widest| widest.panels)
    }

    /// The fewest panels that a tile of `rows` rows can have.
    #[inline(always)]
    pub fn least_width(&self, rows: usize) -> usize {
        self.by_rows[rows - 1].last().map_or(1, |narrowest| narrowest.panels)
    }
}

impl TileSet {
    /// Tiles for tests of planning, which do nothing and so need no kernel compiled.
    pub fn with_widths(widths: &[usize]) -> Self {
        let tile = |&panels: &usize| Tile {
            panels,
            multiply: |_| (),
            #[cfg(feature = "census")]
            name: || "",
        };
        let by_rows = Vec::from_iter(widths.iter().map(|width| &*vec![tile(width)].leak())).leak();
        Self { reads: &const { Reads::new(32, 1, Operands::Floats) }, by_rows }
    }
}

/// The [`TileSet`] of a kernel on the instruction set of a token: `[rows => panels..., ...]`.
#[macro_export]
macro_rules! tiles {
    ($token:ident: $simd:ty, $kernel:ty, [$($rows:literal => $($panels:literal)*),*]) => {{
        let _: $simd = $token;
        // SAFETY: the token proves that the CPU has the instruction set.
        #[allow(unused_unsafe)]
        const { unsafe { $crate::tile::TileSet {
            reads: &<$kernel as $crate::tile::Kernel<$simd>>::READS,
            by_rows: &[$(&[$(const { $crate::tile::Tile::new::<$simd, $kernel, $rows, $panels>() }),*]),*],
        } } }
    }};
}
pub use tiles;
