//! The operations between a transformer's products, each on one row at a time.

mod arithmetic;
mod rotary;
mod tasks;

pub use rotary::Pairing;
use spinpark_kernels::element::{Element, Floats, FloatsMut};
use spinpark_kernels::isa::Extensions;
use spinpark_pool::Executor;

use crate::activation::Activation;
use crate::error::Error;
use crate::isa::Isa;
use crate::memory::Output;
use crate::shape::Matrix;

#[derive(Clone, Copy, Debug)]
enum Kind<'a> {
    Softmax,
    Norm { weight: Floats<'a>, centred: bool, bias: Option<Floats<'a>>, epsilon: f32 },
    Rotary { cos: &'a [f32], sin: &'a [f32], pairs: usize, head_size: usize, pairing: Pairing },
    Gated { up: Floats<'a>, activation: Activation },
}

/// An operation on each row of a `[rows, columns]` matrix, in place or into another.
///
/// It computes in f32, and a row's result has the same bits on any CPU and threads.
///
/// ```
/// use spinpark_gemm::RowOp;
/// use spinpark_pool::Serial;
///
/// let (x, mut y) = ([3.0, -3.0, 5.0, 5.0], [0.0; 4]);
/// RowOp::rms_norm(2, &[1.0, 2.0], 0.0).run(&Serial, &x, &mut y)?;
/// assert_eq!(y, [1.0, -2.0, 1.0, 2.0]);
///
/// let mut scores = [7.0; 4];
/// RowOp::softmax(1, 4).run_in_place(&Serial, &mut scores)?;
/// assert_eq!(scores, [0.25; 4]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until it is run"]
pub struct RowOp<'a> {
    kind: Kind<'a>,
    rows: usize,
    columns: usize,
    isa: Option<Isa>,
}

impl<'a> RowOp<'a> {
    fn new(kind: Kind<'a>, rows: usize, columns: usize) -> Self {
        Self { kind, rows, columns, isa: None }
    }

    /// `exp(x) / Σ exp(x)`. A row that is all −∞ gives zeros.
    pub fn softmax(rows: usize, columns: usize) -> Self {
        Self::new(Kind::Softmax, rows, columns)
    }

    /// `x / √(mean(x²) + epsilon) · weight`, with a weight for each column.
    pub fn rms_norm<T: Element>(rows: usize, weight: &'a [T], epsilon: f32) -> Self {
        Self::new(
            Kind::Norm { weight: T::erase(weight), centred: false, bias: None, epsilon },
            rows,
            weight.len(),
        )
    }

    /// `(x − mean) / √(variance + epsilon) · weight + bias`.
    pub fn layer_norm<T: Element>(
        rows: usize,
        weight: &'a [T],
        bias: Option<&'a [T]>,
        epsilon: f32,
    ) -> Self {
        Self::new(
            Kind::Norm {
                weight: T::erase(weight),
                centred: true,
                bias: bias.map(T::erase),
                epsilon,
            },
            rows,
            weight.len(),
        )
    }

    /// Turns each pair `(a, b)` of each head to `(a·cos − b·sin, b·cos + a·sin)`. A row is a token's
    /// heads. `cos` and `sin` are `[tokens, pairs]`; a head's elements past those pairs stay.
    pub fn rotary(
        [tokens, heads, head_size]: [usize; 3],
        cos: &'a [f32],
        sin: &'a [f32],
        pairing: Pairing,
    ) -> Self {
        let pairs = cos.len().checked_div(tokens).unwrap_or(0);
        Self::new(
            Kind::Rotary { cos, sin, pairs, head_size, pairing },
            tokens,
            heads.saturating_mul(head_size),
        )
    }

    /// `activation(x) · up`, with `up` of the same shape. With [`Activation::Silu`] it is SwiGLU.
    pub fn gated<T: Element>(
        rows: usize,
        columns: usize,
        activation: Activation,
        up: &'a [T],
    ) -> Self {
        Self::new(Kind::Gated { up: T::erase(up), activation }, rows, columns)
    }

    /// Uses `isa` instead of [`Isa::selected`].
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Writes the result for `x` to `y`. On an error `y` is untouched.
    pub fn run<T: Element, U: Element>(
        &self,
        executor: &dyn Executor,
        x: &[T],
        y: &mut [U],
    ) -> Result<(), Error> {
        self.run_erased(executor, Some(T::erase(x)), y.len(), U::erase_mut(y))
    }

    /// Replaces `x` with its result.
    pub fn run_in_place<T: Element>(
        &self,
        executor: &dyn Executor,
        x: &mut [T],
    ) -> Result<(), Error> {
        self.run_erased(executor, None, x.len(), T::erase_mut(x))
    }

    fn check(&self, x: Option<Floats<'_>>, y_len: usize) -> Result<(), Error> {
        let Self { rows, columns, .. } = *self;
        let check =
            |name, len, rows, columns| Matrix { name, rows, columns }.check(len, None).map(drop);
        check("x", x.map_or(y_len, Floats::len), rows, columns)
            .and(check("y", y_len, rows, columns))?;
        match self.kind {
            Kind::Norm { epsilon, .. } if !(0.0..=f32::MAX).contains(&epsilon) => {
                Err(Error::invalid("epsilon", epsilon, "a finite number of at least 0"))
            }
            Kind::Norm { bias: Some(bias), .. } => check("bias", bias.len(), 1, columns),
            Kind::Rotary { pairs, head_size, .. } if pairs > head_size / 2 => Err(Error::invalid(
                "the number of pairs",
                pairs,
                format_args!("at most {}", head_size / 2),
            )),
            Kind::Rotary { cos, sin, pairs, .. } => {
                check("cos", cos.len(), rows, pairs).and(check("sin", sin.len(), rows, pairs))
            }
            Kind::Gated { up, .. } => check("up", up.len(), rows, columns),
            _ => Ok(()),
        }
    }

    fn run_erased(
        &self,
        executor: &dyn Executor,
        x: Option<Floats<'_>>,
        y_len: usize,
        y: FloatsMut<'_>,
    ) -> Result<(), Error> {
        self.check(x, y_len)?;
        let (columns, cpu) = (self.columns, Isa::chosen(self.isa, Extensions::None)?.1);
        if y_len == 0 {
            return Ok(());
        }
        self.run_tasks(cpu, executor, x, Output::new(y, columns))
    }
}
