//! Keys and values that grow as a model generates.

use candle_core::{DType, Error, Result, Tensor, bail};
use spinpark_gemm::{Dtype, Heads};

use crate::operand::{Operand, float_type, sizes_by_head, with_whole_rows};

/// One layer's keys and values, for [`Attention::forward_cached`](crate::Attention::forward_cached).
///
/// It takes its sizes from the first tokens that it is given. A clone is a copy.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
///
/// let mut cache = spinpark_candle::KvCache::new(DType::F16)?;
/// let three_tokens = Tensor::ones((1, 2, 3, 64), DType::F32, &Device::Cpu)?;
/// cache.append(&three_tokens, &three_tokens)?;
/// cache.truncate(2);
/// assert_eq!(cache.current_seq_len(), 2);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct KvCache {
    dtype: Dtype,
    pub(crate) sizes: Sizes,
    sequences: Vec<spinpark_gemm::KvCache>,
}

/// Those of keys and values, whatever the number of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sizes {
    pub(crate) batch: usize,
    heads: usize,
    key: usize,
    pub(crate) value: usize,
}

impl Sizes {
    pub(crate) fn of(k: &Tensor, v: &Tensor) -> Result<Self> {
        let ([batch, heads, _, key], [.., value]) =
            (sizes_by_head("k", k)?, sizes_by_head("v", v)?);
        if k.dims()[..3] != v.dims()[..3] {
            bail!("v is {:?}, expected the leading sizes of k, {:?}", v.shape(), k.shape());
        }
        Ok(Self { batch, heads, key, value })
    }
}

impl KvCache {
    /// An empty cache that rounds what it is given to `dtype`: F32, F16 or BF16.
    pub fn new(dtype: DType) -> Result<Self> {
        let dtype = float_type("dtype", dtype)?;
        Ok(Self { dtype, sizes: Sizes::default(), sequences: Vec::new() })
    }

    /// The number of tokens in each sequence.
    pub fn current_seq_len(&self) -> usize {
        self.sequences.first().map_or(0, spinpark_gemm::KvCache::len)
    }

    /// Keeps at most the first `tokens`, and the room for the others.
    pub fn truncate(&mut self, tokens: usize) {
        for sequence in &mut self.sequences {
            sequence.truncate(tokens);
        }
    }

    /// Empties the cache, which then takes any sizes again.
    pub fn reset(&mut self) {
        self.truncate(0);
    }

    /// Adds `k` and `v`, of `[batch, heads, tokens, size]`, at the end. An error changes nothing.
    pub fn append(&mut self, k: &Tensor, v: &Tensor) -> Result<()> {
        let (sizes, len) = (Sizes::of(k, v)?, self.current_seq_len());
        if sizes != self.sizes {
            if len > 0 {
                bail!("k and v have {sizes:?}, expected the cache's {:?}", self.sizes);
            }
            let empty =
                spinpark_gemm::KvCache::new(self.dtype, sizes.heads, sizes.key, sizes.value);
            self.sequences = vec![empty; sizes.batch];
            self.sizes = sizes;
        }
        let (k, v) = (with_whole_rows(k)?, with_whole_rows(v)?);
        let (k, v) = (Operand::new("k", &k)?, Operand::new("v", &v)?);
        let appended = self.sequences.iter_mut().enumerate().try_for_each(|(index, sequence)| {
            let (keys, values) = (k.heads(index)?, v.heads(index)?);
            sequence.append(keys, values).map_err(Error::wrap)
        });
        // Memory may run out after the first sequences have grown.
        appended.inspect_err(|_| self.truncate(len))
    }

    pub(crate) fn keys_and_values(&self, sequence: usize) -> [Heads<'_>; 2] {
        [self.sequences[sequence].keys(), self.sequences[sequence].values()]
    }
}
