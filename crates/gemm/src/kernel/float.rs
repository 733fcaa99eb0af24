//! The float micro-kernels for any k, which sum it a block at a time and prefetch weights.

use std::cell::Cell;

use super::cursor::{Cursor, Shape};
use super::step::{Prefetch, SPARSE_LINES, as_floats, opaque, unroll, zeros};
use super::tiling::{MAX_SHORT_ROWS, Tiling, up_to};
use super::{Kernel, Strided, Strip, Targets, Tiles};
use crate::format::{BLOCK, Format};
use crate::isa::Simd;
use crate::lines::Line;

/// f32 tiles of so few rows also have a loop without prefetches.
pub(crate) const MAX_UNFETCHED_ROWS: usize = 2;

/// Defines a kernel whose tiles have a `Shape`, and `panels_by_rows` as in [`Tiling`].
macro_rules! kernel {
    ($(#[$doc:meta])* $name:ident, $shape:expr, $panels_by_rows:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name<S, F>(pub(crate) S, pub(crate) F);

        impl<S: Simd, F: Format> Kernel for $name<S, F> {
            const TILING: Tiling = Tiling {
                panels_by_rows: $panels_by_rows,
                narrow: size_of::<F::Header<S>>() >= size_of::<S::F32>(),
                widens: F::PER_LINE > 1,
                wide_rows: if F::IS_DENSE && matches!($shape, Shape::Panels) { S::MAX_WIDE_ROWS } else { 0 },
            };

            fn multiply<const R: usize, const P: usize>(self, tiles: &Tiles<'_>) {
                let Self(s, format) = self;
                s.enter(#[inline(always)] || multiply::<S, F, R, P>(s, format, $shape, tiles));
            }
        }
    };
}

kernel!(
    /// Codes get no tall tiles, because decoding them needs the registers.
    FloatKernel, Shape::Panels, if F::IS_DENSE { S::FLOAT_TILES } else { up_to(MAX_SHORT_ROWS, S::FLOAT_TILES) }
);
kernel!(
    /// Takes two panels, and leaves out the second's upper half.
    TrimmedKernel, Shape::Trimmed, if F::IS_DENSE { S::TRIMMED_TILES } else { &[] }
);
kernel!(
    /// Takes one panel's consecutive blocks of k in the place of panels. Only dense weights under
    /// up to three rows need it: the others have enough work to hide the multiplier's latency.
    BlockKernel, Shape::Blocks, if F::IS_DENSE { up_to(3, S::FLOAT_TILES) } else { &[] }
);

/// Takes exactly its tallest tile's rows, and stores each weight that it decodes for the rows below.
/// Multiplying hides those stores; in a pass of their own they would wait for L2.
#[derive(Clone, Copy)]
pub(crate) struct DecodingKernel<'a, S, F>(
    pub(crate) S,
    pub(crate) F,
    pub(crate) Strided<'a, Cell<Line>>,
);

impl<S: Simd, F: Format> Kernel for DecodingKernel<'_, S, F> {
    const TILING: Tiling = Tiling {
        panels_by_rows: up_to(S::DECODING_TILE_ROWS, S::FLOAT_TILES),
        wide_rows: 0,
        ..FloatKernel::<S, F>::TILING
    };

    fn multiply<const R: usize, const P: usize>(self, tiles: &Tiles<'_>) {
        let (Self(s, format, decoded), Strip { panels, depth, .. }) = (self, *tiles.strip);
        assert!(decoded.holds(panels, depth));
        if const { R == Self::TILING.max_rows() } {
            s.enter(
                #[inline(always)]
                || multiply::<S, F, R, P>(s, format, Shape::Decoding(decoded), tiles),
            );
        } else {
            unreachable!("the strip is cut to this kernel's height");
        }
    }
}

/// How many k one turn of the inner loop takes: whole lines, and enough to pay for the turn.
const fn step<F: Format, const R: usize>() -> usize {
    let enough: usize = if R > MAX_SHORT_ROWS { 4 } else { 8 };
    enough.next_multiple_of(F::PER_LINE)
}

#[inline(always)]
fn multiply<S: Simd, F: Format, const R: usize, const P: usize>(
    s: S,
    format: F,
    shape: Shape<'_>,
    tiles: &Tiles<'_>,
) {
    let Strip { x, weights, panels, depth, resume, .. } = *tiles.strip;
    assert!(!matches!(shape, Shape::Trimmed) || (P, panels) == (2, 2));
    let Targets { partial, last } = &tiles.strip.targets;
    tiles.check::<R, P>(
        (panels - 1) * shape.x_per_panel() + depth,
        format.lines(depth.next_multiple_of(F::PER_LINE)),
    );
    tiles.for_each::<S, R, P>(
        #[inline(always)]
        |place, mut prefetch| {
            let mut cursor = Cursor::new(x, weights, shape, place);
            let mut left = depth;
            while left > 0 {
                if left <= BLOCK {
                    last.prefetch::<S, R, P>(s, place);
                }
                // SAFETY: each row has `depth` words and each panel their lines, as checked.
                let mut block = unsafe {
                    sum::<S, F, R, P>(s, format, &mut cursor, left.min(BLOCK), &mut prefetch)
                };
                if resume || left < depth {
                    partial.add_to(s, place, &mut block);
                }
                left = left.saturating_sub(BLOCK);
                (if left == 0 { last } else { partial }).store(s, place, block);
            }
        },
    );
}

/// Sums the next `depth` values of k, at most a block, from zero.
///
/// # Safety
/// `R` rows and `P` panels have `depth` more values of k.
#[inline(always)]
unsafe fn sum<S: Simd, F: Format, const R: usize, const P: usize>(
    s: S,
    format: F,
    cursor: &mut Cursor<'_>,
    depth: usize,
    prefetch: &mut Prefetch,
) -> [[S::F32; P]; R] {
    let mut sums = zeros(s);
    let mut left = depth;
    // SAFETY: the loops walk no further than `depth`.
    unsafe {
        loop {
            let headers = cursor.headers(s, format);
            if format.header_lines() > 0 {
                prefetch.step(s, P, format.header_lines());
            }
            let group = if F::IS_DENSE { left } else { left.min(format.group()) };
            let turns = group / step::<F, R>();
            // Only f32's tallest and shortest tiles are worth compiling a second loop for.
            if const { F::PER_LINE == 1 && (R >= 5 || R * P >= 20) } && prefetch.is_sparse() {
                turn::<S, F, R, P>(
                    s,
                    cursor,
                    &mut sums,
                    &headers,
                    turns,
                    prefetch,
                    Some(SPARSE_LINES),
                );
            } else if const { F::PER_LINE == 1 && R <= MAX_UNFETCHED_ROWS } && prefetch.is_off() {
                turn::<S, F, R, P>(s, cursor, &mut sums, &headers, turns, prefetch, None);
            } else {
                turn::<S, F, R, P>(s, cursor, &mut sums, &headers, turns, prefetch, Some(1));
            }
            for k in 0..opaque(group % step::<F, R>()) {
                cursor.operands().add::<S, F, R, P>(s, &mut sums, &headers, k);
            }
            left -= group;
            if left == 0 {
                break;
            }
        }
    }
    as_floats(s, sums)
}

/// The inner loop. It prefetches once for every `lines` that it reads of a panel, unless it needs
/// those registers for the decoded weights.
///
/// # Safety
/// The rows and panels reach `turns` steps on, within one group.
#[inline(always)]
unsafe fn turn<S: Simd, F: Format, const R: usize, const P: usize>(
    s: S,
    cursor: &mut Cursor<'_>,
    sums: &mut [[S::I32; P]; R],
    headers: &[F::Header<S>; P],
    turns: usize,
    prefetch: &mut Prefetch,
    lines: Option<usize>,
) {
    for _ in 0..turns {
        let operands = cursor.operands();
        unroll!(k in step::<F, R>() => {
            if let Some(lines) = lines && k.is_multiple_of(lines * F::PER_LINE) && !cursor.is_decoding() {
                prefetch.step(s, P, lines);
            }
            // SAFETY: as the caller promises.
            unsafe { operands.add::<S, F, R, P>(s, sums, headers, k) };
        });
        cursor.advance::<F>(step::<F, R>());
    }
}
