//! The integer kernel: exact dot products of codes and 8-bit activations, a block at a time.

use std::marker::PhantomData;

use super::cover::{Pass, Tiles};
use super::step::{Prefetch, accumulate, as_floats, opaque, zeros};
use super::strip::Strip;
use super::{Kernel, Operands, Reads};
use crate::element::Dtype;
use crate::isa::{MAX_NARROW_REACH, Simd};
use crate::layout::{CODE_RUN, CodeLayout, Coded, Quantizing, ScaleLayout, XHeader};
use crate::line::{Line, SPAN};
use crate::unroll::{always_inline, each, inlined, unroll};

/// A turn of the inner loop takes a run of codes, in two halves. A half is the shortest block.
const HALF: usize = CODE_RUN / 2;
const HALF_QUADS: usize = HALF / 4;

/// Whether tiles have up to four panels, which changes the best order of their instructions.
const fn has_wide_tiles<S: Simd>() -> bool {
    S::VECTORS >= 32
}

/// For codes in the layout `C`.
pub struct IntegerKernel<C>(PhantomData<C>);

impl<S: Simd, C: CodeLayout> Kernel<S> for IntegerKernel<C> {
    const READS: Reads = Reads { bits: C::BITS, turn: CODE_RUN, operands: Operands::Integers };

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &Tiles<'_>) {
        let strip = tiles.strip;
        let (Some(&coded), Some(quantizing)) = (strip.coded, strip.quantizing) else { return };
        assert!(
            quantizing.widened == (S::WIDENS_BYTES && C::WIDE)
                && (!S::WIDENS_BYTES || quantizing.wide_sums == Self::has_wide_sums::<S>())
                && C::BLOCKS.contains(&quantizing.block)
        );
        tiles.for_each::<R, P>(always_inline!(|pass| {
            let sum = inlined(
                #[inline(always)]
                |dtype: Dtype| {
                    let mut coded = coded;
                    coded.scales.layout.dtype = dtype;
                    // SAFETY: the strip holds the tile, and its `x` is in the form that `S` takes.
                    unsafe { Self::sum::<S, R, P>(s, strip, (coded, quantizing), &pass) }
                },
            );
            // On narrow registers one row is so short of instruction slots that it gets a loop
            // for each type of scale.
            let sums = match coded.scales.layout.dtype {
                Dtype::F16 if const { R == 1 && P > 1 && S::VECTORS < 16 } => sum(Dtype::F16),
                Dtype::Bf16 if const { R == 1 && P > 1 && S::VECTORS < 16 && !C::LOOKS_UP } => {
                    sum(Dtype::Bf16)
                }
                dtype => sum(dtype),
            };
            // SAFETY: as above.
            unsafe { strip.finish(s, &pass, sums) };
        }));
    }
}

/// Where a tile is in each of its rows of `x`: at `word`, in the block that starts at `header`.
pub(super) struct Rows<const R: usize> {
    pub(super) starts: [*const u32; R],
    header: usize,
    pub(super) word: usize,
}

impl<const R: usize> Rows<R> {
    /// # Safety
    /// The pass is one of the strip's.
    #[inline(always)]
    pub(super) unsafe fn new(strip: &Strip<'_>, quantizing: Quantizing, pass: &Pass) -> Self {
        let (x, first) = (strip.x, pass.place.row);
        let mut starts = [x.words.data.as_ptr(); R];
        for r in 0..R {
            // SAFETY: as the caller promises.
            starts[r] = unsafe {
                let run = x.runs.map_or(first + r, |runs| *runs.get_unchecked(first + r));
                starts[r].add(run * x.words.stride).map_addr(opaque)
            };
        }
        Self { starts, header: 0, word: pass.span * quantizing.words(SPAN) }
    }

    #[inline(always)]
    fn pass_header(&mut self) {
        (self.header, self.word) = (self.word, self.word + XHeader::WORDS);
    }
}

impl<C: CodeLayout> IntegerKernel<C> {
    /// A turn's codes, and one more line for the scales.
    const TURN_LINES: usize = C::BITS + 1;

    /// How many quads of codes can be summed in 16 bits without being centred.
    const SHORT_QUADS: usize = MAX_NARROW_REACH / (4 << C::BITS);

    /// Whether a block's sums would overflow, if they were not widened on the way.
    const fn widens_early<S: Simd>() -> bool {
        S::WIDENS_BYTES && C::IN_LONG_BLOCKS
    }

    const fn has_wide_sums<S: Simd>() -> bool {
        C::WIDE || Self::widens_early::<S>()
    }

    /// One row is short of loads, and has the registers to load each line only once.
    const fn goes_by_panel<S: Simd>(rows: usize) -> bool {
        rows == 1 && C::BITS < 8 && !Self::widens_early::<S>() && !has_wide_tiles::<S>()
    }

    /// Tall tiles of bytes mostly share their prefetching, which leaves each too little to spread.
    const fn spreads_prefetches<S: Simd>(rows: usize) -> bool {
        has_wide_tiles::<S>() && (C::BITS < 8 || rows <= 3)
    }

    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const P: usize>(
        s: S,
        strip: &Strip<'_>,
        (coded, quantizing): (Coded<'_>, Quantizing),
        pass: &Pass,
    ) -> [[S::F32; P]; R] {
        let (depth, mut panels, ahead) = (pass.depth, pass.panels, &mut { pass.prefetch });
        let mut groups = strip.scales::<S, P>(s, &coded, pass);
        let (block, table, layout, zero) =
            (quantizing.block, C::table(s, coded.codes), coded.scales.layout, coded.zero);
        let is_short = *C::BLOCKS.end() == HALF || *C::BLOCKS.start() == HALF && block == HALF;
        let (mut totals, mut k) = (&mut as_floats(s, zeros::<S, R, P>(s)), 0);
        // Where they cannot stay in registers, the compiler would move them in and out.
        if const { 2 * R * P + 2 > S::VECTORS } {
            totals = std::hint::black_box(totals);
        }
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            let mut rows = Rows::new(strip, quantizing, pass);
            while k < depth {
                let mut dots = Self::start_block(s, &mut rows);
                loop {
                    if const { !Self::spreads_prefetches::<S>(R) } {
                        ahead.turn::<S, P>(s, Self::TURN_LINES);
                    }
                    Self::add_half(s, &mut dots, &mut rows, &panels.all(), 0, &table, ahead);
                    if const { *C::BLOCKS.start() == HALF } && is_short {
                        Self::fold(s, totals, dots, &rows, (layout, zero), &groups.all());
                        groups.advance(if layout.group == HALF { layout.group_bytes() } else { 0 });
                        dots = Self::start_block(s, &mut rows);
                    }
                    Self::add_half(s, &mut dots, &mut rows, &panels.all(), 1, &table, ahead);
                    panels.advance(C::BITS);
                    k += CODE_RUN;
                    if *C::BLOCKS.end() <= CODE_RUN || k & (block - 1) == 0 || k == depth {
                        break;
                    }
                }
                Self::fold(s, totals, dots, &rows, (layout, zero), &groups.all());
                groups.advance(if k & (layout.group - 1) == 0 { layout.group_bytes() } else { 0 });
            }
        }
        *totals
    }

    /// # Safety
    /// The rows are at a header.
    #[inline(always)]
    unsafe fn start_block<S: Simd, const R: usize, const P: usize>(
        s: S,
        rows: &mut Rows<R>,
    ) -> [[S::I32; P]; R] {
        let mut dots = zeros::<S, R, P>(s);
        // SAFETY: as the caller promises.
        each!(r in R => { dots[r] = [s.splat_word(unsafe { *rows.starts[r].add(rows.word) }); P]; });
        rows.pass_header();
        dots
    }

    /// Adds the products of a run's first or second `half`.
    ///
    /// # Safety
    /// The rows have half a run's words, and the panels a run's lines.
    #[inline(always)]
    unsafe fn add_half<S: Simd, const R: usize, const P: usize>(
        s: S,
        dots: &mut [[S::I32; P]; R],
        rows: &mut Rows<R>,
        panels: &[*const Line],
        half: usize,
        table: &[u8; 16],
        prefetch: &mut Prefetch,
    ) {
        let first_step = half * HALF_QUADS;
        let odd = if S::WIDENS_BYTES && C::WIDE { HALF_QUADS } else { 0 };
        let (line, first_quad) = (first_step / C::QUADS * C::LINES, first_step % C::QUADS);
        // SAFETY: as the caller promises.
        unsafe {
            let add = inlined(
                #[inline(always)]
                |dot, bytes, r: usize, quad: usize| {
                    let x = rows.starts[r].add(rows.word + quad);
                    if const { C::WIDE } {
                        s.dot::<true>(dot, bytes, [*x, *x.add(odd)])
                    } else {
                        s.dot::<false>(dot, bytes, [*x; 2])
                    }
                },
            );
            if const { Self::goes_by_panel::<S>(R) } {
                unroll!(p in 4 below P => {
                    unroll!(quad in 4 below HALF_QUADS => {
                        let bytes = C::read(s, panels[p].add(line), first_quad + quad, table);
                        dots[0][p] = add(dots[0][p], bytes, 0, quad);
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
                    accumulate::<S, false, R, P>(s, sums,
                        always_inline!(|p| {
                            C::read(s, panels[p].add(line), first_quad + quad, table)
                        }),
                        always_inline!(|dot, bytes, r| add(dot, bytes, r, quad)),
                    );
                    if const { Self::widens_early::<S>() }
                        && (quad + 1).is_multiple_of(Self::SHORT_QUADS)
                    {
                        each!(r in R => { each!(p in P => {
                            dots[r][p] = s.add_words(dots[r][p], s.widen_dot(short[r][p]));
                        }); });
                        *short = zeros::<S, R, P>(s);
                    }
                });
            }
        }
        rows.word += HALF_QUADS + odd;
        // Once a turn, or the compiler keeps a pointer for each row as well.
        if line + first_quad > 0 {
            rows.word = opaque(rows.word);
        }
    }

    /// Adds a block's dot products to the totals, with the scales at `groups`.
    ///
    /// # Safety
    /// The rows have had a header, and each panel has such scales.
    #[inline(always)]
    unsafe fn fold<S: Simd, const R: usize, const P: usize>(
        s: S,
        totals: &mut [[S::F32; P]; R],
        dots: [[S::I32; P]; R],
        rows: &Rows<R>,
        (layout, zero): (ScaleLayout, u8),
        groups: &[*const u8],
    ) {
        // SAFETY: as the caller promises. Any three words are a valid `XHeader`.
        unsafe {
            let x = |r: usize| *rows.starts[r].add(rows.header).cast::<XHeader>();
            let add_bias = inlined(
                #[inline(always)]
                |total, r: usize, centre| s.mul_add(centre, s.splat(x(r).sum), total),
            );
            let add_dot = inlined(
                #[inline(always)]
                |total, r: usize, p: usize, scale| {
                    let is_wide = const { Self::has_wide_sums::<S>() };
                    let dot =
                        s.dot_total(if is_wide { dots[r][p] } else { s.widen_dot(dots[r][p]) });
                    s.mul_add(s.mul(scale, s.splat(x(r).step)), dot, total)
                },
            );
            let biased = const { !C::LOOKS_UP } && layout.biased;
            if const { has_wide_tiles::<S>() } {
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
