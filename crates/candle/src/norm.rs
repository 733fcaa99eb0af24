//! The norm that some BitNet layers apply to their own input.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use spinpark_checkpoint::RmsNorm;

#[derive(Clone)]
pub(crate) struct Norm {
    weight: Tensor,
    epsilon: f64,
}

impl Norm {
    pub(crate) fn new(RmsNorm { weight, epsilon }: RmsNorm) -> Result<Self> {
        Ok(Self { weight: Tensor::new(weight, &Device::Cpu)?, epsilon })
    }
}

impl Module for Norm {
    /// In f32, where the squares of halves do not overflow.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let wide = x.to_dtype(DType::F32)?;
        let root = (wide.sqr()?.mean_keepdim(D::Minus1)? + self.epsilon)?.sqrt()?;
        wide.broadcast_div(&root)?.broadcast_mul(&self.weight)?.to_dtype(x.dtype())
    }
}
