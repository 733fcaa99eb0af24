//! Many rows of `Int8` on Arm, by `sdot` or by i8mm's `smmla`, with the integer kernel's arithmetic.
//!
//! A tile takes half a panel at a time, so that its totals fit in registers beside its sums. Its
//! rows are first *staged*: copied in the form that the instruction takes, once for all panels.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::MaybeUninit;
use std::ptr;

use crate::isa::{Neon, Simd};
use crate::layout::{Coded, Quantizing, XHeader};
use crate::line::{Line, SPAN};
use crate::tile::cover::{Pass, Tiles};
use crate::tile::integer::Rows;
use crate::tile::step::Runs;
use crate::tile::{Kernel, Operands, Reads, Strip, TileSet, tiles};
use crate::unroll::{always_inline, unroll};

type S = Neon<true>;

/// A register for each of four rows. For `smmla`, see [`StagedKernel::arrange`].
type Four = [uint32x4_t; 4];

/// The k in one turn of the inner loop: the shortest block.
const TURN: usize = 16;

/// Four rows' [`XHeader`]s, with each number in all of its row's lanes.
#[repr(C)]
struct Header {
    seeds: Four,
    steps: Four,
    sums: Four,
}

/// A span of four rows: for each block, a [`Header`] and then each turn's k.
type Staged = [MaybeUninit<Four>; SPAN / TURN * (XHeader::WORDS + 1)];

/// With `MATRICES` the CPU must have i8mm, and weights must have been unpacked as its matrices.
pub(super) fn tiles<const MATRICES: bool>(s: S) -> TileSet {
    tiles!(s: S, StagedKernel<MATRICES>, [1 =>, 2 => 1, 3 => 1, 4 => 1])
}

struct StagedKernel<const MATRICES: bool>;

impl<const MATRICES: bool> Kernel<S> for StagedKernel<MATRICES> {
    const READS: Reads = Reads { bits: 8, turn: TURN, operands: Operands::Integers };

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &Tiles<'_>) {
        const { assert!(R <= 4 && P == 1) };
        let strip = tiles.strip;
        let (Some(&coded), Some(quantizing)) = (strip.coded, strip.quantizing) else { return };
        assert!(!quantizing.widened && quantizing.block >= TURN);
        let (mut staged, mut staged_for) = ([const { MaybeUninit::uninit() }; _], None);
        // SAFETY: the strip holds the tile, and its rows are staged before they are read.
        tiles.for_each::<R, P>(always_inline!(|pass| unsafe {
            let rows = Some((pass.place.row, pass.span));
            if staged_for != rows {
                Self::stage::<R>(s, strip, quantizing, &pass, &mut staged);
                staged_for = rows;
            }
            let span = Span {
                coded,
                block: quantizing.block,
                groups: strip.scales::<S, 1>(s, &coded, &pass),
                x: &staged,
            };
            let mut totals = [[s.splat(0.0)]; R];
            unroll!(half in 2 => {
                let quarters = Self::sum_half::<R>(s, &span, &pass, half).map(Self::arrange);
                unroll!(r in 4 below R => {
                    totals[r][0][2 * half] = vreinterpretq_f32_u32(quarters[0][r]);
                    totals[r][0][2 * half + 1] = vreinterpretq_f32_u32(quarters[1][r]);
                });
            });
            strip.finish(s, &pass, totals);
        }));
    }
}

/// What both halves of a pass read.
struct Span<'a> {
    coded: Coded<'a>,
    block: usize,
    groups: Runs<u8>,
    x: &'a Staged,
}

impl<const MATRICES: bool> StagedKernel<MATRICES> {
    /// `smmla` takes two rows in a register. So of each two, this puts the first halves in one
    /// register and the second halves in the next. It is its own inverse.
    #[inline(always)]
    fn arrange(rows: Four) -> Four {
        if !MATRICES {
            return rows;
        }
        let [[a, b], [c, d]] = [zip_halves(rows[0], rows[1]), zip_halves(rows[2], rows[3])];
        [a, b, c, d]
    }

    /// For a `Four` that has one number for each row: `smmla`'s two registers are then equal, and
    /// one serves for both.
    #[inline(always)]
    fn without_twins(four @ [first, _, second, _]: Four) -> Four {
        if MATRICES { [first, first, second, second] } else { four }
    }

    /// How many registers of a `Four` hold `rows` rows.
    const fn registers(rows: usize) -> usize {
        if MATRICES { rows.next_multiple_of(2) } else { rows }
    }

    /// The last row stands in for any that are missing.
    ///
    /// # Safety
    /// The pass is one of the strip's.
    #[inline(always)]
    unsafe fn stage<const R: usize>(
        s: S,
        strip: &Strip<'_>,
        quantizing: Quantizing,
        pass: &Pass,
        staged: &mut Staged,
    ) {
        // SAFETY: as the caller promises. A span has no more turns, or blocks, than `Staged` holds.
        unsafe {
            let (rows, mut out) = (Rows::<R>::new(strip, quantizing, pass), staged.as_mut_ptr());
            let (mut word, mut k, mut four) = (rows.word, 0, s.splat_word(0));
            let mut push = |four: Four| {
                out.write(MaybeUninit::new(four));
                out = out.add(1);
            };
            let row = |r: usize| rows.starts[r.min(R - 1)];
            while k < pass.depth {
                if k & (quantizing.block - 1) == 0 {
                    unroll!(field in 3 => {
                        unroll!(r in 4 => { four[r] = vld1q_dup_u32(row(r).add(word + field)); });
                        push(Self::without_twins(Self::arrange(four)));
                    });
                    word += XHeader::WORDS;
                }
                unroll!(r in 4 => { four[r] = vld1q_u32(row(r).add(word)); });
                push(Self::arrange(four));
                (word, k) = (word + TURN / 4, k + TURN);
            }
        }
    }

    /// The totals of two of the panel's quarters.
    ///
    /// # Safety
    /// The pass is one of the strip's, and its rows are staged.
    #[inline(always)]
    unsafe fn sum_half<const R: usize>(
        s: S,
        span: &Span<'_>,
        pass: &Pass,
        half: usize,
    ) -> [Four; 2] {
        let Pass { depth, mut panels, mut prefetch, .. } = *pass;
        let (layout, mut groups, mut x) =
            (span.coded.scales.layout, span.groups, span.x.as_ptr().cast::<Four>());
        let (mut totals, mut k) = ([s.splat(0.0); 2], 0);
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            while k < depth {
                let (header, mut sums) = (&*x.cast::<Header>(), [s.splat_word(0); 2]);
                // Copying a register would take a vector pipe, which loading it again does not.
                unroll!(r in 4 below Self::registers(R) => {
                    sums[0][r] = ptr::read_volatile(&header.seeds[r]);
                    sums[1][r] = ptr::read_volatile(&header.seeds[r]);
                });
                x = x.add(XHeader::WORDS);
                loop {
                    if half == 0 {
                        prefetch.turn::<S, 1>(s, 1);
                    }
                    Self::add_turn::<R>(s, &mut sums, *x, panels.all()[0], half);
                    panels.advance(TURN / 4);
                    (x, k) = (x.add(1), k + TURN);
                    if k & (span.block - 1) == 0 || k == depth {
                        break;
                    }
                }
                Self::fold(s, &mut totals, (sums, header), &span.coded, groups.all()[0], half);
                groups.advance(if k & (layout.group - 1) == 0 { layout.group_bytes() } else { 0 });
            }
        }
        [s.as_words(totals[0]), s.as_words(totals[1])]
    }

    /// Adds a block's sums to the totals.
    ///
    /// # Safety
    /// The block's scales are at `group`.
    #[inline(always)]
    unsafe fn fold(
        s: S,
        totals: &mut [[float32x4_t; 4]; 2],
        (sums, header): ([Four; 2], &Header),
        coded: &Coded<'_>,
        group: *const u8,
        half: usize,
    ) {
        let by_row = |four: Four| s.as_float(Self::without_twins(four));
        let by_column = |panel: [float32x4_t; 4], quarter: usize| {
            s.as_float(Self::arrange([s.as_words(panel)[2 * half + quarter]; 4]))
        };
        // SAFETY: as the caller promises.
        let read = |place: usize| unsafe { coded.scales.layout.read(s, group, place) };
        let scale = read(0);
        if coded.scales.layout.biased {
            let centre = s.mul_add(scale, s.splat(coded.zero.into()), read(1));
            unroll!(quarter in 2 => {
                let total = &mut totals[quarter];
                *total = s.mul_add(by_column(centre, quarter), by_row(header.sums), *total);
            });
        }
        unroll!(quarter in 2 => {
            let factor = s.mul(by_column(scale, quarter), by_row(header.steps));
            let dot = s.dot_total(sums[quarter]);
            totals[quarter] = s.mul_add(factor, dot, totals[quarter]);
        });
    }

    /// # Safety
    /// The panel has a turn's lines, and the CPU the instruction.
    #[inline(always)]
    unsafe fn add_turn<const R: usize>(
        s: S,
        sums: &mut [Four; 2],
        x: Four,
        panel: *const Line,
        half: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            Self::add_line::<R, 0>(s, sums, x, panel, half);
            Self::add_line::<R, 1>(s, sums, x, panel, half);
            Self::add_line::<R, 2>(s, sums, x, panel, half);
            Self::add_line::<R, 3>(s, sums, x, panel, half);
        }
    }

    /// # Safety
    /// As for `add_turn`.
    #[inline(always)]
    unsafe fn add_line<const R: usize, const LINE: usize>(
        s: S,
        sums: &mut [Four; 2],
        x: Four,
        panel: *const Line,
        half: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            unroll!(quarter in 2 => {
                let weights = s.words(&*panel.add(LINE))[2 * half + quarter];
                unroll!(r in 4 below Self::registers(R) => {
                    let sum = &mut sums[quarter][r];
                    if !MATRICES {
                        asm!(
                            ".arch_extension dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                            inout(vreg) *sum, in(vreg) weights, in(vreg) x[r], const LINE,
                            options(nostack, preserves_flags),
                        );
                    } else if r % 2 == LINE % 2 {
                        asm!(
                            ".arch_extension i8mm", "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                            inout(vreg) *sum, in(vreg) x[r / 2 * 2 + LINE / 2], in(vreg) weights,
                            options(nostack, preserves_flags),
                        );
                    }
                });
            });
        }
    }
}

/// The lower halves of `a` and `b`, and their upper halves.
#[inline(always)]
fn zip_halves(a: uint32x4_t, b: uint32x4_t) -> [uint32x4_t; 2] {
    let (lower, upper);
    // SAFETY: shuffles of registers. The compiler makes two moves of each intrinsic.
    unsafe {
        asm!("zip1 {:v}.2d, {:v}.2d, {:v}.2d", lateout(vreg) lower, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
        asm!("zip2 {:v}.2d, {:v}.2d, {:v}.2d", lateout(vreg) upper, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    [lower, upper]
}
