//! Packing each format.

use spinpark_gemm::{
    Affine, BlockType, Blocks, Dense, Quantizer, Source, Ternary, Weights, with_dtype,
};

use crate::arguments::spinpark_dtype::{SPINPARK_DTYPE_U8, SPINPARK_DTYPE_U32};
use crate::arguments::{
    checked, destroy, float_type, give, handle, new_handle, spinpark_array, spinpark_output,
};
use crate::options::{first_ended_with, sized};
use crate::pool::spinpark_pool;
use crate::status::spinpark_status::SPINPARK_UNSUPPORTED;
use crate::status::{Failure, Result, guard, spinpark_status};

/// Packed weights of any format. They keep no pointer to their source.
pub struct spinpark_weights(pub(crate) Weights);

/// A stack of matrices, each with `n` outputs and `k` inputs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_shape {
    pub n: usize,
    pub k: usize,
    /// In a source, 0 means 1.
    pub experts: usize,
}

/// Float weights, packed in their own type.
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
}
first_ended_with!(spinpark_blocks, data: spinpark_array);

impl spinpark_pool {
    fn pack<'a>(&self, source: impl Into<Source<'a>>) -> Result<*mut spinpark_weights> {
        new_handle(spinpark_weights(Weights::pack(self.executor(), source)?))
    }
}

fn refuse_scales(arrays: &[spinpark_array]) -> Result {
    let given = arrays.iter().any(|array| array.is_given());
    if given { Err(Failure::invalid("scales", "given", "none with float data")) } else { Ok(()) }
}

/// Packs float weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_dense(
    pool: *const spinpark_pool,
    source: *const spinpark_dense,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let spinpark_dense { shape, data, transposed, stride, .. } = sized("source", source)?;
        let data = data.aligned("data")?;
        let dense = with_dtype!(T = float_type("data", data.dtype)? => {
            Dense::new(data.slice::<T>("data")?, shape.n, shape.k)
        });
        let dense = if transposed == 0 { dense } else { dense.transposed() };
        let dense = if stride == 0 { dense } else { dense.stride(stride) };
        give(out, || handle("pool", pool)?.pack(dense.experts(shape.experts.max(1))))
    })
}

/// Packs group-affine weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_affine(
    pool: *const spinpark_pool,
    source: *const spinpark_affine,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let spinpark_affine { shape, data, scales, biases, bits, group, .. } =
            sized("source", source)?;
        let (data, scales, biases) =
            (data.aligned("data")?, scales.aligned("scales")?, biases.aligned("biases")?);
        let (pool, n, k, experts) = (handle("pool", pool)?, shape.n, shape.k, shape.experts.max(1));
        let (bits, group) =
            (if bits == 0 { 4 } else { bits }, if group == 0 { 64 } else { group as usize });
        if data.dtype != SPINPARK_DTYPE_U8 as u32 && data.dtype != SPINPARK_DTYPE_U32 as u32 {
            refuse_scales(&[*scales, *biases])?;
            let quantizer = Quantizer::new().bits(bits).group(group).experts(experts);
            return give(out, || {
                with_dtype!(T = float_type("data", data.dtype)? => {
                    pool.pack(quantizer.quantize(pool.executor(), data.slice::<T>("data")?, n, k)?.source())
                })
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
        give(out, || pool.pack(affine.bits(bits).group(group).experts(experts)))
    })
}

/// Packs ternary weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_ternary(
    pool: *const spinpark_pool,
    source: *const spinpark_ternary,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let spinpark_ternary {
            shape: spinpark_shape { n, k, experts }, layout, data, scales, ..
        } = sized("source", source)?;
        let layout = spinpark_ternary_layout::check("layout", layout)?;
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
        give(out, || handle("pool", pool)?.pack(ternary.experts(experts.max(1))))
    })
}

/// Packs ggml's blocks. Every weight keeps its value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_blocks(
    pool: *const spinpark_pool,
    source: *const spinpark_blocks,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and the slice has its array's type.
    guard(|| unsafe {
        let spinpark_blocks { shape, ggml_type, data, .. } = sized("source", source)?;
        let block_type = BlockType::from_id(ggml_type).ok_or_else(|| {
            let message = format_args!(
                "ggml_type is {ggml_type}, expected that of one of {:?}",
                BlockType::ALL
            );
            Failure::new(SPINPARK_UNSUPPORTED, message)
        })?;
        let bytes = data.expect("data", SPINPARK_DTYPE_U8)?.slice("data")?;
        let blocks = Blocks::new(block_type, bytes, shape.n, shape.k).experts(shape.experts.max(1));
        give(out, || handle("pool", pool)?.pack(blocks))
    })
}

/// Frees weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_weights_destroy(
    weights: *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { destroy("weights", weights) })
}

/// Gives the weights' shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_weights_shape(
    weights: *const spinpark_weights,
    out: *mut spinpark_shape,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let weights = &handle("weights", weights)?.0;
        give(out, || {
            Ok(spinpark_shape { n: weights.n(), k: weights.k(), experts: weights.experts() })
        })
    })
}

/// Writes one output's k weights, as floats. In a stack, `row` counts on through the experts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_weights_read_row(
    weights: *const spinpark_weights,
    row: usize,
    out: spinpark_output,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and the slice has its array's type.
    guard(|| unsafe {
        let weights = &handle("weights", weights)?.0;
        with_dtype!(T = float_type("out", out.dtype)? => {
            Ok(weights.read_row(row, out.slice::<T>("out", &[])?)?)
        })
    })
}
