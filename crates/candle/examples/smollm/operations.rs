//! What a block does between its products, on candle's operations or on Spinpark's.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use spinpark_candle::{Attention, ops};
use spinpark_gemm::Activation;
use spinpark_pool::Executor;

use crate::config::Config;

/// Candle's cache grows by this many tokens at a time.
const CACHE_STEP: usize = 256;

/// Queries, keys and values are `[1, heads, tokens, size]`.
pub trait Operations: Send {
    /// The next tokens have these positions, which go on from the last or start again at 0.
    fn start_step(&mut self, positions: Range<usize>) -> Result<()>;
    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor>;
    fn rotate(&self, x: &Tensor, angles: &[Tensor; 2]) -> Result<Tensor>;
    /// Adds the keys and values to the block's cache first.
    fn attend(&mut self, block: usize, q_k_v: [Tensor; 3]) -> Result<Tensor>;
    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor>;
}

pub struct Spinpark {
    executor: Arc<dyn Executor + Send>,
    epsilon: f32,
    has_adjacent_pairs: bool,
    attention: Attention,
    caches: Vec<spinpark_candle::KvCache>,
}

impl Spinpark {
    pub fn new(config: &Config, executor: Arc<dyn Executor + Send>) -> Result<Self> {
        Ok(Self {
            attention: Attention::new(executor.clone()).causal(true),
            executor,
            epsilon: config.rms_norm_eps as f32,
            has_adjacent_pairs: config.has_adjacent_pairs(),
            // As candle's, so that both sides choose the same tokens.
            caches: vec![spinpark_candle::KvCache::new(DType::F32)?; config.num_hidden_layers],
        })
    }
}

impl Operations for Spinpark {
    fn start_step(&mut self, positions: Range<usize>) -> Result<()> {
        self.caches.iter_mut().for_each(|cache| cache.truncate(positions.start));
        Ok(())
    }

    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        ops::rms_norm(&*self.executor, x, weight, self.epsilon)
    }

    fn rotate(&self, x: &Tensor, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
        let rope = if self.has_adjacent_pairs { ops::rope_i } else { ops::rope };
        rope(&*self.executor, x, cos, sin)
    }

    fn attend(&mut self, block: usize, [q, k, v]: [Tensor; 3]) -> Result<Tensor> {
        self.caches[block].append(&k, &v)?;
        self.attention.forward_cached(&q, &self.caches[block], None)
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        ops::gated(&*self.executor, gate, up, Activation::Silu)
    }
}

pub struct Candle {
    epsilon: f32,
    has_adjacent_pairs: bool,
    caches: Vec<candle_nn::kv_cache::KvCache>,
    /// One token may see everything.
    mask: Option<Tensor>,
}

impl Candle {
    pub fn new(config: &Config) -> Self {
        Self {
            epsilon: config.rms_norm_eps as f32,
            has_adjacent_pairs: config.has_adjacent_pairs(),
            caches: vec![
                candle_nn::kv_cache::KvCache::new(2, CACHE_STEP);
                config.num_hidden_layers
            ],
            mask: None,
        }
    }
}

impl Operations for Candle {
    fn start_step(&mut self, positions: Range<usize>) -> Result<()> {
        if positions.start == 0 {
            self.caches.iter_mut().for_each(|cache| cache.reset());
        }
        let (queries, keys) = (positions.len(), positions.end);
        let mask = positions.flat_map(|query| {
            (0..keys).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 })
        });
        self.mask = (queries > 1)
            .then(|| Tensor::from_iter(mask, &Device::Cpu)?.reshape((queries, keys)))
            .transpose()?;
        Ok(())
    }

    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        candle_nn::ops::rms_norm(x, weight, self.epsilon)
    }

    fn rotate(&self, x: &Tensor, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
        use candle_nn::rotary_emb::{rope, rope_i};
        let rope = if self.has_adjacent_pairs { rope_i } else { rope };
        rope(&x.contiguous()?, cos, sin)
    }

    fn attend(&mut self, block: usize, [q, k, v]: [Tensor; 3]) -> Result<Tensor> {
        let (_, heads, tokens, size) = q.dims4()?;
        let (keys, values) = self.caches[block].append(&k, &v.contiguous()?)?;
        // The heads that share keys are stacked as more queries, so the cache is never repeated.
        let queries = (q * (size as f64).sqrt().recip())?.reshape((k.dim(1)?, (), size))?;
        let mut scores = queries.matmul(&keys.squeeze(0)?.t()?)?;
        if let Some(mask) = &self.mask {
            scores = scores
                .reshape((heads, tokens, ()))?
                .broadcast_add(mask)?
                .reshape(scores.shape())?;
        }
        let mixed = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&values.squeeze(0)?)?;
        mixed.reshape((1, heads, tokens, size))
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        gate.silu()? * up
    }
}
