//! The float kernels' inner step: weights decoded to f32, and one fused multiply-add for each.

use std::cell::Cell;
use std::slice;

use super::step::{Offsets, accumulate, opaque};
use super::{Place, Strided};
use crate::format::{BLOCK, Format};
use crate::isa::Simd;
use crate::lines::Line;

/// What sets a kernel's tiles apart. It is a constant wherever it is tested.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    Panels,
    Trimmed,
    Blocks,
    Decoding(Strided<'a, Cell<Line>>),
}

impl Shape<'_> {
    #[inline(always)]
    pub(super) const fn x_per_panel(self) -> usize {
        if matches!(self, Self::Blocks) { BLOCK } else { 0 }
    }
}

/// The same k in each of a tile's rows or panels.
struct Runs<T> {
    first: *const T,
    offsets: Offsets,
}

impl<T> Runs<T> {
    #[inline(always)]
    fn new(Strided { data, stride }: Strided<'_, T>, run: usize, spacing: usize) -> Self {
        let first = data.as_ptr().wrapping_add(run * stride);
        Self { first, offsets: Offsets::new::<T>(spacing * stride) }
    }

    #[inline(always)]
    fn all(&self) -> [*const T; Offsets::RUNS] {
        self.offsets.runs(self.first)
    }

    /// Opaque, or the compiler keeps a pointer for each run, and some of them on the stack.
    #[inline(always)]
    fn advance(&mut self, count: usize) {
        self.first = self.first.wrapping_add(count).map_addr(opaque);
    }
}

/// A tile's place along k.
pub(super) struct Cursor<'a> {
    x: Runs<u32>,
    /// A tall tile's other rows.
    lower_x: Runs<u32>,
    x_per_panel: usize,
    weights: Runs<Line>,
    decoded: Runs<Cell<Line>>,
    shape: Shape<'a>,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(super) fn new(
        x: Strided<'a, u32>,
        weights: Strided<'a, Line>,
        shape: Shape<'a>,
        Place { row, panel, spacing }: Place,
    ) -> Self {
        let rows = |row: usize| {
            let rows = Runs::new(x, row, 1);
            Runs { first: rows.first.wrapping_add(panel * shape.x_per_panel()), ..rows }
        };
        let decoded = match shape {
            Shape::Decoding(lines) => lines,
            _ => Strided { data: &[], stride: 0 },
        };
        Self {
            x: rows(row),
            lower_x: rows(row + Offsets::RUNS),
            x_per_panel: spacing * shape.x_per_panel(),
            weights: Runs::new(weights, panel, spacing),
            decoded: Runs::new(decoded, panel, spacing),
            shape,
        }
    }

    #[inline(always)]
    pub(super) fn is_decoding(&self) -> bool {
        matches!(self.shape, Shape::Decoding(_))
    }

    /// Reads each panel's header, and moves past it.
    ///
    /// # Safety
    /// A group starts here, in each of `P` panels.
    #[inline(always)]
    pub(super) unsafe fn headers<S: Simd, F: Format, const P: usize>(
        &mut self,
        s: S,
        format: F,
    ) -> [F::Header<S>; P] {
        let (panels, lines) = (self.weights.all(), format.header_lines());
        // SAFETY: as the caller promises.
        let header = |p: usize| unsafe { slice::from_raw_parts(panels[p], lines) };
        let mut headers = [format.header(s, header(0)); P];
        for p in 1..P {
            headers[p] = format.header(s, header(p));
        }
        self.weights.first = self.weights.first.wrapping_add(lines);
        headers
    }

    /// Moves on by `depth` values of k, which fill whole lines.
    #[inline(always)]
    pub(super) fn advance<F: Format>(&mut self, depth: usize) {
        self.x.advance(depth);
        self.lower_x.advance(depth);
        self.weights.advance(depth / F::PER_LINE);
        self.decoded.advance(depth);
    }

    /// Worked out once for several k, or the kernels take a third longer to compile.
    #[inline(always)]
    pub(super) fn operands(&self) -> Operands<'a> {
        let Self { ref x, ref lower_x, x_per_panel, ref weights, ref decoded, shape } = *self;
        let ([r0, r1, r2, r3, r4, r5], [r6, r7, r8, r9, r10, r11]) = (x.all(), lower_x.all());
        let rows = [r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, r10, r11];
        Operands { rows, x_per_panel, panels: weights.all(), decoded: decoded.all(), shape }
    }
}

/// Where a cursor is in each row and each panel.
pub(super) struct Operands<'a> {
    rows: [*const u32; 2 * Offsets::RUNS],
    x_per_panel: usize,
    panels: [*const Line; Offsets::RUNS],
    decoded: [*const Cell<Line>; Offsets::RUNS],
    shape: Shape<'a>,
}

impl Operands<'_> {
    /// Adds the products `k` places on.
    ///
    /// # Safety
    /// `R` rows and `P` panels, and the decoded ones if any, reach that far, within one group.
    #[inline(always)]
    pub(super) unsafe fn add<S: Simd, F: Format, const R: usize, const P: usize>(
        &self,
        s: S,
        sums: &mut [[S::I32; P]; R],
        headers: &[F::Header<S>; P],
        k: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            accumulate(
                s,
                matches!(self.shape, Shape::Trimmed),
                sums,
                #[inline(always)]
                |p| {
                    let line = &*self.panels[p].add(k / F::PER_LINE);
                    let weights = F::decode(s, headers[p], line, k % F::PER_LINE);
                    if matches!(self.shape, Shape::Decoding(_)) {
                        (*self.decoded[p].add(k)).set(s.to_line(weights));
                    }
                    weights
                },
                #[inline(always)]
                |sum, weights, r, p| {
                    let x = s.splat(*self.rows[r].add(p * self.x_per_panel + k).cast());
                    s.as_words(s.mul_add(x, weights, s.as_float(sum)))
                },
            );
        }
    }
}
