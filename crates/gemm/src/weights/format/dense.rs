//! Dense matrices, in either order and with any stride.

use spinpark_kernels::element::{Element, Floats};
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{pack_columns, pack_rows};

use super::{Format, Pack, Panel};
use crate::error::Error;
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
        let (Shape { n, k, .. }, Panel { geometry, expert, columns, lines, .. }) =
            (self.shape, panel);
        let (stride, size) =
            (self.stride.unwrap_or(if self.transposed { n } else { k }), (columns.len(), k));
        let from = |start: usize| self.data.skip(start);
        match self.transposed {
            false => pack_rows(
                geometry.cpu,
                from((expert * n + columns.start) * stride),
                stride,
                size,
                lines,
            ),
            true => pack_columns(
                geometry.cpu,
                from(expert * k * stride + columns.start),
                stride,
                size,
                lines,
            ),
        }
    }
}
