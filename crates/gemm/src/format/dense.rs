//! Dense matrices, in either order and with any stride.

use super::{Format, Pack, Panel};
use crate::element::{Element, Floats, typed};
use crate::encoding::Encoding;
use crate::error::Error;
use crate::layout::DenseLayout;
use crate::line::{LANES, cast_mut};
use crate::shape::{Matrix, Shape, product};

/// Unpacked f32, f16 or bf16 weights. They are packed in their own type.
///
/// ```
/// use spinpark_gemm::{Dense, Weights};
///
/// // The first 3 columns of a [2, 5] matrix, read as [k, n].
/// let source = Dense::new(&[0.0; 10], 3, 2).transposed().stride(5);
/// Weights::pack(&spinpark_pool::Serial, source)?;
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dense<'a> {
    data: Floats<'a>,
    shape: Shape,
    transposed: bool,
    stride: Option<usize>,
}

impl<'a> Dense<'a> {
    /// A row-major `[n, k]` matrix: `n` outputs, `k` inputs.
    pub fn new<T: Element>(weights: &'a [T], n: usize, k: usize) -> Self {
        Self { data: T::erase(weights), shape: Shape::new(n, k), transposed: false, stride: None }
    }

    /// The data is row-major `[k, n]` instead.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// Rows start `stride` elements apart, and the slice may go on past the last.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// The data is `experts` such matrices, each one's rows following the last one's.
    pub fn experts(self, experts: usize) -> Self {
        Self { shape: Shape { experts, ..self.shape }, ..self }
    }

    fn pack_rows<T: DenseLayout>(&self, data: &[T], panel: Panel<'_>) {
        let Shape { n, k, .. } = self.shape;
        let stride = self.stride.unwrap_or(k);
        let data = &data[(panel.expert * n + panel.columns.start) * stride..];
        // A square at a time, so that both sides of the transposition stay in L1.
        let (squares, rest) = cast_mut::<_, T>(panel.lines).split_at_mut(k / LANES * LANES * LANES);
        let squares = squares.as_chunks_mut::<{ LANES * LANES }>().0;
        for (index, square) in squares.iter_mut().enumerate() {
            for column in 0..panel.columns.len().min(LANES) {
                let row = &data[column * stride + index * LANES..][..LANES];
                for k in 0..LANES {
                    square[T::position(k, column)] = row[k];
                }
            }
        }
        for column in 0..panel.columns.len() {
            let row = &data[column * stride..][k / LANES * LANES..k];
            for (k, &weight) in row.iter().enumerate() {
                rest[T::position(k, column)] = weight;
            }
        }
    }

    fn pack_columns<T: DenseLayout>(&self, data: &[T], panel: Panel<'_>) {
        let Shape { n, k, .. } = self.shape;
        let stride = self.stride.unwrap_or(n);
        let data = &data[panel.expert * k * stride + panel.columns.start..];
        for (index, line) in panel.lines.iter_mut().enumerate() {
            let line = cast_mut::<_, T>(std::slice::from_mut(line));
            for part in 0..T::PER_LINE.min(k - index * T::PER_LINE) {
                let row = &data[(index * T::PER_LINE + part) * stride..][..panel.columns.len()];
                let place = |(column, &weight)| line[T::position(part, column)] = weight;
                match row.first_chunk::<LANES>() {
                    Some(whole) => whole.iter().enumerate().for_each(place),
                    None => row.iter().enumerate().for_each(place),
                }
            }
        }
    }
}

impl Pack for Dense<'_> {
    fn check(&self) -> Result<(Shape, Format, Encoding), Error> {
        let (name, Shape { experts, n, k }) = ("weights", self.shape);
        let (rows, columns) = if self.transposed { (k, n) } else { (n, k) };
        Matrix { name, rows: product(name, experts, rows)?, columns }
            .check(self.data.len(), self.stride)?;
        Ok((self.shape, Format::dense(self.data.dtype()), Encoding::Dense(self.data.dtype())))
    }

    fn pack(&self, panel: Panel<'_>) {
        typed!(Floats(data) = self.data => match self.transposed {
            false => self.pack_rows(data, panel),
            true => self.pack_columns(data, panel),
        });
    }
}
