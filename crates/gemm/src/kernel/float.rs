//! The float micro-kernel: weights decoded to f32, one fused multiply-add for each, in order of k.

use std::slice;

use super::step::{Prefetch, SPARSE_LINES, accumulate, as_floats, opaque, unroll, zeros};
use super::tiling::{MAX_SHORT_ROWS, Tiling, up_to};
use super::{Kernel, Strip, Targets, Tiles};
use crate::format::{BLOCK, Format};
use crate::isa::Simd;
use crate::lines::Line;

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

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Panels,
    Trimmed,
    Blocks,
}

impl Shape {
    #[inline(always)]
    const fn x_per_panel(self) -> usize {
        if matches!(self, Self::Blocks) { BLOCK } else { 0 }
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
    shape: Shape,
    tiles: &Tiles<'_>,
) {
    let Strip { x, weights, panels, depth, resume, .. } = *tiles.strip;
    assert!(shape != Shape::Trimmed || (P, panels) == (2, 2));
    let Targets { partial, last } = &tiles.strip.targets;
    let (first_x, first_w) = tiles.starts::<R, P>(
        (panels - 1) * shape.x_per_panel() + depth,
        format.lines(depth.next_multiple_of(F::PER_LINE)),
    );
    tiles.for_each::<S, R, P>(
        #[inline(always)]
        |place, mut prefetch| {
            let upper_x =
                first_x.wrapping_add(place.row * x.stride + place.panel * shape.x_per_panel());
            let mut cursor = Cursor {
                x: upper_x,
                lower_x: upper_x.wrapping_add(MAX_SHORT_ROWS * x.stride),
                x_stride: x.stride,
                x_per_panel: place.spacing * shape.x_per_panel(),
                w: first_w.wrapping_add(place.panel * weights.stride),
                w_stride: place.spacing * weights.stride,
                shape,
            };
            let mut left = depth;
            while left > 0 {
                if left <= BLOCK {
                    last.prefetch::<S, R, P>(s, place);
                }
                // SAFETY: `starts` has checked `depth` words of each row, and their lines in each panel.
                let mut block =
                    unsafe { cursor.sum::<S, F, R, P>(s, format, left.min(BLOCK), &mut prefetch) };
                if resume || left < depth {
                    partial.add_to(s, place, &mut block);
                }
                left = left.saturating_sub(BLOCK);
                (if left == 0 { last } else { partial }).store(s, place, block);
            }
        },
    );
}

/// A place in the rows of `x` and in the panels.
#[derive(Clone, Copy)]
struct Cursor {
    x: *const u32,
    /// A tall tile's other rows. Both halves share their offsets, or the registers would run out.
    lower_x: *const u32,
    x_stride: usize,
    x_per_panel: usize,
    w: *const Line,
    w_stride: usize,
    shape: Shape,
}

impl Cursor {
    /// Sums the next `depth` values of k, at most a block, from zero.
    ///
    /// # Safety
    /// `R` rows and `P` panels have `depth` more values of k.
    #[inline(always)]
    unsafe fn sum<S: Simd, F: Format, const R: usize, const P: usize>(
        &mut self,
        s: S,
        format: F,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> [[S::F32; P]; R] {
        let mut sums = zeros(s);
        let mut left = depth;
        // SAFETY: the loops walk no further than `depth`.
        unsafe {
            loop {
                let header_lines = format.header_lines();
                let mut headers =
                    [format.header(s, slice::from_raw_parts(self.w, header_lines)); P];
                for p in 1..P {
                    headers[p] = format.header(
                        s,
                        slice::from_raw_parts(self.w.add(p * self.w_stride), header_lines),
                    );
                }
                if header_lines > 0 {
                    self.w = self.w.add(header_lines);
                    prefetch.step(s, P, header_lines);
                }
                let group = if F::IS_DENSE { left } else { left.min(format.group()) };
                let turns = group / step::<F, R>();
                // Only the tiles that take many rows of f32 are worth compiling a second loop for.
                if const { F::PER_LINE == 1 && (R >= 5 || R * P >= 20) } && prefetch.is_sparse() {
                    self.turn::<S, F, R, P>(s, &mut sums, &headers, turns, prefetch, SPARSE_LINES);
                } else {
                    self.turn::<S, F, R, P>(s, &mut sums, &headers, turns, prefetch, 1);
                }
                for k in 0..opaque(group % step::<F, R>()) {
                    self.add::<S, F, R, P>(s, &mut sums, &headers, k);
                }
                left -= group;
                if left == 0 {
                    break;
                }
            }
        }
        as_floats(s, sums)
    }

    /// The inner loop. It prefetches once for every `lines` that it reads of a panel.
    ///
    /// # Safety
    /// The rows and panels reach `turns` steps on, within one group.
    #[inline(always)]
    unsafe fn turn<S: Simd, F: Format, const R: usize, const P: usize>(
        &mut self,
        s: S,
        sums: &mut [[S::I32; P]; R],
        headers: &[F::Header<S>; P],
        turns: usize,
        prefetch: &mut Prefetch,
        lines: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            for _ in 0..turns {
                unroll!(k in step::<F, R>() => {
                    if k.is_multiple_of(lines * F::PER_LINE) {
                        prefetch.step(s, P, lines);
                    }
                    self.add::<S, F, R, P>(s, sums, headers, k);
                });
                (self.x, self.w) =
                    (self.x.add(step::<F, R>()), self.w.add(step::<F, R>() / F::PER_LINE));
                self.lower_x = self.lower_x.wrapping_add(step::<F, R>()).map_addr(opaque);
            }
        }
    }

    /// Adds the products `k` places on.
    ///
    /// # Safety
    /// The rows and panels reach that far, within one group.
    #[inline(always)]
    unsafe fn add<S: Simd, F: Format, const R: usize, const P: usize>(
        self,
        s: S,
        sums: &mut [[S::I32; P]; R],
        headers: &[F::Header<S>; P],
        k: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            accumulate(
                s,
                self.shape == Shape::Trimmed,
                sums,
                #[inline(always)]
                |p| {
                    F::decode(
                        s,
                        headers[p],
                        &*self.w.add(p * self.w_stride + k / F::PER_LINE),
                        k % F::PER_LINE,
                    )
                },
                #[inline(always)]
                |sum, weights, r, p| {
                    let row = match r.checked_sub(MAX_SHORT_ROWS) {
                        None => self.x.add(r * self.x_stride),
                        Some(r) => self.lower_x.add(r * self.x_stride),
                    };
                    let x = s.splat(*row.add(p * self.x_per_panel + k).cast());
                    s.as_words(s.mul_add(x, weights, s.as_float(sum)))
                },
            );
        }
    }
}

/// Decodes the start of `packed` into one f32 line for each k of `decoded`.
pub(crate) fn decode_block<S: Simd, F: Format>(
    s: S,
    format: F,
    packed: &[Line],
    decoded: &mut [Line],
) {
    s.enter(
        #[inline(always)]
        move || {
            let mut packed = packed;
            for group in decoded.chunks_mut(format.group()) {
                let header = format.header(s, packed);
                let lines = &packed[format.header_lines()..];
                packed = &lines[group.len() / F::PER_LINE..];
                for (out, line) in group.chunks_exact_mut(F::PER_LINE).zip(lines) {
                    unroll!(k in F::PER_LINE => {
                        out[k] = s.to_line(F::decode(s, header, line, k));
                    });
                }
            }
        },
    );
}
