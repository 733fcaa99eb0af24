//! A Llama, written once over whichever layers it is given.

use anyhow::{Result, ensure};
use candle_core::{Device, Module, Tensor};
use candle_nn::RmsNorm;
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::{rope, rope_i};
use spinpark_checkpoint::Checkpoint;

use crate::config::Config;
use crate::layers::{Layer, Loader, tensor};

/// The cache grows by this many tokens at a time.
const CACHE_STEP: usize = 256;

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
        let config = Config::read(checkpoint)?;
        let names = config.names();
        let norm = |name: &str| {
            Ok::<_, anyhow::Error>(RmsNorm::new(
                tensor(checkpoint, &format!("{name}.weight"))?,
                config.rms_norm_eps,
            ))
        };
        let block = |index| {
            let norm = |name| norm(&format!("{}.{index}.{name}", names.block));
            let linear = |name| loader.linear(&format!("{}.{index}.{name}", names.block));
            let ([before, after], [q, k, v, o], [gate, up, down]) =
                (names.norms, names.attention, names.mlp);
            Ok(Block {
                norms: [norm(before)?, norm(after)?],
                attention: [linear(q)?, linear(k)?, linear(v)?, linear(o)?],
                mlp: [linear(gate)?, linear(up)?, linear(down)?],
                cache: KvCache::new(2, CACHE_STEP),
            })
        };
        let (blocks, norm) =
            ((0..config.num_hidden_layers).map(block).collect::<Result<_>>()?, norm(names.norm)?);
        let (embedding, head) = loader.tied(names.embedding)?;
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
        // llama.cpp's converter reorders the rows of q and k, so that each rotated pair is adjacent.
        let rope = if config.is_gguf { rope_i } else { rope };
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
