//! [`matmul`] and the operations between products, with the names and layouts of candle's.
//!
//! Tensors are f32, f16 or bf16, and need not be contiguous. A result is computed in f32, and has
//! the type of `x`.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use spinpark_candle::{CandleThreads, ops};
//!
//! let (x, weight) = (Tensor::new(&[3f32, -3.0], &Device::Cpu)?, Tensor::new(&[1f32, 2.0], &Device::Cpu)?);
//! let y = ops::rms_norm(&CandleThreads::default(), &x, &weight, 0.0)?;
//! assert_eq!(y.to_vec1::<f32>()?, [1.0, -2.0]);
//! # Ok::<(), candle_core::Error>(())
//! ```

use candle_core::{D, DType, Device, Error, Result, Tensor, bail};
use spinpark_gemm::{Activation, Pairing, RowOp, with_dtype};
use spinpark_pool::Executor;

pub use crate::matmul::matmul;
use crate::operand::{Operand, float_type, sizes_by_head};

/// `exp(x) / Σ exp(x)` along the last axis. A row that is all −∞ gives zeros.
pub fn softmax_last_dim(executor: &dyn Executor, x: &Tensor) -> Result<Tensor> {
    let (rows, columns) = as_matrix(x)?;
    run(executor, x, RowOp::softmax(rows, columns))
}

/// `x / √(mean(x²) + epsilon) · weight`, along the last axis.
pub fn rms_norm(
    executor: &dyn Executor,
    x: &Tensor,
    weight: &Tensor,
    epsilon: f32,
) -> Result<Tensor> {
    let (rows, columns) = as_matrix(x)?;
    let weight = of_shape("weight", weight, &[columns])?;
    let weight = Operand::new("weight", &weight)?;
    let op =
        with_dtype!(T = weight.dtype => RowOp::rms_norm(rows, weight.elements::<T>()?, epsilon));
    run(executor, x, op)
}

/// `(x − mean) / √(variance + epsilon) · weight + bias`, along the last axis.
pub fn layer_norm(
    executor: &dyn Executor,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    epsilon: f32,
) -> Result<Tensor> {
    let (rows, columns) = as_matrix(x)?;
    if let Some(bias) = bias.filter(|bias| bias.dtype() != weight.dtype()) {
        bail!("bias is {:?}, expected the weight's {:?}", bias.dtype(), weight.dtype());
    }
    let weight = of_shape("weight", weight, &[columns])?;
    let bias = bias.map(|bias| of_shape("bias", bias, &[columns])).transpose()?;
    let weight = Operand::new("weight", &weight)?;
    let bias = bias.as_ref().map(|bias| Operand::new("bias", bias)).transpose()?;
    let op = with_dtype!(T = weight.dtype => {
        let bias = bias.as_ref().map(Operand::elements::<T>).transpose()?;
        RowOp::layer_norm(rows, weight.elements()?, bias, epsilon)
    });
    run(executor, x, op)
}

/// `activation(x) · up`, for two tensors of one shape. With [`Activation::Silu`] it is SwiGLU.
pub fn gated(
    executor: &dyn Executor,
    x: &Tensor,
    up: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let (rows, columns) = as_matrix(x)?;
    let up = of_shape("up", up, x.dims())?;
    let up = Operand::new("up", &up)?;
    let op =
        with_dtype!(T = up.dtype => RowOp::gated(rows, columns, activation, up.elements::<T>()?));
    run(executor, x, op)
}

/// The SiLU of the last axis's first half, times its second half. It copies both, unlike [`gated`].
pub fn swiglu(executor: &dyn Executor, x: &Tensor) -> Result<Tensor> {
    let (_, columns) = as_matrix(x)?;
    if !columns.is_multiple_of(2) {
        bail!("x is {:?}, expected an even last size", x.shape());
    }
    let half = |index| x.narrow(D::Minus1, index * columns / 2, columns / 2);
    gated(executor, &half(0)?, &half(1)?, Activation::Silu)
}

/// Turns elements `i` and `i + pairs` of each head of `x`, `[batch, heads, tokens, size]`.
///
/// `cos` and `sin` are `[tokens, pairs]` or `[batch, tokens, pairs]`, and may have more tokens. A
/// head's elements past those pairs stay. If `x.transpose(1, 2)` is contiguous, as it is after a
/// projection, then `x` is read where it is and the result is laid out likewise.
pub fn rope(executor: &dyn Executor, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    rotate(executor, x, [cos, sin], Pairing::Halves)
}

/// As [`rope`], for elements `2i` and `2i + 1`.
pub fn rope_i(executor: &dyn Executor, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    rotate(executor, x, [cos, sin], Pairing::Adjacent)
}

fn rotate(
    executor: &dyn Executor,
    x: &Tensor,
    [cos, sin]: [&Tensor; 2],
    pairing: Pairing,
) -> Result<Tensor> {
    let [batch, heads, tokens, size] = sizes_by_head("x", x)?;
    let (cos, sin) = (angles("cos", cos, batch, tokens)?, angles("sin", sin, batch, tokens)?);
    if cos.dims() != sin.dims() {
        bail!("sin has {} pairs, expected the {} of cos", sin.dim(2)?, cos.dim(2)?);
    }
    let len = tokens * cos.dim(2)?;
    let (cos, sin) = (Operand::new("cos", &cos)?, Operand::new("sin", &sin)?);
    let op = |sequence, heads| {
        let (cos, sin) = (&cos.starting_at(sequence)?[..len], &sin.starting_at(sequence)?[..len]);
        Ok(RowOp::rotary([tokens, heads, size], cos, sin, pairing))
    };
    let by_token = x.transpose(1, 2)?;
    if by_token.is_contiguous() {
        run_in_parts(executor, &by_token, batch, &|sequence| op(sequence, heads))?.transpose(1, 2)
    } else {
        run_in_parts(executor, x, batch * heads, &|head| op(head / heads, 1))
    }
}

/// `[batch, tokens, pairs]` in f32, with each sequence's contiguous.
fn angles(name: &str, table: &Tensor, batch: usize, tokens: usize) -> Result<Tensor> {
    float_type(name, table.dtype())?;
    let pairs = match *table.dims() {
        [rows, pairs] if rows >= tokens => pairs,
        [sequences, rows, pairs] if sequences == batch && rows >= tokens => pairs,
        _ => bail!(
            "{name} is {:?}, expected [{tokens}, pairs] or [{batch}, {tokens}, pairs]",
            table.shape()
        ),
    };
    let used = table.narrow(D::Minus2, 0, tokens)?;
    used.to_dtype(DType::F32)?.contiguous()?.broadcast_as((batch, tokens, pairs))
}

fn as_matrix(x: &Tensor) -> Result<(usize, usize)> {
    match x.dims().split_last() {
        Some((&columns, rows)) => Ok((rows.iter().product(), columns)),
        None => bail!("x is a scalar, expected at least one axis"),
    }
}

/// Contiguous.
fn of_shape(name: &str, tensor: &Tensor, sizes: &[usize]) -> Result<Tensor> {
    if tensor.dims() != sizes {
        bail!("{name} is {:?}, expected {sizes:?}", tensor.shape());
    }
    tensor.contiguous()
}

fn run(executor: &dyn Executor, x: &Tensor, op: RowOp<'_>) -> Result<Tensor> {
    run_in_parts(executor, x, 1, &|_| Ok(op))
}

/// Cuts `x` into equal `parts`, each with its own operation.
fn run_in_parts<'a>(
    executor: &dyn Executor,
    x: &Tensor,
    parts: usize,
    op: &dyn Fn(usize) -> Result<RowOp<'a>>,
) -> Result<Tensor> {
    let (x, len) = (x.contiguous()?, x.elem_count() / parts.max(1));
    let operand = Operand::new("x", &x)?;
    with_dtype!(T = operand.dtype => {
        let (elements, mut y) = (operand.elements::<T>()?, vec![T::default(); x.elem_count()]);
        for part in 0..parts {
            let (x, y) = (&elements[part * len..][..len], &mut y[part * len..][..len]);
            op(part)?.run(executor, x, y).map_err(Error::wrap)?;
        }
        Tensor::from_vec(y, x.shape(), &Device::Cpu)
    })
}
