//! Exact dot products of codes and 8-bit activations: what the two integer kernels share.

use std::marker::PhantomData;

use super::rectangle::XGrid;
use super::step::{Add, Prefetch, accumulate, zeros};
use crate::isa::{MAX_NARROW_REACH, Simd};
use crate::layout::{CODE_RUN, CodeLayout};
use crate::line::Line;
use crate::unroll::{each, inlined, opaque, reused, unroll};

/// A turn of an inner loop takes a run of codes, in two halves.
pub(super) const HALF: usize = CODE_RUN / 2;
const HALF_QUADS: usize = HALF / 4;

/// Whether tiles of four panels fit in registers. They are fastest with their instructions in
/// another order than small tiles'.
pub(super) const fn has_many_registers<S: Simd>() -> bool {
    S::VECTORS >= 32
}

/// Whether two sets of a tile's accumulators would leave too few registers. The set that changes
/// less often must then be kept in memory, or the compiler spills both.
pub(super) const fn is_crowded<S: Simd>(rows: usize, panels: usize) -> bool {
    2 * rows * panels + 2 > S::VECTORS
}

/// Where a tile is in each of its rows of `x`.
pub(super) struct XCursor<const R: usize> {
    pub(super) starts: [*const u32; R],
    pub(super) word: usize,
}

impl<const R: usize> XCursor<R> {
    /// # Safety
    /// `x` has `R` rows.
    #[inline]
    pub(super) unsafe fn new(x: XGrid) -> Self {
        let mut starts = [x.start; R];
        each!(r in R => {
            // SAFETY: as the caller promises.
            starts[r] = unsafe {
                let run = if x.runs.is_null() { r } else { *x.runs.add(r) };
                x.start.add(run * x.stride).map_addr(opaque)
            };
        });
        Self { starts, word: 0 }
    }

    /// Starts each row's dot products from its next word, the seed, and then skips `words` words.
    ///
    /// # Safety
    /// The rows have that word.
    #[inline(always)]
    pub(super) unsafe fn seeds<S: Simd, const P: usize>(
        &mut self,
        s: S,
        words: usize,
    ) -> [[S::I32; P]; R] {
        reused!(s => {
            let mut dots = zeros::<S, R, P>(s);
            each!(r in R => {
                // SAFETY: as the caller promises.
                dots[r] = [s.splat_word(unsafe { *self.starts[r].add(self.word) }); P];
            });
            self.word += words;
            dots
        })
    }
}

/// For codes in the layout `C`.
pub(super) struct Dots<C>(PhantomData<C>);

impl<C: CodeLayout> Dots<C> {
    /// The cache lines to prefetch in a turn: its codes, and one more for the scales.
    const TURN_LINES: usize = C::BITS + 1;

    /// How many quads of codes can be summed in 16 bits without being centred.
    const SHORT_QUADS: usize = MAX_NARROW_REACH / (4 << C::BITS);

    /// Whether a block's sums would overflow, if they were not widened on the way.
    const fn widens_early<S: Simd>() -> bool {
        S::WIDENS_BYTES && C::IN_LONG_BLOCKS
    }

    pub(super) const fn has_wide_sums<S: Simd>() -> bool {
        C::WIDE || Self::widens_early::<S>()
    }

    /// Whether to finish each panel's quads before the next panel's. A tile of one row is bound by
    /// its loads, and this order loads each line of packed codes once instead of for each quad.
    const fn goes_by_panel<S: Simd>(rows: usize) -> bool {
        rows == 1 && C::BITS < 8 && !Self::widens_early::<S>() && !has_many_registers::<S>()
    }

    /// Whether to prefetch all of a turn's lines, spread among its quads. Byte tiles of over three
    /// rows do not: they usually share a strip's prefetching with other tiles, and need one line of
    /// the nine.
    const fn spreads_prefetches<S: Simd>(rows: usize) -> bool {
        has_many_registers::<S>() && (C::BITS < 8 || rows <= 3)
    }

    /// Adds the products of a run's first or second `half`.
    ///
    /// # Safety
    /// The rows have half a run's words, and the panels a run's lines.
    #[inline(always)]
    pub(super) unsafe fn add_half<S: Simd, const R: usize, const P: usize>(
        s: S,
        dots: &mut [[S::I32; P]; R],
        rows: &mut XCursor<R>,
        panels: &[*const Line],
        half: usize,
        table: &[u8; 16],
        prefetch: &mut Prefetch,
    ) {
        if half == 0 && const { !Self::spreads_prefetches::<S>(R) } {
            prefetch.turn::<S, P>(s, Self::TURN_LINES);
        }
        let first_step = half * HALF_QUADS;
        let odd = if S::WIDENS_BYTES && C::WIDE { HALF_QUADS } else { 0 };
        let (line, first_quad) = (first_step / C::QUADS * C::LINES, first_step % C::QUADS);
        // SAFETY: as the caller promises.
        unsafe {
            let (starts, word) = (&rows.starts, rows.word);
            if const { Self::goes_by_panel::<S>(R) } {
                unroll!(p in 4 below P => {
                    unroll!(quad in 4 below HALF_QUADS => {
                        let bytes = C::read(s, panels[p].add(line), first_quad + quad, table);
                        dots[0][p] = if const { C::WIDE } {
                            dot_at::<S, true, R>(s, starts, word + quad)(dots[0][p], bytes, 0)
                        } else {
                            dot_at::<S, false, R>(s, starts, word + quad)(dots[0][p], bytes, 0)
                        };
                    });
                });
                each!(p in P => { dots[0][p] = s.pin(dots[0][p]); });
            } else {
                let short = &mut zeros::<S, R, P>(s);
                unroll!(quad in 4 below HALF_QUADS => {
                    if const { Self::spreads_prefetches::<S>(R) } {
                        prefetch.eighth::<S, P>(s, Self::TURN_LINES, first_step + quad);
                    }
                    let sums =
                        if const { Self::widens_early::<S>() } { &mut *short } else { &mut *dots };
                    let bytes = inlined(#[inline(always)] |p: usize| {
                        C::read(s, panels[p].add(line), first_quad + quad, table)
                    });
                    if const { C::WIDE } {
                        accumulate::<S, false, R, P>(s, sums, bytes, dot_at::<S, true, R>(s, starts, word + quad));
                    } else {
                        accumulate::<S, false, R, P>(s, sums, bytes, dot_at::<S, false, R>(s, starts, word + quad));
                    }
                    if const { Self::widens_early::<S>() }
                        && (quad + 1).is_multiple_of(Self::SHORT_QUADS)
                    {
                        widen_into(s, dots, short);
                    }
                });
            }
        }
        rows.word += HALF_QUADS + odd;
        // Hides the index once a turn. Otherwise the compiler keeps a second pointer for each row.
        if line + first_quad > 0 {
            rows.word = opaque(rows.word);
        }
    }
}

/// Adds the products of four bytes in each lane, and of a row's quad at `word`.
///
/// # Safety
/// The rows have that quad.
#[inline(always)]
pub(super) unsafe fn dot_at<S: Simd, const WIDE: bool, const R: usize>(
    s: S,
    starts: &[*const u32; R],
    word: usize,
) -> impl Add<S> {
    inlined(
        #[inline(always)]
        move |dot, bytes, r: usize| {
            let odd = if S::WIDENS_BYTES && WIDE { HALF_QUADS } else { 0 };
            // SAFETY: as the caller promises.
            s.dot::<WIDE>(dot, bytes, unsafe { [*starts[r].add(word), *starts[r].add(word + odd)] })
        },
    )
}

/// Moves sums of 16 bits into those of 32.
#[inline(always)]
fn widen_into<S: Simd, const R: usize, const P: usize>(
    s: S,
    dots: &mut [[S::I32; P]; R],
    short: &mut [[S::I32; P]; R],
) {
    reused!(s => {
        each!(r in R => {
            each!(p in P => { dots[r][p] = s.add_words(dots[r][p], s.widen_dot(short[r][p])); });
        });
        *short = zeros::<S, R, P>(s);
    })
}
