//! Many rows of `Int8` on Arm, by `sdot` or by i8mm's `smmla`, with the integer kernel's
//! arithmetic.
//!
//! A tile takes half a panel at a time, so that its totals fit in registers beside its sums. Its
//! rows are first *staged*: copied in the form that the instruction takes, once for all panels.

mod sub_scaled;

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::MaybeUninit;
use std::ptr;

use crate::isa::{HasI8mm, Neon, Simd};
use crate::layout::{Coded, Quantizing, XHeader};
use crate::line::{Line, SPAN};
use crate::tile::dots::XCursor;
use crate::tile::rectangle::{Pass, Rectangle};
use crate::tile::step::as_floats;
use crate::tile::{Kernel, Operands, Reads, TileSet, tiles};
use crate::unroll::{always_inline, unroll};
use sub_scaled::StagedSubScaled;

type S = Neon<true>;

/// A register for each of four rows. For `smmla`, see [`StagedKernel::arrange`].
type Four = [uint32x4_t; 4];

/// The k in one turn of the inner loop: the shortest sub-block.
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

pub(super) fn tiles(s: S, i8mm: Option<HasI8mm>, quantizing: &Quantizing) -> TileSet {
    macro_rules! of {
        ($kernel:ty) => {
            tiles!(s: S, $kernel, [1 =>, 2 => 1, 3 => 1, 4 => 1])
        };
    }
    match (i8mm, quantizing.sub_blocks) {
        (None, None) => of!(StagedKernel<false>),
        (None, Some(_)) => of!(StagedSubScaled<false>),
        (Some(_), None) => of!(StagedKernel<true>),
        (Some(_), Some(_)) => of!(StagedSubScaled<true>),
    }
}

/// With `MATRICES` it uses i8mm.
struct StagedKernel<const MATRICES: bool>;

impl<const MATRICES: bool> Kernel<S> for StagedKernel<MATRICES> {
    const READS: Reads = Reads { in_eights: MATRICES, ..Reads::new(8, TURN, Operands::Integers) };

    #[inline(always)]
    unsafe fn multiply<const R: usize, const P: usize>(s: S, tiles: &mut Rectangle<'_>) {
        const { assert!(R <= 4 && P == 1) };
        let (Some(&coded), Some(quantizing)) = (tiles.coded, tiles.quantizing) else { return };
        assert!(!quantizing.widened && quantizing.block >= TURN);
        let (mut staged, mut staged_for) = ([const { MaybeUninit::uninit() }; _], None);
        // SAFETY: the strip holds each tile, and its rows are staged before they are read.
        unsafe {
            tiles.for_each::<S, true, R, P>(s, always_inline!(|pass| {
            if staged_for.replace(pass.x) != Some(pass.x) {
                Self::stage::<R>(s, quantizing.block, &pass, &mut staged);
            }
            let span = Span { coded, block: quantizing.block, x: &staged };
            let mut totals = [[s.splat_word(0); P]; R];
            unroll!(half in 2 => { Self::place_half(&mut totals, Self::sum_half::<R>(s, &span, &pass, half), half); });
            as_floats(s, totals)
        }))
        }
    }
}

/// What both halves of a pass read.
struct Span<'a> {
    coded: Coded<'a>,
    block: usize,
    x: &'a Staged,
}

impl<const MATRICES: bool> StagedKernel<MATRICES> {
    /// `smmla` takes two rows in one register. So for each pair of rows, this puts their first
    /// halves in one register and their second halves in the next. It is its own inverse.
    #[inline(always)]
    fn arrange(rows: Four) -> Four {
        if !MATRICES {
            return rows;
        }
        let [[a, b], [c, d]] = [zip_halves(rows[0], rows[1]), zip_halves(rows[2], rows[3])];
        [a, b, c, d]
    }

    /// For a `Four` with one number for each row. `arrange` makes each pair of its registers equal,
    /// so this uses the first of the pair twice, and frees the second.
    #[inline(always)]
    fn without_twins(four @ [first, _, second, _]: Four) -> Four {
        if MATRICES { [first, first, second, second] } else { four }
    }

    /// How many registers of a `Four` hold `rows` rows.
    const fn registers(rows: usize) -> usize {
        if MATRICES { rows.next_multiple_of(2) } else { rows }
    }

    /// Puts two quarters of each row in their place in the tile.
    #[inline(always)]
    fn place_half<const R: usize, const P: usize>(
        tile: &mut [[Four; P]; R],
        quarters: [Four; 2],
        half: usize,
    ) {
        unroll!(quarter in 2 => {
            let rows = Self::arrange(quarters[quarter]);
            unroll!(r in 4 below R => { tile[r][0][2 * half + quarter] = rows[r]; });
        });
    }

    /// Repeats a value for each of four columns, such as their scales, to match the accumulators'
    /// order.
    #[inline(always)]
    fn by_column(panel: Four, quarter: usize) -> Four {
        Self::arrange([panel[quarter]; 4])
    }

    /// Each row's next word in all of its lanes. The last row stands in for any that are missing.
    ///
    /// # Safety
    /// The rows have that word.
    #[inline(always)]
    unsafe fn next_number<const R: usize>(s: S, rows: &mut XCursor<R>) -> MaybeUninit<Four> {
        let mut four = s.splat_word(0);
        // SAFETY: as the caller promises.
        unroll!(r in 4 => { four[r] = unsafe { vld1q_dup_u32(rows.starts[r.min(R - 1)].add(rows.word)) }; });
        rows.word += 1;
        MaybeUninit::new(Self::without_twins(Self::arrange(four)))
    }

    /// The same for each row's next turn of k.
    ///
    /// # Safety
    /// The rows have those.
    #[inline(always)]
    unsafe fn next_turn<const R: usize>(s: S, rows: &mut XCursor<R>) -> MaybeUninit<Four> {
        let mut four = s.splat_word(0);
        // SAFETY: as the caller promises.
        unroll!(r in 4 => { four[r] = unsafe { vld1q_u32(rows.starts[r.min(R - 1)].add(rows.word)) }; });
        rows.word += TURN / 4;
        MaybeUninit::new(Self::arrange(four))
    }

    /// Starts the dot products from `seeds`. Each is loaded twice, because copying a register would
    /// take a vector pipe, and a load does not.
    #[inline(always)]
    fn seeded<const R: usize>(s: S, seeds: &Four) -> [Four; 2] {
        let mut sums = [s.splat_word(0); 2];
        unroll!(r in 4 below Self::registers(R) => {
            // SAFETY: it is a reference.
            unroll!(quarter in 2 => { sums[quarter][r] = unsafe { ptr::read_volatile(&seeds[r]) }; });
        });
        sums
    }

    /// # Safety
    /// The pass is one of a checked strip's.
    #[inline(always)]
    unsafe fn stage<const R: usize>(s: S, block: usize, pass: &Pass, staged: &mut Staged) {
        // SAFETY: as the caller promises. A span has no more turns, or blocks, than `Staged` holds.
        unsafe {
            let (mut rows, mut out) = (XCursor::<R>::new(pass.x), staged.as_mut_ptr());
            for k in (0..pass.depth).step_by(TURN) {
                if k & (block - 1) == 0 {
                    unroll!(field in 3 => { *out.add(field) = Self::next_number(s, &mut rows); });
                    out = out.add(XHeader::WORDS);
                }
                *out = Self::next_turn(s, &mut rows);
                out = out.add(1);
            }
        }
    }

    /// The totals of two of the panel's quarters.
    ///
    /// # Safety
    /// The pass is one of a checked strip's, and its rows are staged.
    #[inline(always)]
    unsafe fn sum_half<const R: usize>(
        s: S,
        span: &Span<'_>,
        pass: &Pass,
        half: usize,
    ) -> [Four; 2] {
        let Pass { depth, mut panels, scales: mut groups, mut prefetch, .. } = *pass;
        let (layout, mut x) = (span.coded.scales.layout, span.x.as_ptr().cast::<Four>());
        let (mut totals, mut k) = ([s.splat(0.0); 2], 0);
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            while k < depth {
                let header = &*x.cast::<Header>();
                let mut sums = Self::seeded::<R>(s, &header.seeds);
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
            s.as_float(Self::by_column(s.as_words(panel), 2 * half + quarter))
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
