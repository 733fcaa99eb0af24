//! The layers beside candle's own.

use std::sync::Arc;

use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
use spinpark_candle::{CandleThreads, Linear};
use spinpark_checkpoint::Checkpoint;
use spinpark_counting::allocated_by_this_thread;
use spinpark_gemm::half::bf16;
use spinpark_gemm::{Dense, Precision, Quantizer, Ternary, Weights};
use spinpark_pool::{Executor, Pool, Serial};

const N: usize = 70;
const K: usize = 576;

fn wave(dims: &[usize]) -> Tensor {
    let values = (0..dims.iter().product()).map(|i: usize| ((i * i % 1009) as f32).sin());
    Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(dims).unwrap()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// Each format's layer, with the precisions that it allows.
fn layers() -> Vec<(Linear, &'static [Precision])> {
    let (pool, rows) = (Arc::new(Pool::new(2)), floats(&wave(&[N, K])));
    let halves: Vec<_> = rows.iter().copied().map(bf16::from_f32).collect();
    let affine = |bits| {
        Weights::pack(&Serial, Quantizer::new().bits(bits).quantize(&Serial, &rows, N, K)?.source())
    };
    let dense = [Weights::dense(&Serial, &rows, N, K), Weights::dense(&Serial, &halves, N, K)];
    let coded = [affine(4), affine(8), Weights::pack(&Serial, Ternary::from_floats(&rows, N, K))];
    let both = coded.into_iter().map(|weights| (weights, &[Precision::F32, Precision::Int8][..]));
    let all = dense.into_iter().map(|weights| (weights, &[Precision::F32][..])).chain(both);
    all.map(|(weights, precisions)| {
        (Linear::new(pool.clone(), weights.unwrap()).bias(floats(&wave(&[N]))), precisions)
    })
    .collect()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.dims(), expected.dims());
    for (a, b) in floats(actual).into_iter().zip(floats(expected)) {
        assert!((a - b).abs() < f32::max(1e-3, 1e-5 * b.abs()), "{a}, expected {b}");
    }
}

#[test]
fn every_format_agrees_with_candles_layer_in_f64_on_any_view() -> Result<()> {
    let wide = |tensor: &Tensor| tensor.to_dtype(DType::F64).unwrap().contiguous().unwrap();
    for (layer, _) in layers() {
        let weights = layer.embedding().forward(&Tensor::arange(0, N as u32, &Device::Cpu)?)?;
        let reference = candle_nn::Linear::new(wide(&weights), Some(wide(&wave(&[N]))));
        for x in [
            wave(&[2, 3, K]),
            wave(&[5, K]).i(2..4)?,
            wave(&[K, 3]).t()?,
            wave(&[3, K + 9]).i((.., 9..))?,
        ] {
            assert_close(&layer.forward(&x)?, &reference.forward(&wide(&x))?);
        }
    }
    Ok(())
}

#[test]
fn a_prompt_fed_whole_and_token_by_token_gives_the_same_bits() -> Result<()> {
    let bits = |y: Tensor| floats(&y).into_iter().map(f32::to_bits).collect::<Vec<_>>();
    for (layer, precisions) in layers() {
        for (&precision, dtype) in precisions.iter().flat_map(|precision| {
            [DType::F32, DType::F16, DType::BF16].map(|dtype| (precision, dtype))
        }) {
            let (layer, prompt) =
                (layer.clone().precision(precision), wave(&[1, 37, K]).to_dtype(dtype)?);
            let tokens = (0..37)
                .map(|token| layer.forward(&prompt.narrow(1, token, 1)?))
                .collect::<Result<Vec<_>>>()?;
            assert_eq!(tokens[0].dtype(), dtype);
            assert_eq!(bits(layer.forward(&prompt)?), bits(Tensor::cat(&tokens, 1)?));
        }
    }
    Ok(())
}

#[test]
fn a_contiguous_input_is_not_copied() -> Result<()> {
    let (layer, x) = (layers().remove(0).0, wave(&[101, K]).i(1..)?);
    layer.forward(&x)?;
    let before = allocated_by_this_thread();
    layer.forward(&x)?;
    assert!(allocated_by_this_thread() - before < 4 * 100 * N + 1000);
    Ok(())
}

#[test]
fn rows_reach_their_experts() -> Result<()> {
    let (stack, x) = (wave(&[3, N, K]), wave(&[2, K]));
    let layer = Linear::new(
        Arc::new(Serial),
        Weights::pack(&Serial, Dense::new(&floats(&stack), N, K).experts(3)).unwrap(),
    );
    let y = layer.gather(&x, &Tensor::new(&[[2u32, 0], [1, 2]], &Device::Cpu)?)?;
    assert_eq!(y.dims(), [2, 2, N]);
    assert_close(&y.i((1..2, 0))?, &x.i(1..2)?.matmul(&stack.i(1)?.t()?)?);
    Ok(())
}

#[test]
fn a_wrong_input_is_an_error_that_says_why() -> Result<()> {
    let layer = layers().remove(0).0;
    let ids = |ids: &[u32]| Tensor::new(ids, &Device::Cpu);
    for (result, cause) in [
        (layer.forward(&wave(&[K, 2])), "a last size of 576"),
        (layer.forward(&wave(&[K]).to_dtype(DType::F64)?), "F64"),
        (layer.gather(&wave(&[2, K]), &ids(&[0, 0])?), "leading sizes"),
        (layer.embedding().forward(&ids(&[70])?), "row is 70"),
    ] {
        assert!(result.unwrap_err().to_string().contains(cause));
    }
    Ok(())
}

#[test]
fn candles_threads_give_the_same_bits_nest_and_survive_a_panic() -> Result<()> {
    let threads = CandleThreads::default();
    assert!(std::panic::catch_unwind(|| threads.run(8, &|task, _| assert_ne!(task, 5))).is_err());
    let weights = Arc::new(Weights::dense(&threads, &floats(&wave(&[N, K])), N, K).unwrap());
    let (layer, x) = (Linear::new(Arc::new(threads), weights.clone()), wave(&[50, K]));
    let expected = floats(&Linear::new(Arc::new(Serial), weights).forward(&x)?);
    assert_eq!(floats(&layer.forward(&x)?), expected);
    threads.run(4, &|_, _| assert_eq!(floats(&layer.forward(&x).unwrap()), expected));
    Ok(())
}

#[test]
fn a_bitnet_layer_normalizes_its_input_and_scales_its_bias() -> Result<()> {
    let (folder, scale, epsilon) = (tempfile::tempdir()?, 4.0, 0.25);
    let (signs, bias, gains) = (wave(&[N, K]).round()?, wave(&[N]), (wave(&[K]) + 2.0)?);
    let tensors = [
        ("a.weight", signs.clone()),
        ("a.weight_scale", Tensor::new(&[scale as f32], &Device::Cpu)?),
        ("a.bias", bias.clone()),
        ("a.rms_norm.weight", gains.clone()),
    ];
    candle_core::safetensors::save(&tensors.into(), folder.path().join("model.safetensors"))?;
    let config = serde_json::json!({"quantization_config": {
        "quant_method": "bitnet", "linear_class": "autobitlinear",
        "use_rms_norm": true, "rms_norm_eps": epsilon,
    }});
    let checkpoint = Checkpoint::open(&folder).unwrap().with_config(&config.to_string()).unwrap();
    let (layer, x) = (Linear::load(Arc::new(Serial), &checkpoint, "a")?, wave(&[2, 3, K]));

    let normed = candle_nn::RmsNorm::new(gains, epsilon).forward(&x)?;
    let reference = candle_nn::Linear::new(signs, Some(bias));
    let expected = (reference.forward(&normed)? * scale)?;
    assert_close(&layer.forward(&x)?, &expected);
    let ids = Tensor::zeros((2, 3, 1), DType::U32, &Device::Cpu)?;
    assert_close(&layer.gather(&x, &ids)?.squeeze(2)?, &expected);
    assert_eq!(floats(&layer.forward(&x.i((1, 2))?)?), floats(&layer.forward(&x)?.i((1, 2))?));
    assert_eq!(layer.forward(&x.to_dtype(DType::BF16)?)?.dtype(), DType::BF16);
    assert!(layer.forward(&wave(&[2, 1])).unwrap_err().to_string().contains("last size of 576"));

    // Transformers also rounds each row to 8 bits.
    let step = (normed.abs()?.max_keepdim(2)? / 127.0)?;
    let rounded = normed.broadcast_div(&step)?.round()?.broadcast_mul(&step)?;
    let expected = (reference.forward(&rounded)? * scale)?;
    assert_close(&layer.precision(Precision::Int8).forward(&x)?, &expected);
    Ok(())
}
