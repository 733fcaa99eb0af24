//! Files that candle wrote, beside candle's own layers.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
use spinpark_candle::Linear;
use spinpark_checkpoint::Checkpoint;
use spinpark_pool::Serial;
use tempfile::NamedTempFile;

/// Small whole numbers, so that every type holds them and every sum is exact.
fn numbers(dims: &[usize]) -> Tensor {
    let values = (0..dims.iter().product()).map(|i: usize| ((i + 1) * (i + 3) % 13) as f32 - 5.0);
    Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(dims).unwrap()
}

fn save(tensors: &[(&str, &Tensor, GgmlDType)]) -> Result<(Checkpoint, NamedTempFile)> {
    let stored = tensors.iter().map(|(_, tensor, dtype)| QTensor::quantize(tensor, *dtype));
    let stored = stored.collect::<Result<Vec<_>>>()?;
    let named = Vec::from_iter(tensors.iter().map(|tensor| tensor.0).zip(&stored));
    let mut file = NamedTempFile::new()?;
    gguf_file::write(&mut file, &[], &named)?;
    Ok((Checkpoint::open(&file).unwrap(), file))
}

#[track_caller]
fn assert_same(actual: &Tensor, expected: &Tensor) {
    let parts = |tensor: &Tensor| {
        (tensor.dims().to_vec(), tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap())
    };
    assert_eq!(parts(actual), parts(expected));
}

#[test]
fn a_layer_and_its_tied_embedding_agree_with_candles() -> Result<()> {
    let (weight, bias, x) = (numbers(&[5, 24]), numbers(&[5]), numbers(&[2, 3, 24]));
    let expected = candle_nn::Linear::new(weight.clone(), Some(bias.clone())).forward(&x)?;
    for dtype in [GgmlDType::F32, GgmlDType::F16, GgmlDType::BF16] {
        let (checkpoint, _file) =
            save(&[("token_embd.weight", &weight, dtype), ("output.bias", &bias, GgmlDType::F32)])?;
        let head = Linear::load(Arc::new(Serial), &checkpoint, "output")?;
        assert_same(&head.forward(&x)?, &expected);
        assert_same(&head.embedding().forward(&Tensor::new(4u32, &Device::Cpu)?)?, &weight.i(4)?);
    }
    Ok(())
}

#[test]
fn quantized_layers_have_the_weights_that_candle_decodes() -> Result<()> {
    use GgmlDType::*;
    let (weight, ids) = (numbers(&[3, 512]).sin()?, Tensor::new(&[0u32, 1, 2], &Device::Cpu)?);
    for dtype in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
        let (checkpoint, _file) = save(&[("a", &weight, dtype), ("b.weight", &weight, dtype)])?;
        let rows = Linear::load(Arc::new(Serial), &checkpoint, "b")?.embedding().forward(&ids)?;
        assert_same(&rows, &QTensor::quantize(&weight, dtype)?.dequantize(&Device::Cpu)?);
    }
    Ok(())
}

fn scaled(name: &str, [weight, scale, bias]: [&Tensor; 3]) -> Result<Linear> {
    let [w, s, b] = ["weight", "scale", "bias"].map(|part| format!("{name}.{part}"));
    let tensors = [(&*w, weight), (&*s, scale), (&*b, bias)];
    let (checkpoint, _file) = save(&tensors.map(|(name, tensor)| (name, tensor, GgmlDType::F32)))?;
    Linear::load(Arc::new(Serial), &checkpoint, name)
}

#[test]
fn a_separate_scale_multiplies_the_product_but_not_the_bias() -> Result<()> {
    let (weight, bias, x) = (numbers(&[5, 8]), numbers(&[5]), numbers(&[3, 8]));
    for (name, scale) in [("attn_q", numbers(&[1])), ("ffn_gate_inp", numbers(&[8]))] {
        let layer = scaled(name, [&weight, &scale, &bias])?;
        let reference = candle_nn::Linear::new(weight.broadcast_mul(&scale)?, Some(bias.clone()));
        let (expected, ids) =
            (reference.forward(&x)?, Tensor::zeros((3, 1), DType::U32, x.device())?);
        assert_same(&layer.forward(&x)?, &expected);
        assert_same(&layer.gather(&x, &ids)?.squeeze(1)?, &expected);
        assert_eq!(layer.forward(&x.to_dtype(DType::F16)?)?.dtype(), DType::F16);
    }
    Ok(())
}

#[test]
fn each_expert_has_its_own_scale() -> Result<()> {
    let (weight, scale, bias) = (numbers(&[3, 5, 8]), numbers(&[3]), numbers(&[3, 5]));
    let (layer, x) = (scaled("ffn_down_exps", [&weight, &scale, &bias])?, numbers(&[2, 8]));
    let ids = [[2u32, 0], [1, 2]];
    let y = layer.gather(&x, &Tensor::new(&ids, &Device::Cpu)?)?;
    for (row, slot) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let expert = ids[row][slot] as usize;
        let product = x.i(row..=row)?.matmul(&weight.i(expert)?.t()?)?.squeeze(0)?;
        let expected = (product.broadcast_mul(&scale.i(expert)?)? + bias.i(expert)?)?;
        assert_same(&y.i((row, slot))?, &expected);
    }
    assert!(layer.forward(&x).unwrap_err().to_string().contains("expected gather"));
    Ok(())
}
