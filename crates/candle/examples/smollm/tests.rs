//! One tiny model, in both kinds of file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use spinpark_candle::CandleThreads;
use spinpark_checkpoint::Checkpoint;

use crate::config::{GGUF, HUGGING_FACE, Names};
use crate::layers::{Kind, Loader};
use crate::model::Llama;

const TOKENS: [u32; 5] = [3, 49, 7, 7, 20];
const HEAD_WIDTH: usize = 16;

/// The same values under any names, and all such as Q8_0 holds exactly.
fn tensors(names: &Names) -> Result<HashMap<String, Tensor>> {
    let mut sizes = vec![(names.embedding.to_owned(), vec![50, 64]), (names.norm.into(), vec![64])];
    for index in 0..2 {
        let name = |name| format!("{}.{index}.{name}", names.block);
        let layers = names.attention.into_iter().chain(names.mlp).zip([64, 32, 32, 64, 64, 64, 64]);
        sizes.extend(layers.map(|(layer, n)| (name(layer), vec![n, 64])));
        sizes.extend(names.norms.map(|norm| (name(norm), vec![64])));
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |dims: Vec<usize>| {
        let code = |i: usize| if i.is_multiple_of(32) { 127 } else { rng.i8(-127..) };
        let values = (0..dims.iter().product()).map(code).map(|code| f32::from(code) / 256.0);
        Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)
    };
    sizes.into_iter().map(|(name, dims)| Ok((format!("{name}.weight"), random(dims)?))).collect()
}

fn save_safetensors(folder: &Path) -> Result<()> {
    candle_core::safetensors::save(&tensors(&HUGGING_FACE)?, folder.join("model.safetensors"))?;
    let config = serde_json::json!({
        "model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "max_position_embeddings": 9, "rms_norm_eps": 1e-5, "rope_theta": 100, "tie_word_embeddings": true, "eos_token_id": 0,
    });
    Ok(std::fs::write(folder.join("config.json"), config.to_string())?)
}

/// As llama.cpp's converter would.
fn save_gguf(path: &Path) -> Result<()> {
    let mut stored = Vec::new();
    for (name, mut tensor) in tensors(&GGUF)? {
        if name.contains("attn_q") || name.contains("attn_k") {
            let halves = tensor.reshape(((), 2, HEAD_WIDTH / 2, 64))?;
            tensor = halves.transpose(1, 2)?.reshape(tensor.shape())?;
        }
        let dtype = if tensor.rank() == 2 { GgmlDType::Q8_0 } else { GgmlDType::F32 };
        stored.push((name, QTensor::quantize(&tensor, dtype)?));
    }
    let metadata = [
        ("general.architecture", &Value::String("llama".into())),
        ("llama.embedding_length", &Value::U32(64)),
        ("llama.block_count", &Value::U32(2)),
        ("llama.attention.head_count", &Value::U32(4)),
        ("llama.attention.head_count_kv", &Value::U32(2)),
        ("llama.context_length", &Value::U32(9)),
        ("llama.attention.layer_norm_rms_epsilon", &Value::F32(1e-5)),
        ("llama.rope.freq_base", &Value::F32(100.0)),
        ("tokenizer.ggml.eos_token_id", &Value::U32(0)),
    ];
    let named: Vec<_> = stored.iter().map(|(name, tensor)| (&**name, tensor)).collect();
    Ok(gguf_file::write(&mut std::fs::File::create(path)?, &metadata, &named)?)
}

fn load(path: &Path, kind: Kind) -> Result<Llama> {
    let (checkpoint, executor) = (&Checkpoint::open(path)?, Arc::new(CandleThreads::default()));
    Llama::load(checkpoint, &Loader { checkpoint, executor, kind, group: 64 })
}

#[test]
fn either_file_gives_candles_logits_whole_or_token_by_token() -> Result<()> {
    let (folder, gguf) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    save_safetensors(folder.path())?;
    save_gguf(gguf.path())?;
    let expected = load(folder.path(), Kind::CandleF32)?.forward(&TOKENS, 5)?;
    let rounding = 0.05 * expected.abs()?.max_all()?.to_scalar::<f32>()?;
    for (path, kind, most) in [
        (folder.path(), Kind::Stored, 1e-4),
        (gguf.path(), Kind::Stored, 1e-4),
        (gguf.path(), Kind::CandleF32, 1e-4),
        (gguf.path(), Kind::StoredInt8, rounding),
    ] {
        let mut model = load(path, kind)?;
        model.forward(&TOKENS[2..], 1)?;
        model.forget();
        let steps = [
            model.forward(&TOKENS[..3], 3)?,
            model.forward(&TOKENS[3..4], 1)?,
            model.forward(&TOKENS[4..], 1)?,
        ];
        let error = (Tensor::cat(&steps, 0)? - &expected)?.abs()?.max_all()?.to_scalar::<f32>()?;
        assert!(error < most, "{path:?} as {kind:?}: {error}");
        assert!(model.forward(&TOKENS, 1).unwrap_err().to_string().contains("limit of 9"));
    }
    Ok(())
}
