//! The float micro-kernel for dense weights and a short k, where starting and ending a tile takes
//! as long as several k. It has one block to sum, and hardly prefetches.

use super::cursor::{Cursor, Shape};
use super::step::{as_floats, opaque, unroll, zeros};
use super::{FloatKernel, Kernel, Place, Strip, Tiles, Tiling};
use crate::format::{BLOCK, Format};
use crate::isa::Simd;

/// How many k one turn of the inner loop takes.
const STEP: usize = 4;

/// Shorter tiles are bound by their loads.
const MIN_PREFETCHING_ROWS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct ShallowKernel<S, F>(pub(crate) S, pub(crate) F);

impl<S: Simd, F: Format> Kernel for ShallowKernel<S, F> {
    const TILING: Tiling = Tiling {
        panels_by_rows: if F::IS_DENSE { S::FLOAT_TILES } else { &[] },
        ..FloatKernel::<S, F>::TILING
    };

    fn multiply<const R: usize, const P: usize>(self, tiles: &Tiles<'_>) {
        let Self(s, format) = self;
        s.enter(
            #[inline(always)]
            || multiply::<S, F, R, P>(s, format, tiles),
        );
    }
}

#[inline(always)]
fn multiply<S: Simd, F: Format, const R: usize, const P: usize>(
    s: S,
    format: F,
    tiles: &Tiles<'_>,
) {
    let Tiles { strip, first_row, down, first_panel, across, .. } = *tiles;
    let (Strip { x, weights, depth, resume, .. }, y) = (*strip, strip.targets.last);
    assert!(depth <= BLOCK && !resume);
    tiles.check::<R, P>(depth, depth.div_ceil(F::PER_LINE));
    let mut prefetch = tiles.one_stream::<P>();
    // Without prefetches, only long streams come in time.
    let (advance, spacing) = tiles.steps::<P>(R < MIN_PREFETCHING_ROWS && tiles.are_streamed());
    for index in 0..down {
        for column in 0..across {
            let (row, panel) = (first_row + index * R, first_panel + column * advance);
            let place = Place { row, panel, spacing };
            y.prefetch::<S, R, P>(s, place);
            let (mut cursor, mut sums) = (Cursor::new(x, weights, Shape::Panels, place), zeros(s));
            // SAFETY: each row has `depth` words and each panel their lines, as checked.
            unsafe {
                let headers = cursor.headers(s, format);
                for _ in 0..opaque(depth / STEP) {
                    if const { R >= MIN_PREFETCHING_ROWS } {
                        prefetch.step(s, 1, P * STEP / F::PER_LINE);
                    }
                    let operands = cursor.operands();
                    unroll!(k in STEP => { operands.add::<S, F, R, P>(s, &mut sums, &headers, k); });
                    cursor.advance::<F>(STEP);
                }
                let operands = cursor.operands();
                unroll!(k in STEP - 1 => {
                    if k < depth % STEP {
                        operands.add::<S, F, R, P>(s, &mut sums, &headers, k);
                    }
                });
            }
            y.store(s, place, as_floats(s, sums));
        }
    }
}
