//! The struct that describes each format, and the kernels' source that it stands for.

use std::ops::Range;

use spinpark_gemm::{Affine, BlockType, Blocks, Dense, Quantizer, Source, Ternary, with_dtype};
use spinpark_pool::Executor;

use crate::arguments::spinpark_dtype::{SPINPARK_DTYPE_U8, SPINPARK_DTYPE_U32};
use crate::arguments::{checked, float_type, spinpark_array};
use crate::options::first_ended_with;
use crate::status::spinpark_status::SPINPARK_UNSUPPORTED;
use crate::status::{Failure, Result};

/// A stack of matrices, each with `n` outputs and `k` inputs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_shape {
    pub n: usize,
    pub k: usize,
    /// In a source, 0 means 1.
    pub experts: usize,
}

/// Float weights, which keep their type.
#[repr(C)]
pub struct spinpark_dense {
    pub size: usize,
    pub shape: spinpark_shape,
    /// Row-major [experts, n, k].
    pub data: spinpark_array,
    /// If not 0, the data is [experts, k, n].
    pub transposed: u32,
    /// If not 0, rows start this many elements apart.
    pub stride: usize,
}
first_ended_with!(spinpark_dense, stride: usize);

/// Weights `scale * code + bias`, with a scale and a bias for each group along k.
#[repr(C)]
pub struct spinpark_affine {
    pub size: usize,
    pub shape: spinpark_shape,
    /// U32: MLX's bit streams. U8: one code in each. Floats: weights to quantize, as MLX does.
    pub data: spinpark_array,
    /// For codes: [experts, n, ceil(k / group)], both of one float type. Otherwise empty.
    pub scales: spinpark_array,
    pub biases: spinpark_array,
    /// 2 to 6, or 8. 0 means 4.
    pub bits: u32,
    /// 32, 64 or 128. 0 means 64.
    pub group: u32,
}
first_ended_with!(spinpark_affine, group: u32);

/// How ternary weights are given.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum spinpark_ternary_layout {
    /// Floats [experts, n, k], to quantize as BitNet b1.58 does.
    SPINPARK_TERNARY_FLOATS = 0,
    /// cortex_rust's bytes. The scale multiplies.
    SPINPARK_TERNARY_CORTEX = 1,
    /// Hugging Face's bytes, [experts, ceil(n / 4), k]. The scale divides.
    SPINPARK_TERNARY_HUGGING_FACE = 2,
    /// The same, for the linear_class autobitlinear. The scale multiplies.
    SPINPARK_TERNARY_HUGGING_FACE_AUTO = 3,
}
use spinpark_ternary_layout::*;
checked!(spinpark_ternary_layout:
    SPINPARK_TERNARY_FLOATS, SPINPARK_TERNARY_CORTEX, SPINPARK_TERNARY_HUGGING_FACE,
    SPINPARK_TERNARY_HUGGING_FACE_AUTO
);

/// Weights that are -1, 0 or +1, times a scale for each matrix.
#[repr(C)]
pub struct spinpark_ternary {
    pub size: usize,
    pub shape: spinpark_shape,
    /// A spinpark_ternary_layout.
    pub layout: u32,
    pub data: spinpark_array,
    /// For bytes: one for each expert. Otherwise empty.
    pub scales: spinpark_array,
}
first_ended_with!(spinpark_ternary, scales: spinpark_array);

/// Weights in one of ggml's quantized types, as a GGUF file or a ggml_tensor holds them.
#[repr(C)]
pub struct spinpark_blocks {
    pub size: usize,
    /// k is a whole number of blocks.
    pub shape: spinpark_shape,
    /// ggml's number for the type, such as 12 for Q4_K. One that we lack is SPINPARK_UNSUPPORTED.
    pub ggml_type: u32,
    /// U8: experts * n rows of blocks.
    pub data: spinpark_array,
    /// If not 0, rows start this many bytes apart.
    pub stride: usize,
}
first_ended_with!(spinpark_blocks, data: spinpark_array);

/// A source, and the addresses that it reads, which no output may overlap.
pub(crate) struct Located<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) inputs: [Range<usize>; 3],
}

impl<'a> Located<'a> {
    fn in_one_array(source: impl Into<Source<'a>>, data: spinpark_array) -> Self {
        Self { source: source.into(), inputs: [data.extent(), 0..0, 0..0] }
    }
}

impl spinpark_dense {
    /// # Safety
    /// The array's elements are valid and do not change.
    pub(crate) unsafe fn locate<'a>(self) -> Result<Located<'a>> {
        let Self { shape, data, transposed, stride, .. } = self;
        let dtype = float_type("data", data.dtype)?;
        let bytes = with_dtype!(T = dtype => {
            // SAFETY: as the caller promises. An element's bytes need no alignment.
            unsafe { data.slice::<[u8; size_of::<T>()]>("data") }?.as_flattened()
        });
        let dense = Dense::from_bytes(dtype, bytes, shape.n, shape.k).experts(shape.experts.max(1));
        let dense = if transposed == 0 { dense } else { dense.transposed() };
        Ok(Located::in_one_array(if stride == 0 { dense } else { dense.stride(stride) }, data))
    }
}

impl spinpark_blocks {
    /// # Safety
    /// The array's elements are valid and do not change.
    pub(crate) unsafe fn locate<'a>(self) -> Result<Located<'a>> {
        let Self { shape, ggml_type, data, stride, .. } = self;
        let block_type = block_type("ggml_type", ggml_type)?;
        // SAFETY: as the caller promises, and the type is checked.
        let bytes = unsafe { data.expect("data", SPINPARK_DTYPE_U8)?.slice("data") }?;
        let blocks = Blocks::new(block_type, bytes, shape.n, shape.k).experts(shape.experts.max(1));
        Ok(Located::in_one_array(if stride == 0 { blocks } else { blocks.stride(stride) }, data))
    }
}

impl spinpark_affine {
    pub(crate) fn has_codes(&self) -> bool {
        [SPINPARK_DTYPE_U8 as u32, SPINPARK_DTYPE_U32 as u32].contains(&self.data.dtype)
    }

    /// Lends the source to `body`, since it may be an aligned or a quantized copy.
    ///
    /// # Safety
    /// The arrays' elements are valid and do not change.
    pub(crate) unsafe fn lend<R>(
        self,
        executor: &dyn Executor,
        body: impl FnOnce(Located<'_>) -> Result<R>,
    ) -> Result<R> {
        let Self { shape: spinpark_shape { n, k, experts }, data, scales, biases, .. } = self;
        let bits = if self.bits == 0 { 4 } else { self.bits };
        let group = if self.group == 0 { 64 } else { self.group as usize };
        let (experts, inputs) =
            (experts.max(1), [data, scales, biases].map(spinpark_array::extent));
        // SAFETY: as the caller promises, and each slice has its array's type.
        unsafe {
            let (data, scales, biases) =
                (data.aligned("data")?, scales.aligned("scales")?, biases.aligned("biases")?);
            if !self.has_codes() {
                refuse_scales(&[*scales, *biases])?;
                let quantizer = Quantizer::new().bits(bits).group(group).experts(experts);
                return with_dtype!(T = float_type("data", data.dtype)? => {
                    let quantized = quantizer.quantize(executor, data.slice::<T>("data")?, n, k)?;
                    body(Located { source: quantized.source().into(), inputs })
                });
            }
            if biases.dtype != scales.dtype {
                return Err(Failure::invalid("biases.dtype", biases.dtype, "that of the scales"));
            }
            let affine = with_dtype!(T = float_type("scales", scales.dtype)? => {
                let (scales, biases) = (scales.slice::<T>("scales")?, biases.slice("biases")?);
                match data.dtype == SPINPARK_DTYPE_U8 as u32 {
                    true => Affine::codes(data.slice("data")?, scales, biases, n, k),
                    false => Affine::mlx(data.slice("data")?, scales, biases, n, k),
                }
            });
            body(Located { source: affine.bits(bits).group(group).experts(experts).into(), inputs })
        }
    }
}

impl spinpark_ternary {
    /// Lends the source to `body`, since it may be an aligned copy.
    ///
    /// # Safety
    /// The arrays' elements are valid and do not change.
    pub(crate) unsafe fn lend<R>(self, body: impl FnOnce(Located<'_>) -> Result<R>) -> Result<R> {
        let Self { shape: spinpark_shape { n, k, experts }, layout, data, scales, .. } = self;
        let layout = spinpark_ternary_layout::check("layout", layout)?;
        let inputs = [data.extent(), scales.extent(), 0..0];
        // SAFETY: as the caller promises, and each slice has its array's type.
        unsafe {
            let (data, scales) = (data.aligned("data")?, scales.aligned("scales")?);
            let ternary = if layout == SPINPARK_TERNARY_FLOATS {
                refuse_scales(&[*scales])?;
                with_dtype!(T = float_type("data", data.dtype)? => {
                    Ternary::from_floats(data.slice::<T>("data")?, n, k)
                })
            } else {
                with_dtype!(T = float_type("scales", scales.dtype)? => {
                    let from_bytes = match layout {
                        SPINPARK_TERNARY_CORTEX => Ternary::cortex,
                        SPINPARK_TERNARY_HUGGING_FACE => Ternary::hugging_face,
                        _ => Ternary::hugging_face_auto,
                    };
                    let bytes = data.expect("data", SPINPARK_DTYPE_U8)?.slice("data")?;
                    from_bytes(bytes, scales.slice::<T>("scales")?, n, k)
                })
            };
            body(Located { source: ternary.experts(experts.max(1)).into(), inputs })
        }
    }
}

fn refuse_scales(arrays: &[spinpark_array]) -> Result {
    let given = arrays.iter().any(|array| array.is_given());
    if given { Err(Failure::invalid("scales", "given", "none with float data")) } else { Ok(()) }
}

pub(crate) fn block_type(name: &str, id: u32) -> Result<BlockType> {
    BlockType::from_id(id).ok_or_else(|| {
        let message = format_args!("{name} is {id}, expected that of one of {:?}", BlockType::ALL);
        Failure::new(SPINPARK_UNSUPPORTED, message)
    })
}
