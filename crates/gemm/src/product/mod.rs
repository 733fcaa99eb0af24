//! A product's options, and checking them. The [`driver`] does the rest.

mod driver;
mod epilogue;
mod method;
mod operands;
mod plan;
mod prepare;
mod routing;
mod task;
mod tiny;
mod tuning;
mod underflow;
mod walk;
mod workspace;

use spinpark_kernels::element::{Element, Floats, FloatsMut};
use spinpark_kernels::encoding::Encoding;
use spinpark_pool::Executor;

use driver::Product;
use method::Method;
pub(crate) use workspace::WORKSPACES;

use crate::activation::Activation;
use crate::error::Error;
use crate::memory::Output;
use crate::shape::Matrix;
use crate::weights::panels::{Geometry, Panels};
use crate::weights::{Memory, Weights};

/// How activations enter the product.
///
/// ```
/// use spinpark_gemm::{Affine, Gemm, Precision, Weights};
/// use spinpark_pool::Serial;
///
/// let weights = Weights::pack(&Serial, Affine::codes(&[9, 10], &[1.0], &[-8.0], 1, 2))?;
/// let (product, mut y) = (Gemm::new(&[127.0, 0.25], 1, &weights), [0.0]);
/// product.run(&Serial, &mut y)?;
/// assert_eq!(y, [127.5]);
/// product.precision(Precision::Int8).run(&Serial, &mut y)?;
/// assert_eq!(y, [127.0]); // 0.25 is less than half a step
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// As they are. On quantized weights this equals, bit for bit, the product with the
    /// dequantized f32 weights.
    #[default]
    F32,
    /// Rounded to 8 bits and summed in integers: several times as fast. Each block of 16 to 256 has
    /// its own step, or each row with [`Ternary`](crate::Ternary) weights. Dense weights refuse.
    Int8,
    /// Rounded to bf16, and then as `F32`. That is faster where [`Weights::has_bf16_products`].
    /// Only bf16 and `F8_E4M3` weights take it. On the latter, `Int8` means this too.
    Bf16,
}

/// One product, `y = activation(x · Wᵀ + bias)`, with `x` of `[m, k]` and `y` of `[m, n]`.
///
/// `x`, `y` and the bias may each be any [`Element`]. Sums are kept in f32 or exact integers, and
/// rounded to `y`'s type once.
///
/// ```
/// use spinpark_gemm::half::bf16;
/// use spinpark_gemm::{Gemm, Weights};
/// use spinpark_pool::Serial;
///
/// let weights = Weights::dense(&Serial, &[1.0, 10.0], 1, 2)?;
/// let x = [1.0, 2.0, 3.0, 4.0].map(bf16::from_f32);
/// // Adds the two rows' results to the first column of a [2, 2] matrix.
/// let mut y = [0.5; 4];
/// Gemm::new(&x, 2, &weights).accumulate(true).y_stride(2).run(&Serial, &mut y)?;
/// assert_eq!(y, [21.5, 0.5, 43.5, 0.5]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Gemm<'a> {
    x: Floats<'a>,
    m: usize,
    weights: Panels<'a>,
    x_stride: Option<usize>,
    y_stride: Option<usize>,
    bias: Option<Floats<'a>>,
    activation: Activation,
    accumulate: bool,
    precision: Precision,
    ids: Option<&'a [u32]>,
    experts_per_row: usize,
    max_threads: usize,
}

impl<'a> Gemm<'a> {
    /// The plain product of the `m` rows of `x` with `weights`.
    pub fn new<T: Element>(x: &'a [T], m: usize, weights: &'a Weights<impl Memory>) -> Self {
        Self {
            x: T::erase(x),
            m,
            weights: weights.panels(),
            x_stride: None,
            y_stride: None,
            bias: None,
            activation: Activation::default(),
            accumulate: false,
            precision: Precision::default(),
            ids: None,
            experts_per_row: 1,
            max_threads: 0,
        }
    }

    /// Adds `bias`, of `[n]` or `[experts, n]`, to every row before the activation.
    pub fn bias<T: Element>(self, bias: &'a [T]) -> Self {
        Self { bias: Some(T::erase(bias)), ..self }
    }

    /// Applies `activation` after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Adds the result, after its activation, to what `y` holds. Otherwise `y` is never read.
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Chooses how activations enter the product.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Rows of `x` start `stride` elements apart, and the slice may go on past the last.
    pub fn x_stride(self, stride: usize) -> Self {
        Self { x_stride: Some(stride), ..self }
    }

    /// The same for `y`. The elements between its rows are left alone.
    pub fn y_stride(self, stride: usize) -> Self {
        Self { y_stride: Some(stride), ..self }
    }

    /// Sends each row of `x` to some of a stack's experts. `ids` is `[m, experts_per_row]`, and `y`
    /// is `[m, experts_per_row, n]`. Ids may repeat and come in any order.
    ///
    /// ```
    /// use spinpark_gemm::{Dense, Gemm, Weights};
    /// use spinpark_pool::Serial;
    ///
    /// let stack = Weights::pack(&Serial, Dense::new(&[1.0, 10.0, 100.0], 1, 1).experts(3))?;
    /// let mut y = [0.0; 4];
    /// Gemm::new(&[2.0, 3.0], 2, &stack).gather(&[2, 0, 1, 2], 2).run(&Serial, &mut y)?;
    /// assert_eq!(y, [200.0, 2.0, 30.0, 300.0]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn gather(self, ids: &'a [u32], experts_per_row: usize) -> Self {
        Self { ids: Some(ids), experts_per_row, ..self }
    }

    /// Uses at most `threads` of the executor's threads. The default, 0, sets no limit.
    pub fn max_threads(self, threads: usize) -> Self {
        Self { max_threads: threads, ..self }
    }

    /// Computes the product into `y`. It can be called inside a task, and allocates nothing if
    /// one like it has run before: in sizes, types, options and executor. On an error `y` is
    /// untouched.
    pub fn run<T: Element>(&self, executor: &dyn Executor, y: &mut [T]) -> Result<(), Error> {
        self.run_erased(executor, y.len(), T::erase_mut(y))
    }

    fn run_erased(
        &self,
        executor: &dyn Executor,
        y_len: usize,
        y: FloatsMut<'_>,
    ) -> Result<(), Error> {
        let Self { x, m, weights, bias, activation, accumulate, precision, ids, .. } = *self;
        let (n, k) = (weights.geometry.shape.n, weights.geometry.shape.k);
        let rows = self.output_rows()?;
        let y_stride = Matrix { name: "y", rows, columns: n }.check(y_len, self.y_stride)?;
        let x_stride = Matrix { name: "x", rows: m, columns: k }.check(x.len(), self.x_stride)?;
        if let Some(bias) = bias {
            weights.geometry.shape.check("bias", bias.len(), 1, n)?;
        }
        let in_bytes;
        let weights = match (weights.geometry, precision) {
            // Borrowed codes stay in a byte each, as the decoders give them. Packing them tighter
            // would only make the tiles unpack them again.
            (&Geometry { cpu, shape, encoding: Encoding::Coded(coding), .. }, Precision::Int8)
                if weights.are_borrowed() =>
            {
                in_bytes = Geometry::new(cpu, shape, Encoding::Coded(coding.in_bytes()));
                Panels { geometry: &in_bytes, ..weights }
            }
            _ => weights,
        };
        let method = match precision {
            Precision::F32 => Method::Float,
            Precision::Int8 => Method::integer(weights.geometry)
                .or_else(|| Method::bf16(weights.geometry).filter(|_| weights.are_e4m3()))
                .ok_or_else(|| {
                    Error::invalid("precision", "Int8", "F32, as the weights are dense")
                })?,
            Precision::Bf16 => Method::bf16(weights.geometry).ok_or_else(|| {
                Error::invalid("precision", "Bf16", "F32, as the weights are not in bf16")
            })?,
        };
        if rows > 0 && n > 0 {
            let y = Output::new(y, y_stride);
            Product {
                x,
                x_stride,
                rows,
                experts_per_row: self.experts_per_row,
                ids,
                weights,
                method,
                bias,
                activation,
                accumulate,
                y,
            }
            .run(executor, self.max_threads)?;
        }
        Ok(())
    }

    fn output_rows(&self) -> Result<usize, Error> {
        let experts = self.weights.geometry.shape.experts;
        let Some(ids) = self.ids else {
            let no_ids =
                || Error::invalid("the number of experts", experts, "1, or ids from `gather`");
            return if experts == 1 { Ok(self.m) } else { Err(no_ids()) };
        };
        Matrix { name: "ids", rows: self.m, columns: self.experts_per_row }
            .check(ids.len(), None)?;
        match ids.iter().position(|&id| id as usize >= experts) {
            Some(position) => Err(Error::Expert { id: ids[position], position, experts }),
            None => Ok(ids.len()),
        }
    }
}
