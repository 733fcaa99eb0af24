//! Making a panel of dense weights from a matrix in either order.

use super::dense::DenseLayout;
use super::skewed::Skewed;
use crate::ahead::Ahead;
use crate::element::{Dtype, Floats};
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line};
use crate::unroll::unroll;

/// What [`Simd::transpose`] takes of each row.
pub const TRANSPOSED_BYTES: usize = 32;

/// A row-major matrix of floats, at any alignment.
#[derive(Clone, Copy)]
pub struct Unpacked<'a> {
    pub bytes: &'a [u8],
    pub dtype: Dtype,
    /// In bytes.
    pub stride: usize,
}

impl<'a> Unpacked<'a> {
    /// Rows start `stride` elements apart.
    #[inline(always)]
    pub fn new(floats: Floats<'a>, stride: usize) -> Self {
        let dtype = floats.dtype();
        Self { bytes: floats.bytes(), dtype, stride: stride * dtype.bytes() }
    }

    /// Leaves out the first `rows` rows, and the first `elements` of the others.
    #[inline(always)]
    pub fn skip(self, rows: usize, elements: usize) -> Self {
        Self { bytes: &self.bytes[rows * self.stride + elements * self.dtype.bytes()..], ..self }
    }

    #[inline(always)]
    pub fn holds(self, rows: usize, elements: usize) -> bool {
        (rows - 1) * self.stride + elements * self.dtype.bytes() <= self.bytes.len()
    }
}

/// Fills a panel from `columns` rows of `from`, each with one column's `depth` weights. It
/// prefetches as many bytes from `ahead` as it reads.
pub fn pack_rows(
    cpu: Cpu,
    from: Unpacked<'_>,
    (columns, depth): (usize, usize),
    ahead: &mut Ahead,
    out: &mut [Line],
) {
    let row_bytes = depth * from.dtype.bytes();
    let out = &mut out[..row_bytes.div_ceil(4)];
    in_steps((from.bytes, from.stride), (columns, row_bytes), out, |bytes, stride, out| {
        transpose(cpu, Unpacked { bytes, stride, ..from }, ahead, out)
    });
}

/// Fills `out` by `transpose(bytes, stride, steps)`, which makes `LINES` lines of each
/// [`TRANSPOSED_BYTES`] of 16 rows.
#[inline(always)]
pub(super) fn in_steps<const LINES: usize>(
    (bytes, stride): (&[u8], usize),
    (columns, row_bytes): (usize, usize),
    out: &mut [Line],
    mut transpose: impl FnMut(&[u8], usize, &mut [[Line; LINES]]),
) {
    let whole = if columns == LANES { row_bytes / TRANSPOSED_BYTES } else { 0 };
    let (steps, edge) = out.split_at_mut(LINES * whole);
    transpose(bytes, stride, steps.as_chunks_mut().0);

    // Missing rows and the rows' ends go through a copy, which pads them with zeros.
    for (out, start) in
        edge.chunks_mut(LINES).zip((whole * TRANSPOSED_BYTES..).step_by(TRANSPOSED_BYTES))
    {
        let (mut copy, mut lines) = ([[0; TRANSPOSED_BYTES]; LANES], [[Line::default(); LINES]]);
        let len = TRANSPOSED_BYTES.min(row_bytes - start);
        for (row, copy) in copy[..columns].iter_mut().enumerate() {
            copy[..len].copy_from_slice(&bytes[row * stride + start..][..len]);
        }
        transpose(copy.as_flattened(), TRANSPOSED_BYTES, &mut lines);
        out.copy_from_slice(&lines[0][..out.len()]);
    }
}

/// Fills `out` from 16 rows.
#[inline(never)]
fn transpose(cpu: Cpu, from: Unpacked<'_>, ahead: &mut Ahead, out: &mut [[Line; 8]]) {
    assert!(out.is_empty() || from.holds(LANES, out.len() * TRANSPOSED_BYTES / from.dtype.bytes()));
    let (rows, stride, steps) = (from.bytes.as_ptr(), from.stride, out.len());
    let skewed = Skewed { rows, stride, steps, out: out.as_mut_ptr(), mask: usize::MAX };
    crate::with_dtype!(T = from.dtype => vectorised!(s = cpu => {
        let mut next = *ahead;
        for turn in 0..steps + Skewed::lag(s) {
            // SAFETY: as checked.
            unroll!(part in 2 => { unsafe { skewed.pack::<_, T>(s, turn, part, &mut next) }; });
        }
        *ahead = next;
    }));
}

/// Fills a panel from `depth` rows of `from`, each with one k's weights.
pub fn pack_columns(
    cpu: Cpu,
    from: Unpacked<'_>,
    (columns, depth): (usize, usize),
    out: &mut [Line],
) {
    crate::with_dtype!(T = from.dtype => {
        let done = match columns {
            LANES => vectorised!(s = cpu => gather::<_, T>(s, from, depth, out)),
            _ => 0,
        };
        out[done / T::PER_LINE..depth.div_ceil(T::PER_LINE)].fill(Line::default());
        let (out, size) = (bytemuck::cast_slice_mut::<_, u8>(out), size_of::<T>());
        for k in done..depth {
            for (column, weight) in from.skip(k, 0).bytes[..columns * size].chunks_exact(size).enumerate() {
                out[T::position(k, column) * size..][..size].copy_from_slice(weight);
            }
        }
    });
}

/// Copies the k that fill whole lines of a 16-column panel, and returns how many those are.
#[inline(always)]
fn gather<S: Simd, T: DenseLayout>(
    s: S,
    from: Unpacked<'_>,
    depth: usize,
    out: &mut [Line],
) -> usize {
    assert!(depth == 0 || from.holds(depth, LANES));
    for (index, out) in out[..depth / T::PER_LINE].iter_mut().enumerate() {
        let first = from.bytes.as_ptr().wrapping_add(index * T::PER_LINE * from.stride);
        // SAFETY: as checked, and any bits are a float.
        let row =
            |k: usize| unsafe { first.add(k * from.stride).cast::<[T; LANES]>().read_unaligned() };
        if const { T::SHARES_WORDS } {
            // A bf16 is the upper half of its f32.
            let (first, second) =
                (s.as_words(T::load(s, &row(0))), s.as_words(T::load(s, &row(1))));
            *out = s.line(s.or(first, s.shift_right(second, 16)));
        } else {
            let out = T::in_lines_mut(std::slice::from_mut(out)).as_chunks_mut().0;
            unroll!(k in 2 below T::PER_LINE => { out[k] = row(k); });
        }
    }
    depth / T::PER_LINE * T::PER_LINE
}
