//! Making a panel of dense weights from a matrix in either order.

use bytemuck::cast_slice_mut;

use super::dense::DenseLayout;
use crate::element::{Floats, typed};
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line};
use crate::unroll::unroll;

/// Fills a panel from `columns` rows of `data`, each with one column's `depth` weights.
pub fn pack_rows(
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
pub fn pack_columns(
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
            T::in_lines_mut(out)[T::position(k, column)] =
                data[column * column_stride + k * k_stride];
        }
    }
}

/// Returns how many k it has done.
#[inline(always)]
fn gather<S: Simd, T: DenseLayout>(
    s: S,
    data: &[T],
    stride: usize,
    depth: usize,
    out: &mut [Line],
) -> usize {
    for (index, out) in out[..depth / T::PER_LINE].iter_mut().enumerate() {
        let row = |k: usize| &data[(index * T::PER_LINE + k) * stride..].as_chunks::<LANES>().0[0];
        if const { T::IN_WORDS && T::PER_LINE == 2 } {
            // A bf16 is the upper half of its f32.
            let (first, second) = (s.as_words(T::load(s, row(0))), s.as_words(T::load(s, row(1))));
            *out = s.to_line(s.as_float(s.or(first, s.shift_right(second, 16))));
        } else {
            let out = T::in_lines_mut(std::slice::from_mut(out)).as_chunks_mut().0;
            unroll!(k in 2 below T::PER_LINE => { out[k] = *row(k); });
        }
    }
    depth / T::PER_LINE * T::PER_LINE
}

/// Transposes 16 rows of `data`, 16 k at a time. Returns how many k it has done.
#[inline(always)]
fn transpose<S: Simd, T: DenseLayout>(
    s: S,
    data: &[T],
    stride: usize,
    depth: usize,
    out: &mut [Line],
) -> usize {
    assert!((LANES - 1) * stride + depth <= data.len());
    for (index, out) in
        out[..depth / LANES * LANES / T::PER_LINE].chunks_exact_mut(LANES / T::PER_LINE).enumerate()
    {
        // SAFETY: each of the 16 rows has `depth` elements, as checked.
        unsafe { transpose_square(s, data.as_ptr().add(index * LANES), stride, out) };
    }
    depth / LANES * LANES
}

/// Makes a panel's first 16 k of as many rows, which start `stride` elements apart.
///
/// # Safety
/// Each row has 16 elements.
#[inline(always)]
pub unsafe fn transpose_square<S: Simd, T: DenseLayout>(
    s: S,
    rows: *const T,
    stride: usize,
    out: &mut [Line],
) {
    if const { !T::IN_WORDS } {
        let out = cast_slice_mut(out).as_chunks_mut().0.first_chunk_mut().expect("room for 16 k");
        // SAFETY: as the caller promises.
        return unsafe { s.transpose_halves(rows.cast(), stride, out) };
    }
    // Loads put four words of four rows in the quarters of a vector, which leaves only shuffles
    // within a quarter. Four rows at a time: all 16 may share a cache set that holds only 8.
    let mut gathered = [[s.splat_word(0); 4]; 4];
    unroll!(row in 4 => {
        unroll!(part in 4 below 4 / T::PER_LINE => {
            let mut line = Line::default();
            unroll!(quarter in 4 => {
                let at = (4 * quarter + row) * stride + 4 * part * T::PER_LINE;
                // SAFETY: as the caller promises.
                let words = unsafe { rows.add(at).cast::<[u32; 4]>().read_unaligned() };
                line.0[4 * quarter..][..4].copy_from_slice(&words);
            });
            gathered[part][row] = s.pin(s.words(&line));
        });
    });
    unroll!(part in 4 below 4 / T::PER_LINE => {
        let [a, b, c, d] = gathered[part];
        let pairs = [(s.zip_low(a, c), s.zip_low(b, d)), (s.zip_high(a, c), s.zip_high(b, d))];
        unroll!(line in 4 => {
            let (even, odd) = pairs[line / 2];
            let mut words = if line & 1 == 0 { s.zip_low(even, odd) } else { s.zip_high(even, odd) };
            if const { T::PER_LINE == 2 && cfg!(target_endian = "little") } {
                words = s.or(s.shift_left(words, 16), s.shift_right(words, 16));
            }
            out[4 * part + line] = s.to_line(s.as_float(words));
        });
    });
}
