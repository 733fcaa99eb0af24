//! A product as a candle module.

use std::fmt;
use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::{
    CpuStorage, CustomOp1, Error, Layout, Module, Result, Shape, Tensor, WithDType, bail,
};
use spinpark_checkpoint::{Checkpoint, WholeLayer};
use spinpark_gemm::{Activation, Element, Gemm, Precision, Weights};
use spinpark_pool::Executor;

use crate::Embedding;
use crate::norm::Norm;
use crate::scale::Factors;

/// `activation(x · Wᵀ + bias)`, from `[…, k]` to `[…, n]`, for inference on the CPU.
///
/// `x` is f32, f16 or bf16, and the result has its type. A contiguous `x` is read where it is.
/// Clones share the weights.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
/// use spinpark_gemm::{Activation, Weights};
/// use spinpark_pool::Serial;
///
/// let weights = Weights::dense(&Serial, &[1.0, -1.0], 2, 1)?;
/// let layer = spinpark_candle::Linear::new(std::sync::Arc::new(Serial), weights);
/// let y = layer.activation(Activation::Relu).forward(&Tensor::new(&[3f32], &Device::Cpu)?)?;
/// assert_eq!(y.to_vec1::<f32>()?, [3.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Linear {
    executor: Arc<dyn Executor + Send>,
    norm: Option<Norm>,
    scale: Option<Factors>,
    weights: Arc<Weights>,
    bias: Option<Arc<[f32]>>,
    activation: Activation,
    precision: Precision,
}

impl Linear {
    /// A layer that runs on `executor`, which a model's layers should share.
    pub fn new(executor: Arc<dyn Executor + Send>, weights: impl Into<Arc<Weights>>) -> Self {
        Self {
            executor,
            norm: None,
            scale: None,
            weights: weights.into(),
            bias: None,
            activation: Activation::default(),
            precision: Precision::default(),
        }
    }

    /// A checkpoint's layer, in its own format, with its bias and with any norm or scale of its own.
    ///
    /// ```
    /// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../checkpoint/tests/data/mlx");
    /// let checkpoint = spinpark_checkpoint::Checkpoint::open(folder)?;
    /// let threads = std::sync::Arc::new(spinpark_candle::CandleThreads::default());
    /// let layer = spinpark_candle::Linear::load(threads, &checkpoint, "model.layers.0.mlp.up_proj")?;
    /// assert_eq!(layer.weights().k(), 128);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn load(
        executor: Arc<dyn Executor + Send>,
        checkpoint: &Checkpoint,
        name: &str,
    ) -> Result<Self> {
        let WholeLayer { norm, scale, weights, bias } =
            checkpoint.whole_layer(&*executor, name).map_err(Error::wrap)?;
        let (norm, bias) = (norm.map(Norm::new).transpose()?, bias.map(Arc::from));
        let scale = scale.map(Factors::new).transpose()?;
        Ok(Self { norm, scale, bias, ..Self::new(executor, weights) })
    }

    /// Adds `bias`, of `[n]` or `[experts, n]`, before the activation.
    pub fn bias(self, bias: impl Into<Arc<[f32]>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applies `activation` after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Chooses how activations enter the product.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The packed weights.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// The embedding that is tied to this layer. It shares the weights.
    pub fn embedding(&self) -> Embedding {
        Embedding::new(Arc::clone(&self.weights))
    }

    /// Sends each row of `x`, `[…, k]`, to the experts in the u32 `ids`, `[…, experts_per_row]`, and
    /// gives `[…, experts_per_row, n]`.
    ///
    /// ```
    /// use candle_core::{Device, Tensor};
    /// use spinpark_gemm::{Dense, Weights};
    /// use spinpark_pool::Serial;
    ///
    /// let stack = Weights::pack(&Serial, Dense::new(&[1.0, 10.0, 100.0], 1, 1).experts(3))?;
    /// let layer = spinpark_candle::Linear::new(std::sync::Arc::new(Serial), stack);
    /// let (x, ids) = (Tensor::new(&[2f32], &Device::Cpu)?, Tensor::new(&[2u32, 0], &Device::Cpu)?);
    /// assert_eq!(layer.gather(&x, &ids)?.to_vec2::<f32>()?, [[200.0], [2.0]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn gather(&self, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let (Some((_, rows)), Some((_, id_rows))) =
            (x.dims().split_last(), ids.dims().split_last())
        else {
            bail!("x or ids is a scalar, expected at least one axis")
        };
        if rows != id_rows {
            bail!("ids is {:?}, expected the leading sizes of x, {:?}", ids.shape(), x.shape());
        }
        self.apply(x, Some(ids))
    }

    fn apply(&self, x: &Tensor, ids: Option<&Tensor>) -> Result<Tensor> {
        if x.dims().last() != Some(&self.weights.k()) {
            bail!("x is {:?}, expected a last size of {}", x.shape(), self.weights.k());
        }
        let x = self
            .norm
            .as_ref()
            .map_or_else(|| Ok(x.clone()), |norm| norm.apply(&*self.executor, x))?;
        let Some(scale) = &self.scale else { return self.multiply(&x, ids) };
        let scaled = scale.apply(&x, ids)?;
        let y = match ids {
            // Each id now has its own row.
            Some(ids) => {
                self.multiply(&scaled, Some(&ids.unsqueeze(ids.rank())?))?.squeeze(ids.rank())
            }
            None => self.multiply(&scaled, None),
        };
        y?.to_dtype(x.dtype())
    }

    fn multiply(&self, x: &Tensor, ids: Option<&Tensor>) -> Result<Tensor> {
        let flat = ids.map(|ids| ids.flatten_all()?.to_vec1()).transpose()?;
        let experts = flat.as_deref().zip(ids.and_then(|ids| ids.dims().last().copied()));
        x.contiguous()?.apply_op1_no_bwd(&Product { layer: self, experts })
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, None)
    }
}

impl fmt::Debug for Linear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Linear")
            .field("weights", &self.weights)
            .field("precision", &self.precision)
            .finish_non_exhaustive()
    }
}

struct Product<'a> {
    layer: &'a Linear,
    experts: Option<(&'a [u32], usize)>,
}

impl Product<'_> {
    /// `layout` is contiguous, and its last size is k.
    fn run<T: Element + WithDType>(
        &self,
        storage: &[T],
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let Linear { executor, weights, bias, activation, precision, .. } = self.layer;
        let rows = &layout.dims()[..layout.dims().len() - 1];
        let x = storage.get(layout.start_offset()..).unwrap_or_default();
        let mut gemm = Gemm::new(&x[..layout.shape().elem_count()], rows.iter().product(), weights)
            .activation(*activation)
            .precision(*precision);
        let mut dims = rows.to_vec();
        if let Some(bias) = bias {
            gemm = gemm.bias(bias);
        }
        if let Some((ids, experts_per_row)) = self.experts {
            gemm = gemm.gather(ids, experts_per_row);
            dims.push(experts_per_row);
        }
        dims.push(weights.n());
        let mut y = vec![T::default(); dims.iter().product()];
        gemm.run(&**executor, &mut y).map_err(Error::wrap)?;
        Ok((T::to_cpu_storage_owned(y), dims.into()))
    }
}

impl CustomOp1 for Product<'_> {
    fn name(&self) -> &'static str {
        "spinpark-linear"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        match storage {
            CpuStorage::F32(x) => self.run(x, layout),
            CpuStorage::F16(x) => self.run(x, layout),
            CpuStorage::BF16(x) => self.run(x, layout),
            _ => bail!("x is {:?}, expected F32, F16 or BF16", storage.dtype()),
        }
    }
}
