//! Loading candle's layers or Spinpark's.

use std::sync::Arc;

use anyhow::Result;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Device, Module, Tensor};
use spinpark_candle::{Embedding, Linear};
use spinpark_checkpoint::Checkpoint;
use spinpark_gemm::half::bf16;
use spinpark_gemm::{Precision, Quantizer, Weights};
use spinpark_pool::Executor;

use crate::config::Config;
use crate::operations::{Candle, Operations, Spinpark};

pub type Layer = Box<dyn Module + Send>;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// candle's own, in f32
    CandleF32,
    /// candle's own Q4_0
    CandleQ4,
    /// Spinpark's, in the checkpoint's formats: bf16 for SmolLM2, or a GGUF file's types
    Stored,
    /// The same, with the quantized layers' activations rounded to 8 bits
    StoredInt8,
    /// Quantized to 8 bits
    Affine8,
    /// The same, with activations rounded to 8 bits
    Affine8Int8,
    /// Quantized to 4 bits
    Affine4,
    /// The same, with activations rounded to 8 bits
    Affine4Int8,
}

pub struct Loader<'a> {
    pub checkpoint: &'a Checkpoint,
    pub executor: Arc<dyn Executor + Send>,
    pub kind: Kind,
    pub group: usize,
}

pub fn tensor(checkpoint: &Checkpoint, name: &str) -> Result<Tensor> {
    let tensor = checkpoint.tensor(name)?;
    Ok(Tensor::from_vec(tensor.to_f32()?, tensor.shape(), &Device::Cpu)?)
}

impl Loader<'_> {
    pub fn linear(&self, name: &str) -> Result<Layer> {
        anyhow::ensure!(
            self.checkpoint.bias(name)?.is_none(),
            "{name} has a bias, which this example lacks"
        );
        Ok(match self.kind {
            Kind::CandleF32 => Box::new(candle_nn::Linear::new(self.floats(name)?, None)),
            Kind::CandleQ4 => Box::new(QMatMul::from_qtensor(QTensor::quantize(
                &self.floats(name)?,
                GgmlDType::Q4_0,
            )?)?),
            _ => Box::new(self.ours(name)?),
        })
    }

    /// The embedding, and the head that has the same weights.
    pub fn tied(&self, name: &str) -> Result<(Layer, Layer)> {
        if let Kind::CandleF32 | Kind::CandleQ4 = self.kind {
            let table = self.floats(name)?;
            return Ok((
                Box::new(candle_nn::Embedding::new(table.clone(), table.dim(1)?)),
                self.linear(name)?,
            ));
        }
        let head = self.ours(name)?;
        Ok((Box::new(head.embedding()), Box::new(head)))
    }

    pub fn operations(&self, config: &Config) -> Result<Box<dyn Operations>> {
        Ok(match self.kind {
            Kind::CandleF32 | Kind::CandleQ4 => Box::new(Candle::new(config)),
            _ => Box::new(Spinpark::new(config, self.executor.clone())?),
        })
    }

    fn floats(&self, name: &str) -> Result<Tensor> {
        if self.checkpoint.layer(name)?.format.dtype().is_some() {
            return tensor(self.checkpoint, &format!("{name}.weight"));
        }
        let weights = self.checkpoint.weights(&*self.executor, name)?;
        let rows = Tensor::arange(0, u32::try_from(weights.n())?, &Device::Cpu)?;
        Ok(Embedding::new(weights).forward(&rows)?)
    }

    fn stored(&self, name: &str) -> Result<Linear> {
        let layer = Linear::load(self.executor.clone(), self.checkpoint, name)?;
        let rounds = self.kind == Kind::StoredInt8 && layer.weights().format().dtype().is_none();
        Ok(if rounds { layer.precision(Precision::Int8) } else { layer })
    }

    fn ours(&self, name: &str) -> Result<Linear> {
        let (bits, precision) = match self.kind {
            Kind::Affine8 => (8, Precision::F32),
            Kind::Affine8Int8 => (8, Precision::Int8),
            Kind::Affine4 => (4, Precision::F32),
            Kind::Affine4Int8 => (4, Precision::Int8),
            _ => return self.stored(name),
        };
        let (layer, floats) =
            (self.checkpoint.layer(name)?, self.floats(name)?.flatten_all()?.to_vec1()?);
        // The scales get the type of the weights.
        let rows: Vec<_> = floats.into_iter().map(bf16::from_f32).collect();
        let codes = Quantizer::new().bits(bits).group(self.group).quantize(
            &*self.executor,
            &rows,
            layer.n,
            layer.k,
        )?;
        Ok(Linear::new(self.executor.clone(), Weights::pack(&*self.executor, codes.source())?)
            .precision(precision))
    }
}
