use candle_core::{D, DType, Result, Tensor};
use candle_nn::rotary_emb;
use spinpark_candle::{CandleThreads, ops};
use spinpark_gemm::Activation;
use spinpark_pool::Serial;

use crate::{TYPES, assert_close, assert_copies_nothing, assert_refused, random, strided};

#[test]
fn each_matches_candles_in_any_type_and_layout() -> Result<()> {
    let threads = &CandleThreads::default();
    let (x, up) = (random(1, &[3, 90, 70])?, random(2, &[3, 90, 70])?);
    let (weight, bias) = (random(3, &[70])?, random(4, &[70])?);
    let expected = [
        candle_nn::ops::softmax_last_dim(&x)?,
        candle_nn::ops::rms_norm(&x, &weight, 0.25)?,
        candle_nn::ops::layer_norm(&x, &weight, &bias, 0.25)?,
        candle_nn::ops::layer_norm(&x, &weight, &bias.zeros_like()?, 0.25)?,
        candle_nn::ops::swiglu(&x)?,
        (x.gelu_erf()? * &up)?,
    ];
    for (index, ty) in TYPES.into_iter().enumerate() {
        let other = TYPES[(index + 1) % 3].0;
        let (x, up) =
            (strided(&x.to_dtype(ty.0)?, 0, index)?, strided(&up.to_dtype(other)?, index, 2)?);
        let (weight, bias) = (strided(&weight.to_dtype(other)?, 0, 0)?, bias.to_dtype(other)?);
        let actual = [
            ops::softmax_last_dim(threads, &x)?,
            ops::rms_norm(threads, &x, &weight, 0.25)?,
            ops::layer_norm(threads, &x, &weight, Some(&bias), 0.25)?,
            ops::layer_norm(threads, &x, &weight, None, 0.25)?,
            ops::swiglu(threads, &x)?,
            ops::gated(threads, &x, &up, Activation::Gelu)?,
        ];
        actual
            .iter()
            .zip(&expected)
            .for_each(|(actual, expected)| assert_close(actual, expected, ty));
    }
    Ok(())
}

#[test]
fn rotations_match_candles_for_any_layout_and_table() -> Result<()> {
    let x = random(1, &[2, 3, 5, 12])?;
    for sizes in [&[5, 6][..], &[9, 6], &[2, 5, 6], &[5, 4]] {
        let (cos, sin, turned) = (random(2, sizes)?, random(3, sizes)?, 2 * sizes[sizes.len() - 1]);
        let (first, rest) =
            (x.narrow(3, 0, turned)?.contiguous()?, x.narrow(3, turned, 12 - turned)?);
        let halves = Tensor::cat(&[&rotary_emb::rope(&first, &cos, &sin)?, &rest], D::Minus1)?;
        let adjacent = Tensor::cat(&[&rotary_emb::rope_i(&first, &cos, &sin)?, &rest], D::Minus1)?;
        for (ty, axis) in TYPES.into_iter().flat_map(|ty| [1, 2, 3].map(|axis| (ty, axis))) {
            let x = strided(&x.to_dtype(ty.0)?, 1, axis)?;
            let (cos, sin) = (strided(&cos.to_dtype(ty.0)?, 0, 1)?, strided(&sin, 0, 0)?);
            assert_close(&ops::rope(&Serial, &x, &cos, &sin)?, &halves, ty);
            assert_close(&ops::rope_i(&Serial, &x, &cos, &sin)?, &adjacent, ty);
        }
    }
    Ok(())
}

#[test]
fn a_projections_output_is_read_where_it_is() -> Result<()> {
    let (x, weight, table) =
        (random(1, &[2, 40, 4, 32])?, random(2, &[32])?, random(3, &[40, 16])?);
    assert_copies_nothing(|| ops::rms_norm(&Serial, &x, &weight, 1e-5));
    assert_copies_nothing(|| ops::gated(&Serial, &x, &x, Activation::Silu));
    assert_copies_nothing(|| ops::rope(&Serial, &x.transpose(1, 2)?, &table, &table));
    Ok(())
}

#[test]
fn empty_tensors_pass_and_wrong_ones_are_named() -> Result<()> {
    let (x, weight, table) = (random(1, &[2, 3, 4, 6])?, random(2, &[6])?, random(3, &[4, 3])?);
    for axis in 0..3 {
        let empty = x.narrow(axis, 1, 0)?;
        assert_eq!(ops::rope(&Serial, &empty, &table, &table)?.dims(), empty.dims());
        assert_eq!(ops::rms_norm(&Serial, &empty, &weight, 0.0)?.dims(), empty.dims());
    }
    assert_refused(ops::softmax_last_dim(&Serial, &x.sum_all()?), "x is a scalar");
    assert_refused(ops::softmax_last_dim(&Serial, &x.to_dtype(DType::F64)?), "x is F64");
    assert_refused(ops::rms_norm(&Serial, &x, &table, 0.0), "weight is [4, 3], expected [6]");
    assert_refused(ops::layer_norm(&Serial, &x, &weight, Some(&table), 0.0), "bias is [4, 3]");
    let half = weight.to_dtype(DType::F16)?;
    assert_refused(ops::layer_norm(&Serial, &x, &weight, Some(&half), 0.0), "bias is F16");
    assert_refused(ops::gated(&Serial, &x, &x.t()?, Activation::Silu), "up is [2, 3, 6, 4]");
    assert_refused(ops::swiglu(&Serial, &table), "an even last size");
    assert_refused(ops::rope(&Serial, &table, &table, &table), "x is [4, 3]");
    assert_refused(ops::rope(&Serial, &x, &table.t()?, &table), "cos is [3, 4]");
    let wide = random(4, &[4, 4])?;
    assert_refused(ops::rope(&Serial, &x, &table, &wide), "sin has 4 pairs");
    assert_refused(ops::rope(&Serial, &x, &wide, &wide), "the number of pairs is 4");
    Ok(())
}
