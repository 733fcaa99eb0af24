//! The description of a product, which every subcommand and example shares.

use std::collections::BTreeSet;

use spinpark_gemm::{Activation, Precision};

use crate::layout::Tensor;
use crate::{Dtype, Matrix};

/// The description of a product on seeded data.
///
/// ```
/// use spinpark_problems::{Dtype, Format, Matrix, Problem};
///
/// let stack = Matrix::new(Format::Bf16, 32, 64).experts(4);
/// let problem = Problem::new(stack, 1).dtype(Dtype::Bf16).gather(vec![3, 0]);
/// assert_eq!(problem.operations(), 2.0 * (2 * 32 * 64) as f64);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Problem {
    /// The weights.
    pub matrix: Matrix,
    /// The rows of `x`.
    pub m: usize,
    /// How activations enter the product.
    pub precision: Precision,
    /// Each output row's expert, the same number for each row of `x`.
    pub ids: Option<Vec<u32>>,
    #[doc(hidden)]
    pub x_dtype: Dtype,
    #[doc(hidden)]
    pub y_dtype: Dtype,
    #[doc(hidden)]
    pub epilogue: Epilogue,
    #[doc(hidden)]
    pub layouts: Layouts,
    /// Whether a trial that makes its own weights borrows them in every run, and packs none.
    #[doc(hidden)]
    pub borrowed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct Epilogue {
    pub bias: Option<Dtype>,
    pub activation: Activation,
    pub accumulate: bool,
}

/// Operands that are not as the kernels take them. Whatever it takes to adapt them is timed.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Layouts {
    pub x: Option<Tensor>,
    pub y: Option<Tensor>,
    /// Of `[…, n, k]`. Without one, the weights are packed beforehand.
    pub weights: Option<Tensor>,
    /// Broadcast to `y`'s sizes. Without one, the bias is `[experts, n]`.
    pub bias: Option<Tensor>,
}

impl Problem {
    /// `m` rows of f32 by `matrix`.
    pub fn new(matrix: Matrix, m: usize) -> Self {
        Self {
            matrix,
            m,
            precision: Precision::default(),
            ids: None,
            x_dtype: Dtype::default(),
            y_dtype: Dtype::default(),
            epilogue: Epilogue::default(),
            layouts: Layouts::default(),
            borrowed: false,
        }
    }

    /// Sets the type of `x` and `y`.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { x_dtype: dtype, y_dtype: dtype, ..self }
    }

    /// Sets the precision.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Makes it a gathered product. `ids` is `[m, experts_per_row]`.
    pub fn gather(self, ids: Vec<u32>) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Two for each weight that an output row meets: a multiplication and an addition.
    pub fn operations(&self) -> f64 {
        2.0 * self.output_rows() as f64 * self.matrix.n as f64 * self.matrix.k as f64
    }

    /// The size of `x`, `y` and the experts that are used: what a run must at least touch.
    pub fn bytes(&self) -> f64 {
        self.x_and_y_bytes() + self.experts_used() as f64 * self.expert_bytes()
    }

    #[doc(hidden)]
    pub fn x_and_y_bytes(&self) -> f64 {
        self.x_tensor().span() as f64 * self.x_dtype.bytes() as f64
            + self.y_tensor().span() as f64 * self.y_dtype.bytes() as f64
    }

    #[doc(hidden)]
    pub fn expert_bytes(&self) -> f64 {
        self.matrix.n as f64 * self.matrix.k as f64 * self.matrix.format.bytes()
    }

    #[doc(hidden)]
    pub fn experts_used(&self) -> usize {
        self.ids.as_ref().map_or(1, |ids| BTreeSet::from_iter(ids).len())
    }

    #[doc(hidden)]
    pub fn output_rows(&self) -> usize {
        self.ids.as_ref().map_or(self.m, Vec::len)
    }

    /// How many rows of `y` each row of `x` makes.
    pub(crate) fn experts_per_row(&self) -> usize {
        self.output_rows() / self.m.max(1)
    }

    pub(crate) fn expert(&self, output_row: usize) -> usize {
        self.ids.as_ref().map_or(0, |ids| ids[output_row] as usize)
    }

    pub(crate) fn x_tensor(&self) -> Tensor {
        self.layouts.x.clone().unwrap_or_else(|| Tensor::row_major(&[self.m, self.matrix.k]))
    }

    pub(crate) fn y_tensor(&self) -> Tensor {
        let plain = || Tensor::row_major(&[self.output_rows(), self.matrix.n]);
        self.layouts.y.clone().unwrap_or_else(plain)
    }
}
