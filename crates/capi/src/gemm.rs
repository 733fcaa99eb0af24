//! Products.

use std::ops::Range;

use ::spinpark_gemm::{Activation, Borrowed, Gemm, Precision, Weights, with_dtype};

use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_U32;
use crate::arguments::{addresses, checked, float_type, handle, spinpark_array, spinpark_output};
use crate::formats::{Located, spinpark_blocks, spinpark_dense};
use crate::options::{first_ended_with, sized};
use crate::pool::spinpark_pool;
use crate::status::{Failure, Result, guard, spinpark_status};
use crate::weights::spinpark_weights;

/// Applied to each output, after the bias.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum spinpark_activation {
    SPINPARK_ACTIVATION_IDENTITY = 0,
    SPINPARK_ACTIVATION_RELU = 1,
    SPINPARK_ACTIVATION_GELU = 2,
    SPINPARK_ACTIVATION_GELU_TANH = 3,
    SPINPARK_ACTIVATION_SILU = 4,
}
use spinpark_activation::*;
checked!(spinpark_activation:
    SPINPARK_ACTIVATION_IDENTITY, SPINPARK_ACTIVATION_RELU, SPINPARK_ACTIVATION_GELU,
    SPINPARK_ACTIVATION_GELU_TANH, SPINPARK_ACTIVATION_SILU
);

pub(crate) fn activation(value: u32) -> Result<Activation> {
    Ok(match spinpark_activation::check("activation", value)? {
        SPINPARK_ACTIVATION_IDENTITY => Activation::Identity,
        SPINPARK_ACTIVATION_RELU => Activation::Relu,
        SPINPARK_ACTIVATION_GELU => Activation::Gelu,
        SPINPARK_ACTIVATION_GELU_TANH => Activation::GeluTanh,
        SPINPARK_ACTIVATION_SILU => Activation::Silu,
    })
}

/// How activations enter a product.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum spinpark_precision {
    /// As they are.
    SPINPARK_PRECISION_F32 = 0,
    /// Rounded to 8 bits: several times as fast. Only for quantized weights.
    SPINPARK_PRECISION_INT8 = 1,
    /// Rounded to bf16: faster where the kernels' name has "+bf16". Only for bf16 weights.
    SPINPARK_PRECISION_BF16 = 2,
}
use spinpark_precision::*;
checked!(spinpark_precision:
    SPINPARK_PRECISION_F32, SPINPARK_PRECISION_INT8, SPINPARK_PRECISION_BF16
);

/// y = activation(x * transpose(W) + bias). x, y and the bias may each have any float type.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_gemm {
    pub size: usize,
    /// Packed weights, or null if `dense` or `blocks` is set.
    pub weights: *const spinpark_weights,
    /// The rows of x.
    pub m: usize,
    /// Row-major [m, k].
    pub x: spinpark_array,
    /// Row-major [m, n], or [m, experts_per_row, n]. It must not overlap an input.
    pub y: spinpark_output,
    /// If not 0, rows start this many elements apart.
    pub x_stride: usize,
    pub y_stride: usize,
    /// [n] or [experts, n], or empty.
    pub bias: spinpark_array,
    /// If not 0, the product gathers: each row of x goes to this many of a stack's experts.
    pub experts_per_row: usize,
    /// When gathering: U32 [m, experts_per_row], in any order.
    pub ids: spinpark_array,
    /// A spinpark_activation.
    pub activation: u32,
    /// A spinpark_precision.
    pub precision: u32,
    /// If not 0, the result is added to y.
    pub accumulate: u32,
    /// If not 0, the most threads to use.
    pub max_threads: usize,
    /// In place of `weights`, one of these is borrowed: read where it lies, with no copy and no
    /// allocation. The result has the same bits as if it were packed.
    pub dense: *const spinpark_dense,
    pub blocks: *const spinpark_blocks,
}
first_ended_with!(spinpark_gemm, max_threads: usize);

impl spinpark_gemm {
    /// The weights, and any addresses of the caller's that they occupy.
    ///
    /// # Safety
    /// The pointers to weights are null or valid, and what they reach does not change.
    unsafe fn weights<'a>(&self) -> Result<(Weights<Borrowed<'a>>, Range<usize>)> {
        let nulls = [self.weights.is_null(), self.dense.is_null(), self.blocks.is_null()];
        // SAFETY: as the caller promises.
        let Located { source, inputs: [extent, ..] } = unsafe {
            match nulls {
                [_, true, true] => return Ok(handle("weights", self.weights)?.view()),
                [true, false, true] => sized("dense", self.dense)?.locate()?,
                [true, true, false] => sized("blocks", self.blocks)?.locate()?,
                _ => {
                    let count = nulls.iter().filter(|&&null| !null).count();
                    return Err(Failure::invalid(
                        "the number of weights, dense and blocks",
                        count,
                        1,
                    ));
                }
            }
        };
        Ok((Weights::borrow(source)?, extent))
    }

    fn with_options<'a>(&self, gemm: Gemm<'a>) -> Result<Gemm<'a>> {
        let gemm = if self.x_stride == 0 { gemm } else { gemm.x_stride(self.x_stride) };
        let gemm = if self.y_stride == 0 { gemm } else { gemm.y_stride(self.y_stride) };
        let gemm = gemm.activation(activation(self.activation)?);
        let gemm = gemm.precision(match spinpark_precision::check("precision", self.precision)? {
            SPINPARK_PRECISION_F32 => Precision::F32,
            SPINPARK_PRECISION_INT8 => Precision::Int8,
            SPINPARK_PRECISION_BF16 => Precision::Bf16,
        });
        Ok(gemm.accumulate(self.accumulate != 0).max_threads(self.max_threads))
    }
}

/// Computes a product. It can be called inside a task. A row's result has the same bits whatever
/// the CPU, the thread count and the other rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_gemm_run(
    pool: *const spinpark_pool,
    product: *const spinpark_gemm,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let (pool, product) = (handle("pool", pool)?.executor(), sized("product", product)?);
        let spinpark_gemm { x, y, bias, ids, .. } = product;
        let (weights, extent) = product.weights()?;
        let mut inputs = [0..0, 0..0, 0..0, extent];
        let bias = bias.aligned("bias")?;
        let mut gemm = with_dtype!(T = float_type("x", x.dtype)? => {
            let x = x.slice::<T>("x")?;
            inputs[0] = addresses(x);
            Gemm::new(x, product.m, &weights)
        });
        if bias.is_given() {
            with_dtype!(T = float_type("bias", bias.dtype)? => {
                let bias = bias.slice::<T>("bias")?;
                (gemm, inputs[1]) = (gemm.bias(bias), addresses(bias));
            });
        }
        if ids.is_given() || product.experts_per_row > 0 {
            let ids = ids.expect("ids", SPINPARK_DTYPE_U32)?.slice("ids")?;
            (gemm, inputs[2]) = (gemm.gather(ids, product.experts_per_row), addresses(ids));
        }
        let gemm = product.with_options(gemm)?;
        with_dtype!(T = float_type("y", y.dtype)? => {
            Ok(gemm.run(pool, y.slice::<T>("y", &inputs)?)?)
        })
    })
}

/// Frees the buffers that are kept between products, but for those in use. Threads share them.
#[unsafe(no_mangle)]
pub extern "C" fn spinpark_release_workspace() {
    ::spinpark_gemm::release_workspace();
}
