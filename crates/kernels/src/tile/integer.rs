//! The integer kernel: exact dot products over each block, times the block's scale and step.

use std::marker::PhantomData;

use super::dots::{Dots, HALF, XCursor, has_many_registers, is_crowded};
use super::rectangle::{Pass, Rectangle};
use super::step::{as_floats, zeros};
use super::{Kernel, Operands, Reads};
use crate::element::Dtype;
use crate::isa::Simd;
use crate::layout::{CODE_RUN, CodeLayout, Coded, ScaleLayout, XHeader};
use crate::unroll::{always_inline, each, inlined, reused, unroll};

/// For codes in the layout `C`.
pub struct IntegerKernel<C>(PhantomData<C>);

impl<S: Simd, C: CodeLayout> Kernel<S> for IntegerKernel<C> {
    const READS: Reads = Reads::new(C::BITS, CODE_RUN, Operands::Integers);

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        let (Some(coded), Some(quantizing)) = (tiles.coded, tiles.quantizing) else { return };
        assert!(
            quantizing.widened == (S::WIDENS_BYTES && C::WIDE)
                && (!S::WIDENS_BYTES || quantizing.wide_sums == Dots::<C>::has_wide_sums::<S>())
                && C::BLOCKS.contains(&quantizing.block)
        );
        let sum = inlined(
            #[inline(always)]
            |pass: Pass, dtype: Dtype| {
                let mut coded = *coded;
                coded.scales.layout.dtype = dtype;
                // SAFETY: the strip holds the tile, and its `x` is in the form that `S` takes.
                unsafe { Self::sum::<S, R, P>(s, &coded, quantizing.block, pass) }
            },
        );
        // With 16 registers, a tile of one row is limited by its instruction count. So its loop is
        // compiled for each type of scale, which saves a branch in each block.
        // SAFETY: as above.
        unsafe {
            tiles.for_each::<S, true, R, P>(
                s,
                always_inline!(|pass| match coded.scales.layout.dtype {
                    Dtype::F16 if const { R == 1 && P > 1 && S::VECTORS < 16 } =>
                        sum(pass, Dtype::F16),
                    Dtype::Bf16 if const { R == 1 && P > 1 && S::VECTORS < 16 && !C::LOOKS_UP } =>
                        sum(pass, Dtype::Bf16),
                    dtype => sum(pass, dtype),
                }),
            )
        }
    }
}

impl<C: CodeLayout> IntegerKernel<C> {
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(
        s: S,
        coded: &Coded<'_>,
        block: usize,
        pass: Pass,
    ) -> [[S::F32; P]; R] {
        let Pass { depth, x, mut panels, scales: mut groups, mut prefetch } = pass;
        let (table, layout, zero) = (C::table(s, coded.codes), coded.scales.layout, coded.zero);
        let (mut totals, mut k) = (&mut as_floats(s, zeros::<S, R, P>(s)), 0);
        if const { is_crowded::<S>(R, P) } {
            totals = std::hint::black_box(totals);
        }
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            let mut rows = XCursor::new(x);
            while k < depth {
                let (header, mut dots) = (rows.word, rows.seeds(s, XHeader::WORDS));
                loop {
                    let at = panels.all();
                    Dots::<C>::add_half(s, &mut dots, &mut rows, &at, 0, &table, &mut prefetch);
                    if const { *C::BLOCKS.start() == HALF } && block == HALF {
                        panels.advance(C::BITS / 2);
                        k += HALF;
                        break;
                    }
                    if const { R == 1 && S::BYTES_ALIKE && has_many_registers::<S>() } {
                        // Gives the second half its own accumulators. One row has too few to hide
                        // the dot product's latency.
                        let mut second = zeros::<S, R, P>(s);
                        Dots::<C>::add_half(
                            s,
                            &mut second,
                            &mut rows,
                            &at,
                            1,
                            &table,
                            &mut prefetch,
                        );
                        each!(p in P => { dots[0][p] = s.add_words(dots[0][p], second[0][p]); });
                    } else {
                        Dots::<C>::add_half(s, &mut dots, &mut rows, &at, 1, &table, &mut prefetch);
                    }
                    panels.advance(C::BITS);
                    k += CODE_RUN;
                    if *C::BLOCKS.end() <= CODE_RUN || k & (block - 1) == 0 || k == depth {
                        break;
                    }
                }
                Self::fold(s, totals, dots, (&rows, header), (layout, zero), &groups.all());
                groups.advance(if k & (layout.group - 1) == 0 { layout.group_bytes() } else { 0 });
            }
        }
        *totals
    }

    /// Adds a block's dot products to the totals, with the scales at `groups`.
    ///
    /// # Safety
    /// The rows have a header at that word, and each panel has such scales.
    #[inline(always)]
    unsafe fn fold<S: Simd, const R: usize, const P: usize>(
        s: S,
        totals: &mut [[S::F32; P]; R],
        dots: [[S::I32; P]; R],
        (rows, header): (&XCursor<R>, usize),
        (layout, zero): (ScaleLayout, u8),
        groups: &[*const u8],
    ) {
        // SAFETY: as the caller promises. Any three words are a valid `XHeader`.
        unsafe {
            let x = |r: usize| rows.starts[r].add(header).cast::<XHeader>();
            let add_bias = inlined(
                #[inline(always)]
                |total, r: usize, centre| add_bias(s, total, x(r), centre),
            );
            let add_dot = inlined(
                #[inline(always)]
                |total, r: usize, p: usize, scale| match const { Dots::<C>::has_wide_sums::<S>() } {
                    true => add_dot::<S, true>(s, total, x(r), dots[r][p], scale),
                    false => add_dot::<S, false>(s, total, x(r), dots[r][p], scale),
                },
            );
            let biased = const { !C::LOOKS_UP } && layout.biased;
            if const { has_many_registers::<S>() } {
                // The totals are in registers, so the panels can share each branch.
                let scales = layout.read_each::<S, P>(s, groups, 0);
                if biased {
                    let biases = layout.read_each::<S, P>(s, groups, 1);
                    each!(p in P => {
                        let centre = s.mul_add(scales[p], s.splat(zero.into()), biases[p]);
                        each!(r in R => { totals[r][p] = add_bias(totals[r][p], r, centre); });
                    });
                }
                each!(r in R => {
                    each!(p in P => { totals[r][p] = add_dot(totals[r][p], r, p, scales[p]); });
                });
            } else {
                unroll!(p in 4 below P => {
                    let scale = layout.read(s, groups[p], 0);
                    if biased {
                        let centre =
                            s.mul_add(scale, s.splat(zero.into()), layout.read(s, groups[p], 1));
                        each!(r in R => {
                            totals[r][p] = add_dot(add_bias(totals[r][p], r, centre), r, p, scale);
                        });
                    } else {
                        each!(r in R => { totals[r][p] = add_dot(totals[r][p], r, p, scale); });
                    }
                });
            }
        }
    }
}

/// Adds what a block's biases contribute. `centre` is the weight of the code that means zero.
///
/// # Safety
/// `x` can be read.
#[inline(always)]
pub(super) unsafe fn add_bias<S: Simd>(
    s: S,
    total: S::F32,
    x: *const XHeader,
    centre: S::F32,
) -> S::F32 {
    // SAFETY: as the caller promises.
    reused!(s => s.mul_add(centre, s.splat(unsafe { (*x).sum }), total))
}

/// Adds a block's dot product, which is in 32 bits if `WIDE`.
///
/// # Safety
/// `x` can be read.
#[inline(always)]
pub(super) unsafe fn add_dot<S: Simd, const WIDE: bool>(
    s: S,
    total: S::F32,
    x: *const XHeader,
    dot: S::I32,
    scale: S::F32,
) -> S::F32 {
    reused!(s => {
        let dot = s.dot_total(if WIDE { dot } else { s.widen_dot(dot) });
        // SAFETY: as the caller promises.
        s.mul_add(s.mul(scale, s.splat(unsafe { (*x).step })), dot, total)
    })
}
