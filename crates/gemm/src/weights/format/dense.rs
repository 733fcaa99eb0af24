//! Dense matrices, in either order and with any stride.

use std::fmt;

use spinpark_kernels::element::{Dtype, Element};
use spinpark_kernels::encoding::Encoding;

use super::{Format, Order, Pack, Panel, SourceRows};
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
#[derive(Clone, Copy)]
#[must_use]
pub struct Dense<'a> {
    bytes: &'a [u8],
    dtype: Dtype,
    shape: Shape,
    transposed: bool,
    stride: Option<usize>,
}

impl<'a> Dense<'a> {
    /// A row-major `[n, k]` matrix: `n` outputs, `k` inputs.
    pub fn new<T: Element>(weights: &'a [T], n: usize, k: usize) -> Self {
        let weights = T::erase(weights);
        Self::from_bytes(weights.dtype(), weights.bytes(), n, k)
    }

    /// The same from its little-endian bytes, which need no alignment.
    pub fn from_bytes(dtype: Dtype, bytes: &'a [u8], n: usize, k: usize) -> Self {
        Self { bytes, dtype, shape: Shape::new(n, k), transposed: false, stride: None }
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

    /// For a source that has been checked.
    pub(super) fn rows(&self) -> SourceRows<'a> {
        let Shape { n, k, .. } = self.shape;
        let (order, len) = if self.transposed {
            (Order::Inputs(self.dtype), n)
        } else {
            (Order::Outputs(self.dtype), k)
        };
        // The stride of a single row may be anything.
        SourceRows {
            bytes: self.bytes,
            stride: self.stride.unwrap_or(len).wrapping_mul(self.dtype.bytes()),
            order,
        }
    }
}

impl Pack for Dense<'_> {
    fn describe(&self) -> Result<(Shape, Format, Encoding), Error> {
        Ok((self.shape, Format::dense(self.dtype), Encoding::Dense(self.dtype)))
    }

    fn check(&self) -> Result<(), Error> {
        let (name, Shape { experts, n, k }, size) = ("weights", self.shape, self.dtype.bytes());
        if !self.bytes.len().is_multiple_of(size) {
            let expected = format_args!("a multiple of {size} for {}", self.dtype);
            return Err(Error::invalid("the number of bytes", self.bytes.len(), expected));
        }
        let (rows, columns) = if self.transposed { (k, n) } else { (n, k) };
        Matrix { name, rows: product(name, experts, rows)?, columns }
            .check(self.bytes.len() / size, self.stride)?;
        Ok(())
    }

    fn pack(&self, panel: Panel<'_>) {
        self.rows().pack_panel(panel);
    }
}

impl fmt::Debug for Dense<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dense")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
