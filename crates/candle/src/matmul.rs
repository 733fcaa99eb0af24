//! The product of two tensors, of which neither is packed.

use std::sync::OnceLock;

use candle_core::{Device, Error, Layout, Result, Tensor, bail};
use spinpark_gemm::{Dense, Gemm, Weights, with_dtype};
use spinpark_pool::{Executor, run_chunks};

use crate::operand::Operand;

/// With this many matrices for each thread, threads take whole ones, which saves a job for each.
/// With fewer, some would idle while the last are finished.
const MATRICES_PER_THREAD: usize = 4;

/// `[…, m, k]` times `[…, k, n]`, as [`Tensor::matmul`]. The leading sizes must be equal, and the
/// result has the type of `lhs`.
///
/// `rhs` is read where it lies if the elements of its rows or of its columns are adjacent, and
/// `lhs` if those of its rows are. Any other view is copied first.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use spinpark_candle::{CandleThreads, ops};
///
/// let x = Tensor::new(&[[1f32, 10.0]], &Device::Cpu)?;
/// let weights = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &Device::Cpu)?;
/// let y = ops::matmul(&CandleThreads::default(), &x, &weights.t()?)?;
/// assert_eq!(y.to_vec2::<f32>()?, [[21.0, 43.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn matmul(executor: &dyn Executor, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    let Some((batch, &[m, k])) = lhs.dims().split_last_chunk() else {
        bail!("lhs is {:?}, expected at least two axes", lhs.shape())
    };
    let n = match rhs.dims().split_last_chunk() {
        Some((leading, &[rows, n])) if leading == batch && rows == k => n,
        _ => bail!(
            "rhs is {:?}, expected {:?} and one more size",
            rhs.shape(),
            [batch, &[k]].concat()
        ),
    };
    let (lhs, x_stride) = with_row_stride(lhs)?;
    // The kernels' weights are [n, k], so it is the untransposed `rhs` that they call transposed.
    let (rhs, stride, transposed) = match row_stride(rhs.t()?.layout()) {
        Some(stride) => (rhs.clone(), stride, false),
        None => with_row_stride(rhs).map(|(rhs, stride)| (rhs, stride, true))?,
    };
    let (lhs, rhs) = (Operand::new("lhs", &lhs)?, Operand::new("rhs", &rhs)?);

    // One matrix that is broadcast to the batch is read once, for the rows of all.
    let matrices: usize = batch.iter().product();
    let is_shared =
        batch.iter().zip(rhs.layout.stride()).all(|(&size, &step)| size == 1 || step == 0);
    let (rows, x_stride) =
        if is_shared && lhs.layout.is_contiguous() { (matrices * m, k) } else { (m, x_stride) };

    with_dtype!(T = lhs.dtype => {
        let multiply = |index: usize, y: &mut [T]| {
            let dense = with_dtype!(W = rhs.dtype => Dense::new(rhs.matrix::<W>(index)?, n, k)).stride(stride);
            let weights = Weights::borrow(if transposed { dense.transposed() } else { dense });
            let weights = weights.map_err(Error::wrap)?;
            let gemm = Gemm::new(lhs.matrix::<T>(index)?, rows, &weights).x_stride(x_stride);
            gemm.run(executor, y).map_err(Error::wrap)
        };
        let mut y = vec![T::default(); matrices * m * n];
        for_each_matrix(executor, &mut y, rows * n, multiply)?;
        Tensor::from_vec(y, [batch, &[m, n]].concat(), &Device::Cpu)
    })
}

/// How far apart the rows of each matrix start, if they have no gaps and do not overlap.
fn row_stride(layout: &Layout) -> Option<usize> {
    let (&[rows, columns], &[stride, step]) =
        (layout.dims().last_chunk()?, layout.stride().last_chunk()?);
    // The stride of an axis with one index may be anything.
    let stride = if rows > 1 { stride } else { columns };
    ((step == 1 || columns <= 1) && stride >= columns).then_some(stride)
}

/// `tensor` itself if it has a [`row_stride`], and otherwise a copy.
fn with_row_stride(tensor: &Tensor) -> Result<(Tensor, usize)> {
    match row_stride(tensor.layout()) {
        Some(stride) => Ok((tensor.clone(), stride)),
        None => Ok((tensor.contiguous()?, tensor.dim(tensor.rank() - 1)?)),
    }
}

fn for_each_matrix<T: Send>(
    executor: &dyn Executor,
    y: &mut [T],
    len: usize,
    multiply: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let len = len.max(1);
    if y.len() / len < MATRICES_PER_THREAD * executor.concurrency() {
        return y.chunks_mut(len).enumerate().try_for_each(|(index, y)| multiply(index, y));
    }
    let first_error = OnceLock::new();
    run_chunks(executor, y, len, |index, y| {
        if let Err(error) = multiply(index, y) {
            first_error.get_or_init(|| error);
        }
    });
    first_error.into_inner().map_or(Ok(()), Err)
}
