//! Recognising a layer from its tensors, and packing it.

use safetensors::Dtype;
use spinpark_gemm::{Affine, Dense, Source, Ternary, Weights};
use spinpark_pool::Executor;

use crate::tensor::with_float_type;
use crate::{Checkpoint, Error, Tensor};

/// What GPTQ, AWQ and compressed-tensors have in place of `weight`.
pub(crate) const FOREIGN_WEIGHTS: [&str; 2] = ["qweight", "weight_packed"];

/// How a layer's weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Dense f32.
    F32,
    /// Dense f16.
    F16,
    /// Dense bf16.
    Bf16,
    /// MLX's group-affine codes.
    #[non_exhaustive]
    Affine {
        /// The width of a code.
        bits: u32,
        /// How many codes share a scale and a bias.
        group: usize,
    },
    /// Hugging Face's BitNet.
    Ternary,
}

/// A layer's format and sizes, as [`Checkpoint::layer`] gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layer {
    /// How the weights are stored.
    pub format: Format,
    /// The number of matrices in the stack: 1 for plain weights.
    pub experts: usize,
    /// The number of outputs.
    pub n: usize,
    /// The number of inputs.
    pub k: usize,
}

/// A layer whose tensors agree.
pub(crate) struct Parts<'a> {
    pub(crate) layer: Layer,
    weight: Tensor<'a>,
    rest: Rest<'a>,
}

enum Rest<'a> {
    Dense,
    Affine { scales: Tensor<'a>, biases: Tensor<'a>, bits: u32, group: usize },
    Ternary { scale: Tensor<'a>, multiplies: bool },
}

impl<'a> Parts<'a> {
    pub(crate) fn find(checkpoint: &'a Checkpoint, name: &str) -> Result<Self, Error> {
        let part = |suffix: &str| checkpoint.tensor(&format!("{name}.{suffix}"));
        if let Some(foreign) = FOREIGN_WEIGHTS.into_iter().find_map(|suffix| part(suffix).ok()) {
            return Err(
                foreign.error("its quantization is not supported, expected MLX affine or BitNet")
            );
        }
        let weight = part("weight")?;
        let (experts, n, columns) = match *weight.shape() {
            [n, columns] => (1, n, columns),
            [experts, n, columns] => (experts, n, columns),
            _ => return Err(weight.wrong_shape("[n, k] or [experts, n, k]")),
        };
        // With a size of 0, the file's length no longer bounds the others.
        if weight.shape().contains(&0) {
            return Err(weight.wrong_shape("one without a 0"));
        }
        let parts =
            |format, n, k, rest| Ok(Self { layer: Layer { format, experts, n, k }, weight, rest });

        if let Ok(scales) = part("scales") {
            let (bits, group) =
                checkpoint.config.affine(name).map_err(|cause| weight.error(cause))?;
            weight.expect_type(Dtype::U32)?;
            let (biases, group_words) = (part("biases")?, group * bits as usize / 32);
            let scheme = format!("{bits} bits in groups of {group}");
            if columns % group_words != 0 {
                return Err(weight.wrong_shape(format_args!(
                    "whole groups of {group_words} words, for {scheme}"
                )));
            }
            let groups = columns / group_words;
            let shape = [&weight.shape()[..weight.shape().len() - 1], &[groups]].concat();
            if let Some(wrong) = [scales, biases].iter().find(|tensor| tensor.shape() != shape) {
                return Err(wrong.wrong_shape(format_args!("{shape:?}, for {scheme}")));
            }
            biases.expect_type(scales.info.dtype)?;
            return parts(
                Format::Affine { bits, group },
                n,
                groups * group,
                Rest::Affine { scales, biases, bits, group },
            );
        }
        if let Ok(scale) = part("weight_scale") {
            let multiplies =
                checkpoint.config.ternary_multiplies().map_err(|cause| weight.error(cause))?;
            weight.expect_type(Dtype::U8)?;
            if scale.shape().iter().product::<usize>() != experts {
                return Err(scale.wrong_shape(format_args!("[{experts}]")));
            }
            return parts(Format::Ternary, 4 * n, columns, Rest::Ternary { scale, multiplies });
        }
        if checkpoint.config.rounds_online(name) {
            return Err(weight.error(
                "its quantization_mode is \"online\": pack the tensor with Ternary::from_floats",
            ));
        }
        let format = match weight.info.dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::BF16 => Format::Bf16,
            _ => {
                return Err(
                    weight.wrong_type("F32, F16 or BF16, as it has no .scales or .weight_scale")
                );
            }
        };
        parts(format, n, columns, Rest::Dense)
    }

    pub(crate) fn pack(&self, executor: &dyn Executor) -> Result<Weights, Error> {
        let Self { layer: Layer { experts, n, k, .. }, weight, .. } = *self;
        let pack = |source: Source<'_>| {
            Weights::pack(executor, source).map_err(|cause| weight.error(cause))
        };
        match self.rest {
            Rest::Dense => with_float_type!(T = weight => {
                pack(Dense::new(&weight.elements::<T>(), n, k).experts(experts).into())
            }),
            Rest::Affine { scales, biases, bits, group } => with_float_type!(T = scales => {
                let (codes, scales, biases) = (weight.elements(), scales.elements::<T>(), biases.elements());
                pack(Affine::mlx(&codes, &scales, &biases, n, k).bits(bits).group(group).experts(experts).into())
            }),
            Rest::Ternary { scale, multiplies } => {
                let source =
                    if multiplies { Ternary::hugging_face_auto } else { Ternary::hugging_face };
                pack(source(weight.bytes, &scale.to_f32()?, n, k).experts(experts).into())
            }
        }
    }
}
