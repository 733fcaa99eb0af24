//! The norm that some BitNet layers apply to their own input.

use candle_core::{Device, Result, Tensor};
use spinpark_checkpoint::RmsNorm;
use spinpark_pool::Executor;

use crate::ops::rms_norm;

#[derive(Clone)]
pub(crate) struct Norm {
    weight: Tensor,
    epsilon: f32,
}

impl Norm {
    pub(crate) fn new(RmsNorm { weight, epsilon }: RmsNorm) -> Result<Self> {
        Ok(Self { weight: Tensor::new(weight, &Device::Cpu)?, epsilon: epsilon as f32 })
    }

    pub(crate) fn apply(&self, executor: &dyn Executor, x: &Tensor) -> Result<Tensor> {
        rms_norm(executor, x, &self.weight, self.epsilon)
    }
}
