//! Looking up rows of packed weights.

use std::sync::Arc;

use candle_core::{Error, Module, Result, Tensor};
use spinpark_gemm::Weights;

/// Turns u32 token ids, `[…]`, into their rows of the weights as f32, `[…, k]`.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
///
/// let weights = spinpark_gemm::Weights::dense(&spinpark_pool::Serial, &[1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// let rows = spinpark_candle::Embedding::new(weights).forward(&Tensor::new(&[1u32], &Device::Cpu)?)?;
/// assert_eq!(rows.to_vec2::<f32>()?, [[3.0, 4.0]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding(Arc<Weights>);

impl Embedding {
    /// [`Linear::embedding`](crate::Linear::embedding) makes one that is tied to a layer.
    pub fn new(weights: impl Into<Arc<Weights>>) -> Self {
        Self(weights.into())
    }
}

impl Module for Embedding {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let k = self.0.k();
        let mut rows = vec![0f32; ids.elem_count() * k];
        for (id, row) in
            ids.flatten_all()?.to_vec1::<u32>()?.into_iter().zip(rows.chunks_mut(k.max(1)))
        {
            self.0.read_row(id as usize, row).map_err(Error::wrap)?;
        }
        Tensor::from_vec(rows, [ids.dims(), &[k]].concat(), ids.device())
    }
}
