//! Attention on candle's tensors.

use std::fmt;
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor, bail};
use spinpark_gemm::{Heads, with_dtype};
use spinpark_pool::Executor;

use crate::cache::{KvCache, Sizes};
use crate::operand::{Operand, sizes_by_head, with_whole_rows};

/// `softmax(scale · q · Kᵀ + mask) · V`, on tensors of `[batch, heads, tokens, size]`.
///
/// Each is f32, f16 or bf16, and is read where it is unless its last axis has gaps. Keys and values
/// may have fewer heads than the queries. The result has the queries' type, and lies in memory so
/// that `transpose(1, 2)` makes it contiguous. A query that sees no key gives zeros.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let attention = spinpark_candle::Attention::new(std::sync::Arc::new(spinpark_pool::Serial));
/// let v = Tensor::new(&[[[[4f32], [8.0]]]], &Device::Cpu)?;
/// let y = attention.causal(true).forward(&v.zeros_like()?, &v, &v, None)?;
/// assert_eq!(y.flatten_all()?.to_vec1::<f32>()?, [4.0, 6.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Attention {
    executor: Arc<dyn Executor + Send>,
    options: Options,
    sinks: Option<Tensor>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    scale: Option<f32>,
    causal: bool,
    window: Option<usize>,
    soft_cap: Option<f32>,
}

impl Options {
    fn apply(self, call: spinpark_gemm::Attention<'_>) -> spinpark_gemm::Attention<'_> {
        let call = self.scale.map_or(call, |scale| call.scale(scale));
        let call = self.window.map_or(call, |tokens| call.window(tokens));
        self.soft_cap.map_or(call, |cap| call.soft_cap(cap)).causal(self.causal)
    }
}

/// Keys and values, in tensors or in a cache.
struct Context<'a> {
    sizes: Sizes,
    tokens: usize,
    sequence: &'a dyn Fn(usize) -> Result<[Heads<'a>; 2]>,
}

impl Attention {
    /// Every query sees every key, and the scale is one over the root of a key's size.
    pub fn new(executor: Arc<dyn Executor + Send>) -> Self {
        Self { executor, options: Options::default(), sinks: None }
    }

    /// What the scores are multiplied by.
    pub fn scale(mut self, scale: f32) -> Self {
        self.options.scale = Some(scale);
        self
    }

    /// Whether a query sees no later token. The queries are those of the last tokens among the keys.
    pub fn causal(mut self, causal: bool) -> Self {
        self.options.causal = causal;
        self
    }

    /// A query sees only tokens that are fewer than `tokens` away from its own.
    pub fn window(mut self, tokens: usize) -> Self {
        self.options.window = Some(tokens);
        self
    }

    /// Replaces each scaled score with `cap · tanh(score / cap)`, before the mask.
    pub fn soft_cap(mut self, cap: f32) -> Self {
        self.options.soft_cap = Some(cap);
        self
    }

    /// For each query head, the score of one more key, whose value is zeros.
    pub fn sinks(self, sinks: Tensor) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// `mask` is added to the scores, and must broadcast to `[batch, 1, queries, keys]`.
    pub fn forward(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (sizes, tokens) = (Sizes::of(k, v)?, k.dim(2)?);
        let (k, v) = (with_whole_rows(k)?, with_whole_rows(v)?);
        let (k, v) = (Operand::new("k", &k)?, Operand::new("v", &v)?);
        let sequence = &|index| Ok([k.heads(index)?, v.heads(index)?]);
        self.attend(q, &Context { sizes, tokens, sequence }, mask)
    }

    /// As [`forward`](Self::forward), after the queries' own keys and values were appended to `cache`.
    pub fn forward_cached(
        &self,
        q: &Tensor,
        cache: &KvCache,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (sizes, tokens) = (cache.sizes, cache.current_seq_len());
        if tokens == 0 {
            bail!("the cache is empty, expected at least one token");
        }
        let sequence = &|index| Ok(cache.keys_and_values(index));
        self.attend(q, &Context { sizes, tokens, sequence }, mask)
    }

    fn attend(&self, q: &Tensor, context: &Context<'_>, mask: Option<&Tensor>) -> Result<Tensor> {
        let [batch, heads, queries, _] = sizes_by_head("q", q)?;
        if batch != context.sizes.batch {
            bail!("q is {:?}, expected the keys' batch of {}", q.shape(), context.sizes.batch);
        }
        let q = with_whole_rows(q)?;
        let mask =
            mask.map(|mask| by_query(mask, [batch, 1, queries, context.tokens])).transpose()?;
        let sinks = self.sinks.as_ref().map(Tensor::contiguous).transpose()?;
        let q = Operand::new("q", &q)?;
        let mask = mask.as_ref().map(|mask| Operand::new("mask", mask)).transpose()?;
        let sinks = sinks.as_ref().map(|sinks| Operand::new("sinks", sinks)).transpose()?;

        let call = |index| -> Result<_> {
            let [keys, values] = (context.sequence)(index)?;
            let mut call = spinpark_gemm::Attention::new(q.heads(index)?, keys, values);
            if let Some(mask) = &mask {
                let stride = if queries > 1 { mask.layout.stride()[2] } else { 0 };
                call =
                    with_dtype!(T = mask.dtype => call.mask(mask.starting_at::<T>(index)?, stride));
            }
            if let Some(sinks) = &sinks {
                call = with_dtype!(T = sinks.dtype => call.sinks(sinks.elements::<T>()?));
            }
            Ok(self.options.apply(call))
        };
        let (size, executor) = (context.sizes.value, &*self.executor);
        let len = queries * heads * size;
        with_dtype!(T = q.dtype => {
            let mut y = vec![T::default(); batch * len];
            for index in 0..batch {
                call(index)?.run(executor, &mut y[index * len..][..len]).map_err(Error::wrap)?;
            }
            Tensor::from_vec(y, (batch, queries, heads, size), &Device::Cpu)?.transpose(1, 2)
        })
    }
}

/// `mask` broadcast to `sizes`, with whole rows. A row that queries or sequences share is not copied
/// for each.
fn by_query(mask: &Tensor, sizes: [usize; 4]) -> Result<Tensor> {
    let Ok(mut distinct) = mask.broadcast_as(&sizes) else {
        bail!("mask is {:?}, expected one that broadcasts to {sizes:?}", mask.shape())
    };
    for axis in [0, 2] {
        if distinct.stride()[axis] == 0 {
            distinct = distinct.narrow(axis, 0, sizes[axis].min(1))?;
        }
    }
    with_whole_rows(&distinct)?.broadcast_as(&sizes)
}

impl fmt::Debug for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attention")
            .field("options", &self.options)
            .field("sinks", &self.sinks)
            .finish_non_exhaustive()
    }
}
