//! The product of two tensors, beside candle's own.

use candle_core::{D, DType, Device, Result, Tensor};
use spinpark_candle::{CandleThreads, ops};
use spinpark_counting::allocated_by_this_thread;
use spinpark_pool::{Executor, Pool, Serial};

/// Whole numbers from −3 to 3, whose sums are exact in f32 in any order.
fn whole(dims: &[usize]) -> Result<Tensor> {
    let values = (0..dims.iter().product()).map(|i: usize| (i * i % 1009 % 7) as f32 - 3.0);
    Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)
}

/// Tensors of `[batch…, rows, columns]`, each laid out in another way.
fn views(batch: &[usize], rows: usize, columns: usize) -> Result<Vec<Tensor>> {
    let dims = |last: &[usize]| [batch, last].concat();
    let shape = dims(&[rows, columns]);
    let rows_first = Vec::from_iter((1..=batch.len()).chain([0, batch.len() + 1]));
    Ok(vec![
        whole(&shape)?,
        whole(&dims(&[columns, rows]))?.t()?,
        whole(&dims(&[rows + 1, columns + 3]))?.narrow(D::Minus1, 3, columns)?.narrow(
            D::Minus2,
            1,
            rows,
        )?,
        whole(&dims(&[columns, rows + 2]))?.narrow(D::Minus1, 1, rows)?.t()?,
        whole(&[&[rows], batch, &[columns]].concat())?.permute(rows_first)?,
        whole(&[rows, columns])?.broadcast_as(&*shape)?,
        whole(&[columns])?.broadcast_as(&*shape)?,
        whole(&dims(&[rows, columns, 2]))?.narrow(D::Minus1, 1, 1)?.squeeze(D::Minus1)?,
    ])
}

#[track_caller]
fn assert_as_candle(executor: &dyn Executor, lhs: &Tensor, rhs: &Tensor) -> Result<()> {
    let wide = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.force_contiguous();
    let expected = wide(lhs)?.matmul(&wide(rhs)?)?.to_dtype(lhs.dtype())?;
    let actual = ops::matmul(executor, lhs, rhs)?;
    assert_eq!((actual.dims(), actual.dtype()), (expected.dims(), expected.dtype()));
    let floats = |tensor| wide(tensor)?.flatten_all()?.to_vec1::<f32>();
    assert!(floats(&actual)? == floats(&expected)?, "{:?} by {:?}", lhs.layout(), rhs.layout());
    Ok(())
}

#[test]
fn any_two_views_give_candles_product() -> Result<()> {
    let pool = Pool::new(2);
    for batch in [&[][..], &[2], &[2, 4]] {
        for [m, n, k] in [[3, 18, 21], [1, 5, 4], [4, 1, 3], [2, 3, 1]] {
            for lhs in views(batch, m, k)? {
                views(batch, k, n)?
                    .iter()
                    .try_for_each(|rhs| assert_as_candle(&pool, &lhs, rhs))?;
            }
        }
    }
    Ok(())
}

#[test]
fn any_float_types_multiply_on_candles_threads() -> Result<()> {
    let (threads, types) = (CandleThreads::default(), [DType::F32, DType::F16, DType::BF16]);
    for (left, right) in types.into_iter().flat_map(|left| types.map(|right| (left, right))) {
        let (lhs, rhs) =
            (whole(&[2, 9, 70])?.to_dtype(left)?, whole(&[2, 33, 70])?.to_dtype(right)?);
        assert_as_candle(&threads, &lhs, &rhs.t()?)?;
    }
    // Each of these products is large enough to start a job inside the batch's job.
    let heads = whole(&[4 * threads.concurrency(), 64, 256])?;
    assert_as_candle(&threads, &heads, &heads.t()?)
}

#[test]
fn an_empty_axis_gives_nothing_or_zeros() -> Result<()> {
    for [batch, m, n, k] in [[0, 2, 3, 4], [2, 0, 3, 4], [2, 2, 0, 4], [2, 2, 3, 0]] {
        assert_as_candle(&Serial, &whole(&[batch, m, k])?, &whole(&[batch, k, n])?)?;
    }
    Ok(())
}

#[test]
fn neither_order_of_rhs_is_copied() -> Result<()> {
    let (x, weights) = (whole(&[1, 512])?, whole(&[512, 512])?);
    for rhs in [weights.t()?, weights] {
        ops::matmul(&Serial, &x, &rhs)?;
        let before = allocated_by_this_thread();
        ops::matmul(&Serial, &x, &rhs)?;
        assert!(allocated_by_this_thread() - before < rhs.elem_count());
    }
    Ok(())
}

#[test]
fn wrong_operands_are_named() -> Result<()> {
    for (lhs, rhs, message) in [
        (whole(&[3])?, whole(&[3, 2])?, "lhs is [3], expected at least two axes"),
        (whole(&[2, 3])?, whole(&[4, 2])?, "rhs is [4, 2], expected [3] and one more size"),
        (whole(&[5, 2, 3])?, whole(&[3, 2])?, "rhs is [3, 2], expected [5, 3] and one more size"),
        (whole(&[2, 3])?, whole(&[3, 2])?.to_dtype(DType::F64)?, "rhs is F64, expected F32"),
    ] {
        let error = ops::matmul(&Serial, &lhs, &rhs).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}
