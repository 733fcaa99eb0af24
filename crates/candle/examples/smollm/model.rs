//! A Llama, written once over whichever layers it is given.

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Module, Tensor};
use candle_nn::RmsNorm;
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use spinpark_checkpoint::Checkpoint;

use crate::layers::{Layer, Loader, tensor};

/// The cache grows by this many tokens at a time.
const CACHE_STEP: usize = 256;

#[derive(serde::Deserialize)]
pub struct Config {
    model_type: String,
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f64,
    rope_theta: f32,
    rope_scaling: Option<serde_json::Value>,
    tie_word_embeddings: bool,
    pub eos_token_id: u32,
}

struct Block {
    norms: [RmsNorm; 2],
    /// q, k, v and o.
    attention: [Layer; 4],
    /// gate, up and down.
    mlp: [Layer; 3],
    cache: KvCache,
}

pub struct Llama {
    pub config: Config,
    embedding: Layer,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Layer,
    position: usize,
}

/// What attention needs to know about the positions of one step's tokens.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// One token may see everything.
    mask: Option<Tensor>,
}

impl Llama {
    pub fn load(checkpoint: &Checkpoint, loader: &Loader<'_>) -> Result<Self> {
        let config: Config =
            serde_json::from_str(checkpoint.config().context("there is no config.json")?)
                .context("config.json")?;
        let plain = config.model_type == "llama"
            && config.tie_word_embeddings
            && config.rope_scaling.is_none();
        ensure!(plain, "this example runs only Llamas with tied embeddings and plain RoPE");
        let norm = |name: &str| {
            Ok::<_, anyhow::Error>(RmsNorm::new(
                tensor(checkpoint, &format!("{name}.weight"))?,
                config.rms_norm_eps,
            ))
        };
        let block = |index| {
            let norm = |name| norm(&format!("model.layers.{index}.{name}_layernorm"));
            let linear = |name| loader.linear(&format!("model.layers.{index}.{name}_proj"));
            Ok(Block {
                norms: [norm("input")?, norm("post_attention")?],
                attention: [
                    linear("self_attn.q")?,
                    linear("self_attn.k")?,
                    linear("self_attn.v")?,
                    linear("self_attn.o")?,
                ],
                mlp: [linear("mlp.gate")?, linear("mlp.up")?, linear("mlp.down")?],
                cache: KvCache::new(2, CACHE_STEP),
            })
        };
        let (blocks, norm) =
            ((0..config.num_hidden_layers).map(block).collect::<Result<_>>()?, norm("model.norm")?);
        let (embedding, head) = loader.tied("model.embed_tokens")?;
        Ok(Self { config, embedding, blocks, norm, head, position: 0 })
    }

    pub fn forget(&mut self) {
        self.position = 0;
        self.blocks.iter_mut().for_each(|block| block.cache.reset());
    }

    /// Feeds `tokens`, and returns the logits after each of the last `wanted`.
    pub fn forward(&mut self, tokens: &[u32], wanted: usize) -> Result<Tensor> {
        let positions = self.advance(tokens.len())?;
        let mut x = self.embedding.forward(&Tensor::new(tokens, &Device::Cpu)?)?;
        for block in &mut self.blocks {
            x = (block.attend(&self.config, &block.norms[0].forward(&x)?, &positions)? + x)?;
            let ([gate, up, down], normed) = (&block.mlp, block.norms[1].forward(&x)?);
            x = (down.forward(&(gate.forward(&normed)?.silu()? * up.forward(&normed)?)?)? + x)?;
        }
        Ok(self.head.forward(&self.norm.forward(&x.narrow(
            0,
            tokens.len() - wanted,
            wanted,
        )?)?)?)
    }

    pub fn next_token(&mut self, tokens: &[u32]) -> Result<u32> {
        Ok(self.forward(tokens, 1)?.squeeze(0)?.argmax(0)?.to_scalar()?)
    }

    fn advance(&mut self, tokens: usize) -> Result<Positions> {
        let (new, limit) =
            (self.position..self.position + tokens, self.config.max_position_embeddings);
        ensure!(new.end <= limit, "{} tokens are over the model's limit of {limit}", new.end);
        self.position = new.end;
        let pairs = self.config.hidden_size / self.config.num_attention_heads / 2;
        let theta = self.config.rope_theta;
        let angles = new.clone().flat_map(|position| {
            (0..pairs).map(move |i| position as f32 * theta.powf(-(i as f32) / pairs as f32))
        });
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((tokens, pairs))?;
        let mask = new.clone().flat_map(|query| {
            (0..new.end).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 })
        });
        let mask = (tokens > 1)
            .then(|| Tensor::from_iter(mask, &Device::Cpu)?.reshape((tokens, new.end)))
            .transpose()?;
        Ok(Positions { cos: angles.cos()?, sin: angles.sin()?, mask })
    }
}

impl Block {
    fn attend(&mut self, config: &Config, x: &Tensor, positions: &Positions) -> Result<Tensor> {
        let (heads, groups, tokens) =
            (config.num_attention_heads, config.num_key_value_heads, x.dim(0)?);
        let ([q, k, v, o], width) = (&self.attention, config.hidden_size / heads);
        let by_head = |layer: &Layer| {
            layer.forward(x)?.reshape((1, tokens, (), width))?.transpose(1, 2)?.contiguous()
        };
        let rotated = |layer| rope(&by_head(layer)?, &positions.cos, &positions.sin);
        let (keys, values) = self.cache.append(&rotated(k)?, &by_head(v)?)?;
        // The heads that share keys are stacked as more queries, so the cache is never repeated.
        let queries =
            (rotated(q)? * (width as f64).sqrt().recip())?.reshape((groups, (), width))?;
        let mut scores = queries.matmul(&keys.squeeze(0)?.t()?)?;
        if let Some(mask) = &positions.mask {
            scores = scores
                .reshape((heads, tokens, ()))?
                .broadcast_add(mask)?
                .reshape(scores.shape())?;
        }
        let mixed = softmax_last_dim(&scores)?.matmul(&values.squeeze(0)?)?;
        Ok(o.forward(
            &mixed.reshape((heads, tokens, width))?.transpose(0, 1)?.reshape((tokens, ()))?,
        )?)
    }
}

#[test]
fn a_tiny_model_gives_candles_logits_whole_or_token_by_token() -> Result<()> {
    use crate::layers::Kind;

    let mut sizes = vec![("embed_tokens".to_owned(), vec![50, 64]), ("norm".into(), vec![64])];
    for index in 0..2 {
        let projections = [
            ("self_attn.q", 64),
            ("self_attn.k", 32),
            ("self_attn.v", 32),
            ("self_attn.o", 64),
            ("mlp.gate", 64),
            ("mlp.up", 64),
            ("mlp.down", 64),
        ];
        sizes.extend(
            projections.map(|(name, n)| (format!("layers.{index}.{name}_proj"), vec![n, 64])),
        );
        sizes.extend(
            ["input", "post_attention"]
                .map(|name| (format!("layers.{index}.{name}_layernorm"), vec![64])),
        );
    }
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let mut random = |dims: Vec<usize>| {
        let values = (0..dims.iter().product()).map(|_: usize| rng.f32() - 0.5);
        Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)?.to_dtype(candle_core::DType::BF16)
    };
    let tensors =
        sizes.into_iter().map(|(name, dims)| Ok((format!("model.{name}.weight"), random(dims)?)));
    candle_core::safetensors::save(
        &tensors.collect::<Result<_>>()?,
        folder.path().join("model.safetensors"),
    )?;
    let config = serde_json::json!({
        "model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "max_position_embeddings": 9, "rms_norm_eps": 1e-5, "rope_theta": 100, "tie_word_embeddings": true, "eos_token_id": 0,
    });
    std::fs::write(folder.path().join("config.json"), config.to_string())?;

    let (checkpoint, tokens) = (Checkpoint::open(&folder)?, [3, 49, 7, 7, 20]);
    let executor = std::sync::Arc::new(spinpark_candle::CandleThreads::default());
    let load = |kind| {
        Llama::load(
            &checkpoint,
            &Loader { checkpoint: &checkpoint, executor: executor.clone(), kind, group: 64 },
        )
    };
    let (expected, mut ours) = (load(Kind::CandleF32)?.forward(&tokens, 5)?, load(Kind::Stored)?);
    let steps = [
        ours.forward(&tokens[..3], 3)?,
        ours.forward(&tokens[3..4], 1)?,
        ours.forward(&tokens[4..], 1)?,
    ];
    assert!((Tensor::cat(&steps, 0)? - expected)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-4);
    assert!(ours.forward(&tokens, 1).unwrap_err().to_string().contains("limit of 9"));
    Ok(())
}
