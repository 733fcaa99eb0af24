//! The float kernel: one fused multiply-add for each weight, in order of k.

use std::marker::PhantomData;

use super::rectangle::{Pass, Rectangle};
use super::step::{Add, MAX_RUNS, accumulate, as_floats, zeros};
use super::{Kernel, Operands, Reads};
use crate::isa::Simd;
use crate::layout::DenseLayout;
use crate::line::Line;
use crate::unroll::{always_inline, inlined, opaque, unroll};

/// The k in one turn of the inner loop.
const TURN: usize = 4;

/// For weights of the type `T`. If `TRIMMED`, the last panel's upper half is left out.
pub struct FloatKernel<T, const TRIMMED: bool = false>(PhantomData<T>);

pub type Trimmed<T> = FloatKernel<T, true>;

impl<S: Simd, T: DenseLayout, const TRIMMED: bool> Kernel<S> for FloatKernel<T, TRIMMED> {
    const READS: Reads = Reads::new(8 * size_of::<T>(), TURN, Operands::Floats);

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        // SAFETY: the strip holds each tile.
        unsafe {
            tiles
                .for_each::<S, false, R, P>(s, always_inline!(|pass| Self::sum::<S, R, P>(s, pass)))
        }
    }
}

/// Where a tile is in each of its rows, and in each of its panels.
type Position = ([[*const u32; MAX_RUNS]; 2], [*const Line; MAX_RUNS]);

impl<T: DenseLayout, const TRIMMED: bool> FloatKernel<T, TRIMMED> {
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(s: S, pass: Pass) -> [[S::F32; P]; R] {
        let Pass { depth, mut panels, mut prefetch, .. } = pass;
        let (mut upper, mut lower) = (pass.float_rows(0), pass.float_rows(MAX_RUNS));
        let mut sums = zeros::<S, R, P>(s);
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            for _ in 0..opaque(depth / TURN) {
                prefetch.turn::<S, P>(s, TURN / T::PER_LINE);
                let position = ([upper.all(), lower.all()], panels.all());
                unroll!(k in 4 below TURN => { Self::add::<S, R, P>(s, &mut sums, &position, k); });
                upper.advance(TURN);
                lower.advance(TURN);
                panels.advance(TURN / T::PER_LINE);
            }
            let position = ([upper.all(), lower.all()], panels.all());
            for k in 0..opaque(depth % TURN) {
                Self::add::<S, R, P>(s, &mut sums, &position, k);
            }
        }
        as_floats(s, sums)
    }

    /// Adds the products `k` places on.
    ///
    /// # Safety
    /// `R` rows and `P` panels reach that far.
    #[inline(always)]
    unsafe fn add<S: Simd, const R: usize, const P: usize>(
        s: S,
        sums: &mut [[S::I32; P]; R],
        (rows, panels): &Position,
        k: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            accumulate::<S, TRIMMED, R, P>(
                s,
                sums,
                always_inline!(|p| s.as_words(T::read(s, panels[p], k))),
                multiply_add_at(s, rows, k),
            );
        }
    }
}

/// Adds the products of a panel's weights and a row's `k`-th float.
///
/// # Safety
/// The rows have that float.
#[inline(always)]
unsafe fn multiply_add_at<S: Simd>(
    s: S,
    rows: &[[*const u32; MAX_RUNS]; 2],
    k: usize,
) -> impl Add<S> {
    inlined(
        #[inline(always)]
        move |sum, weights, r: usize| {
            // SAFETY: as the caller promises.
            let x = s.splat(unsafe { *rows[r / MAX_RUNS][r % MAX_RUNS].add(k).cast() });
            s.as_words(s.mul_add(x, s.as_float(weights), s.as_float(sum)))
        },
    )
}
