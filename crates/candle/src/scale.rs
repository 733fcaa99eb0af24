//! The factors that some GGUF layers keep apart from their weights.

use candle_core::{DType, Device, Result, Tensor, bail};
use spinpark_checkpoint::Scale;

#[derive(Clone)]
pub(crate) enum Factors {
    /// `[k]` or `[1]`.
    Common(Tensor),
    /// `[experts]`.
    ByExpert(Tensor),
}

impl Factors {
    pub(crate) fn new(scale: Scale) -> Result<Self> {
        match scale {
            Scale::ByExpert(each) if each.len() > 1 => {
                Tensor::new(each, &Device::Cpu).map(Self::ByExpert)
            }
            Scale::ByExpert(all) | Scale::ByInput(all) => {
                Tensor::new(all, &Device::Cpu).map(Self::Common)
            }
        }
    }

    /// Scales `x`, `[…, k]`, in f32, where small factors do not underflow. With `ids`,
    /// `[…, experts_per_row]`, it gives a row for each id.
    pub(crate) fn apply(&self, x: &Tensor, ids: Option<&Tensor>) -> Result<Tensor> {
        let x = x.to_dtype(DType::F32)?;
        let (Self::Common(factors) | Self::ByExpert(factors)) = self;
        let Some(ids) = ids else {
            return match self {
                Self::Common(_) => x.broadcast_mul(factors),
                Self::ByExpert(_) => bail!("the layer has experts, expected gather"),
            };
        };
        let each = [ids.dims(), &[1]].concat();
        let factors = match self {
            Self::Common(_) => factors.broadcast_left(ids.dims())?,
            Self::ByExpert(_) => factors.index_select(&ids.flatten_all()?, 0)?.reshape(each)?,
        };
        x.unsqueeze(x.rank() - 1)?.broadcast_mul(&factors)
    }
}
