//! Reading and packing a layer whose meaning is settled.

use bytemuck::cast_slice;
use spinpark_gemm::{
    Affine, BlockType, Blocks, Dense, Format, Source, Ternary, Weights, with_dtype,
};
use spinpark_pool::Executor;

use super::description::{Layer, RmsNorm, Scale};
use super::order::Order;
use super::stored::Stored;
use crate::storage::{Buffers, Float};
use crate::{Error, Tensor};

/// How to get from the weight's elements to the weights.
#[derive(Clone, Copy)]
pub(super) enum Encoding<'a> {
    Dense(Order),
    Blocks(BlockType),
    Affine {
        scales: Tensor<'a>,
        biases: Tensor<'a>,
        bits: u32,
        group: usize,
    },
    /// Four in a byte. A scale that multiplies also multiplies the bias.
    TernaryCodes {
        scale: Tensor<'a>,
        multiplies: bool,
    },
    /// Floats of −1, 0 or 1. The scale multiplies them and the bias.
    Signs {
        scale: Tensor<'a>,
    },
    /// Floats that are still to be rounded to ternary weights.
    Unrounded,
}

/// One of [`Scale`]'s variants.
type ScaleKind = fn(Vec<f32>) -> Scale;

/// A layer whose tensors agree with each other and with the settings.
pub(crate) struct Parts<'a> {
    pub(crate) layer: Layer,
    weight: Tensor<'a>,
    encoding: Encoding<'a>,
    bias: Option<Tensor<'a>>,
    /// Its weight and epsilon.
    norm: Option<(Tensor<'a>, f64)>,
    scale: Option<(Tensor<'a>, ScaleKind)>,
}

impl<'a> Parts<'a> {
    pub(super) fn new(
        stored: Stored<'a>,
        format: Format,
        (n, k): (usize, usize),
        encoding: Encoding<'a>,
    ) -> Self {
        let layer = Layer { format, experts: stored.experts, n, k };
        Self { layer, weight: stored.weight, encoding, bias: None, norm: None, scale: None }
    }

    /// A bias of another shape shows that the weight is not what it seems.
    pub(super) fn with_bias(self, bias: Option<Tensor<'a>>) -> Result<Self, Error> {
        let Layer { experts, n, .. } = self.layer;
        bias.iter().try_for_each(Tensor::expect_sound)?;
        match bias {
            Some(bias) if bias.shape() == [experts, n] => {}
            Some(bias) if experts == 1 => bias.expect_shape(&[n])?,
            Some(bias) => bias.expect_shape(&[experts, n])?,
            None => {}
        }
        Ok(Self { bias, ..self })
    }

    pub(super) fn with_norm(self, weight: Tensor<'a>, epsilon: f64) -> Result<Self, Error> {
        weight.expect_shape(&[self.layer.k])?;
        Ok(Self { norm: Some((weight, epsilon)), ..self })
    }

    pub(super) fn with_scale(self, scale: Tensor<'a>, kind: ScaleKind) -> Self {
        Self { scale: Some((scale, kind)), ..self }
    }

    pub(super) fn uses(&self, tensor: &Tensor<'_>) -> bool {
        let (scales, biases) = match self.encoding {
            Encoding::Affine { scales, biases, .. } => (Some(scales), Some(biases)),
            Encoding::TernaryCodes { scale, .. } | Encoding::Signs { scale } => (Some(scale), None),
            Encoding::Dense(_) | Encoding::Blocks(_) | Encoding::Unrounded => (None, None),
        };
        let used = [Some(self.weight), scales, biases, self.norm.map(|norm| norm.0)];
        used.iter().flatten().any(|used| used.name == tensor.name)
    }

    pub(crate) fn expect_plain(&self) -> Result<(), Error> {
        let (tensor, step) = match (self.norm, self.scale) {
            (Some((weight, _)), _) => (weight, "normalizes its own input"),
            (_, Some((scale, _))) => (scale, "has a separate scale"),
            (None, None) => return Ok(()),
        };
        Err(tensor
            .error(format_args!("its layer {step}, so it is no plain product: use whole_layer")))
    }

    pub(crate) fn read_scale(&self) -> Result<Option<Scale>, Error> {
        self.scale.map(|(scale, kind)| scale.to_f32().map(kind)).transpose()
    }

    pub(crate) fn read_norm(&self) -> Result<Option<RmsNorm>, Error> {
        let Some((weight, epsilon)) = self.norm else { return Ok(None) };
        Ok(Some(RmsNorm { weight: weight.to_f32()?, epsilon }))
    }

    pub(crate) fn read_bias(&self) -> Result<Option<Vec<f32>>, Error> {
        let Some(bias) = self.bias else { return Ok(None) };
        let mut bias = bias.to_f32()?;
        if let Encoding::TernaryCodes { scale, multiplies: true } | Encoding::Signs { scale } =
            self.encoding
        {
            for (row, scale) in bias.chunks_mut(self.layer.n).zip(scale.to_f32()?) {
                row.iter_mut().for_each(|bias| *bias *= scale);
            }
        }
        Ok(Some(bias))
    }

    pub(crate) fn pack(
        &self,
        executor: &dyn Executor,
        buffers: &Buffers,
    ) -> Result<Weights, Error> {
        let Self { layer: Layer { experts, n, k, .. }, weight, .. } = *self;
        let pack = |source: Source<'_>| {
            Weights::pack(executor, source).map_err(|cause| weight.error(cause))
        };
        let pack_ternary = |source: Ternary<'_>| pack(source.experts(experts).into());
        match self.encoding {
            Encoding::Dense(order) => buffers.read(executor, [weight], |[bytes]| {
                let source = with_dtype!(T = weight.float_type()? => Dense::new(T::cast(bytes), n, k));
                let source = if order == Order::InputsFirst { source.transposed() } else { source };
                pack(source.experts(experts).into())
            }),
            Encoding::Blocks(block_type) => buffers.read(executor, [weight], |[bytes]| {
                pack(Blocks::new(block_type, bytes, n, k).experts(experts).into())
            }),
            Encoding::Affine { scales, biases, bits, group } => {
                buffers.read(executor, [weight, scales, biases], |[codes, steps, offsets]| {
                    let source = with_dtype!(T = scales.float_type()? => {
                        Affine::mlx(cast_slice(codes), T::cast(steps), T::cast(offsets), n, k)
                    });
                    pack(source.bits(bits).group(group).experts(experts).into())
                })
            }
            Encoding::TernaryCodes { scale, multiplies } => buffers.read(executor, [weight], |[bytes]| {
                let source =
                    if multiplies { Ternary::hugging_face_auto } else { Ternary::hugging_face };
                pack_ternary(source(bytes, &scale.to_f32()?, n, k))
            }),
            Encoding::Signs { scale } => buffers.read(executor, [weight], |[bytes]| {
                let codes = with_dtype!(T = weight.float_type()? => self.encode_signs(T::cast(bytes)))?;
                pack_ternary(Ternary::cortex(&codes, &scale.to_f32()?, n, k))
            }),
            Encoding::Unrounded => buffers.read(executor, [weight], |[bytes]| {
                with_dtype!(T = weight.float_type()? => pack_ternary(Ternary::from_floats(T::cast(bytes), n, k)))
            }),
        }
    }

    /// As [`Ternary::cortex`] takes them.
    fn encode_signs<T: Copy + Into<f32>>(&self, signs: &[T]) -> Result<Vec<u8>, Error> {
        let Layer { experts, n, k, .. } = self.layer;
        let mut codes = self.weight.reserve(experts * (n * k).div_ceil(4))?;
        for four in signs.chunks(n * k).flat_map(|matrix| matrix.chunks(4)) {
            let mut byte = 0;
            for (place, &sign) in four.iter().enumerate() {
                let sign: f32 = sign.into();
                if sign != 0.0 && sign.abs() != 1.0 {
                    return Err(self
                        .weight
                        .error(format_args!("it holds {sign}, expected -1, 0 or 1")));
                }
                byte |= (u8::from(sign > 0.0) | u8::from(sign < 0.0) << 1) << (2 * place);
            }
            codes.push(byte);
        }
        Ok(codes)
    }
}
