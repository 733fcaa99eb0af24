//! Making a panel of dense weights from a matrix in either order.

use super::dense::DenseLayout;
use crate::element::{Floats, typed};
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line, cast, cast_mut};
use crate::unroll::unroll;

/// Fills a panel from `columns` rows of `data`, each with one column's `depth` weights.
pub(crate) fn pack_rows(
    cpu: Cpu,
    data: Floats<'_>,
    stride: usize,
    (columns, depth): (usize, usize),
    out: &mut [Line],
) {
    typed!(Floats(data) = data => {
        let done = match columns {
            LANES => vectorised!(s = cpu => transpose(s, data, stride, depth, out)),
            _ => 0,
        };
        place(data, (stride, 1), (columns, done..depth), out);
    });
}

/// Fills a panel from `depth` rows of `data`, each with one k's weights.
pub(crate) fn pack_columns(
    cpu: Cpu,
    data: Floats<'_>,
    stride: usize,
    (columns, depth): (usize, usize),
    out: &mut [Line],
) {
    typed!(Floats(data) = data => {
        let done = match columns {
            LANES => vectorised!(s = cpu => gather(s, data, stride, depth, out)),
            _ => 0,
        };
        place(data, (1, stride), (columns, done..depth), out);
    });
}

/// One weight at a time, for the edges. `ks` starts at a whole line.
fn place<T: DenseLayout>(
    data: &[T],
    (column_stride, k_stride): (usize, usize),
    (columns, ks): (usize, std::ops::Range<usize>),
    out: &mut [Line],
) {
    out[ks.start / T::PER_LINE..ks.end.div_ceil(T::PER_LINE)].fill(Line::default());
    for k in ks {
        for column in 0..columns {
            cast_mut(out)[T::position(k, column)] = data[column * column_stride + k * k_stride];
        }
    }
}

/// Returns how many k it has done.
#[inline(always)]
fn gather<S: Simd, T: DenseLayout>(
    _: S,
    data: &[T],
    stride: usize,
    depth: usize,
    out: &mut [Line],
) -> usize {
    for (index, out) in out[..depth / T::PER_LINE].iter_mut().enumerate() {
        let mut line = [Line::default()];
        unroll!(k in 2 below T::PER_LINE => {
            let row = &data[(index * T::PER_LINE + k) * stride..][..LANES];
            for column in 0..LANES {
                cast_mut(&mut line)[T::position(k, column)] = row[column];
            }
        });
        *out = line[0];
    }
    depth / T::PER_LINE * T::PER_LINE
}

/// Takes four words of each row at a time. Loads put four rows in the quarters of a vector, which
/// leaves only shuffles within a quarter. Returns how many k it has done.
#[inline(always)]
fn transpose<S: Simd, T: DenseLayout>(
    s: S,
    data: &[T],
    stride: usize,
    depth: usize,
    out: &mut [Line],
) -> usize {
    let step = 4 * T::PER_LINE;
    assert!((LANES - 1) * stride + depth <= data.len());
    let (mut gathered, out) =
        ([[Line::default(); 4]; 4], out[..depth / step * 4].as_chunks_mut::<4>().0);
    for (index, out) in out.chunks_mut(4).enumerate() {
        // A whole cache line of four rows at a time: all 16 may share a set that holds only 8.
        for row in 0..4 {
            for (part, rows) in gathered[..out.len()].iter_mut().enumerate() {
                let mut line = Line::default();
                unroll!(quarter in 4 => {
                    let at = (4 * quarter + row) * stride + (4 * index + part) * step;
                    // SAFETY: each of the 16 rows has `depth` elements, as checked.
                    let words = unsafe { data.as_ptr().add(at).cast::<[u32; 4]>().read_unaligned() };
                    line.0[4 * quarter..][..4].copy_from_slice(&words);
                });
                rows[row] = s.to_line(s.as_float(s.pin(s.words(&line))));
            }
        }
        for (rows, out) in gathered.iter().zip(out) {
            transpose_quarters::<S, T>(s, rows, out);
        }
    }
    depth / step * step
}

#[inline(always)]
fn transpose_quarters<S: Simd, T: DenseLayout>(
    s: S,
    [a, b, c, d]: &[Line; 4],
    out: &mut [Line; 4],
) {
    let (a, b, c, d) = (s.words(a), s.words(b), s.words(c), s.words(d));
    let pairs = [(s.zip_low(a, c), s.zip_low(b, d)), (s.zip_high(a, c), s.zip_high(b, d))];
    unroll!(line in 4 => {
        let (even, odd) = pairs[line / 2];
        let words = if line % 2 == 0 { s.zip_low(even, odd) } else { s.zip_high(even, odd) };
        let by_column = [s.to_line(s.as_float(words))];
        let (from, to) = (cast::<_, T>(&by_column), cast_mut::<_, T>(&mut out[line..=line]));
        for at in 0..LANES * T::PER_LINE {
            to[T::position(at % T::PER_LINE, at / T::PER_LINE)] = from[at];
        }
    });
}
