//! The operations between products.

use std::ops::Range;

use spinpark_gemm::{Pairing, RowOp, with_dtype};

use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_F32;
use crate::arguments::{addresses, checked, float_type, handle, spinpark_array, spinpark_output};
use crate::gemm::activation;
use crate::options::{first_ended_with, sized};
use crate::pool::spinpark_pool;
use crate::status::{Failure, Result, guard, spinpark_status};

/// What is done to each row.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum spinpark_row_kind {
    /// exp(x) / sum(exp(x)). A row of -INFINITY gives zeros.
    SPINPARK_ROW_SOFTMAX = 0,
    /// x / sqrt(mean(x * x) + epsilon) * weight.
    SPINPARK_ROW_RMS_NORM = 1,
    /// (x - mean) / sqrt(variance + epsilon) * weight + bias.
    SPINPARK_ROW_LAYER_NORM = 2,
    /// Turns elements i and i + pairs of each head by cos and sin, as in Hugging Face's Llama.
    SPINPARK_ROW_ROTARY_HALVES = 3,
    /// The same for elements 2i and 2i + 1, as in GGUF files of Llama.
    SPINPARK_ROW_ROTARY_ADJACENT = 4,
    /// activation(x) * up. With SPINPARK_ACTIVATION_SILU it is SwiGLU.
    SPINPARK_ROW_GATED = 5,
}
use spinpark_row_kind::*;
checked!(spinpark_row_kind:
    SPINPARK_ROW_SOFTMAX, SPINPARK_ROW_RMS_NORM, SPINPARK_ROW_LAYER_NORM,
    SPINPARK_ROW_ROTARY_HALVES, SPINPARK_ROW_ROTARY_ADJACENT, SPINPARK_ROW_GATED
);

/// An operation on each row of a matrix. The fields that its kind has no use for must be zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_row_op {
    pub size: usize,
    /// A spinpark_row_kind.
    pub kind: u32,
    pub rows: usize,
    pub columns: usize,
    /// Row-major [rows, columns], of any float type.
    pub x: spinpark_array,
    /// Likewise. It is either the same array as x, or overlaps no input.
    pub y: spinpark_output,
    /// For the norms: [columns], of any float type.
    pub weight: spinpark_array,
    /// For the layer norm: like the weight, or empty.
    pub bias: spinpark_array,
    /// For the norms.
    pub epsilon: f32,
    /// For the rotations: a row is one token's heads, each of this size.
    pub head_size: usize,
    /// For the rotations: F32 [rows, pairs]. A head's elements past those pairs stay.
    pub cos: spinpark_array,
    pub sin: spinpark_array,
    /// For the gate: a spinpark_activation.
    pub activation: u32,
    /// For the gate: [rows, columns], of any float type.
    pub up: spinpark_array,
}
first_ended_with!(spinpark_row_op, up: spinpark_array);

/// With the addresses of its operands, other than x.
type Prepared<'a> = (RowOp<'a>, [Range<usize>; 2]);

impl spinpark_row_op {
    fn refuse_unused(&self, kind: spinpark_row_kind) -> Result {
        let used: &[_] = match kind {
            SPINPARK_ROW_SOFTMAX => &[],
            SPINPARK_ROW_RMS_NORM => &["weight", "epsilon"],
            SPINPARK_ROW_LAYER_NORM => &["weight", "bias", "epsilon"],
            SPINPARK_ROW_ROTARY_HALVES | SPINPARK_ROW_ROTARY_ADJACENT => {
                &["head_size", "cos", "sin"]
            }
            SPINPARK_ROW_GATED => &["activation", "up"],
        };
        let fields = [
            ("weight", self.weight.is_given()),
            ("bias", self.bias.is_given()),
            ("epsilon", self.epsilon != 0.0),
            ("head_size", self.head_size != 0),
            ("cos", self.cos.is_given()),
            ("sin", self.sin.is_given()),
            ("activation", self.activation != 0),
            ("up", self.up.is_given()),
        ];
        match fields.into_iter().find(|(name, given)| *given && !used.contains(name)) {
            Some((name, _)) => {
                Err(Failure::invalid(name, "given", format_args!("none for {kind:?}")))
            }
            None => Ok(()),
        }
    }

    /// # Safety
    /// The arrays' elements are valid and do not change.
    unsafe fn prepare<'a>(&self) -> Result<Prepared<'a>> {
        let kind = spinpark_row_kind::check("kind", self.kind)?;
        self.refuse_unused(kind)?;
        let Self { rows, columns, up, .. } = *self;
        // SAFETY: as the caller promises, and the slice has its array's type.
        unsafe {
            match kind {
                SPINPARK_ROW_SOFTMAX => Ok((RowOp::softmax(rows, columns), [0..0, 0..0])),
                SPINPARK_ROW_RMS_NORM | SPINPARK_ROW_LAYER_NORM => self.norm(kind),
                SPINPARK_ROW_ROTARY_HALVES => self.rotary(Pairing::Halves),
                SPINPARK_ROW_ROTARY_ADJACENT => self.rotary(Pairing::Adjacent),
                SPINPARK_ROW_GATED => with_dtype!(T = float_type("up", up.dtype)? => {
                    let (up, activation) = (up.slice::<T>("up")?, activation(self.activation)?);
                    Ok((RowOp::gated(rows, columns, activation, up), [addresses(up), 0..0]))
                }),
            }
        }
    }

    /// # Safety
    /// As for `prepare`.
    unsafe fn norm<'a>(&self, kind: spinpark_row_kind) -> Result<Prepared<'a>> {
        let Self { rows, columns, weight, bias, epsilon, .. } = *self;
        if weight.len != columns {
            return Err(Failure::invalid("weight.len", weight.len, columns));
        }
        if bias.is_given() && bias.dtype != weight.dtype {
            return Err(Failure::invalid("bias.dtype", bias.dtype, "that of the weight"));
        }
        with_dtype!(T = float_type("weight", weight.dtype)? => {
            // SAFETY: `T` is the type of both, unless the bias is empty.
            let (weight, addends) = unsafe { (weight.slice::<T>("weight")?, bias.slice("bias")?) };
            let op = match kind {
                SPINPARK_ROW_RMS_NORM => RowOp::rms_norm(rows, weight, epsilon),
                _ => RowOp::layer_norm(rows, weight, bias.is_given().then_some(addends), epsilon),
            };
            Ok((op, [addresses(weight), addresses(addends)]))
        })
    }

    /// # Safety
    /// As for `prepare`.
    unsafe fn rotary<'a>(&self, pairing: Pairing) -> Result<Prepared<'a>> {
        let Self { rows, columns, head_size, cos, sin, .. } = *self;
        if head_size == 0 || !columns.is_multiple_of(head_size) {
            let expected = format_args!("a divisor of the {columns} columns");
            return Err(Failure::invalid("head_size", head_size, expected));
        }
        if cos.len == 0 && rows > 0 {
            return Err(Failure::invalid("cos", "empty", "at least one pair for each row"));
        }
        let (cos, sin) =
            (cos.expect("cos", SPINPARK_DTYPE_F32)?, sin.expect("sin", SPINPARK_DTYPE_F32)?);
        // SAFETY: both are of f32, and the caller promises the rest.
        let (cos, sin) = unsafe { (cos.slice("cos")?, sin.slice("sin")?) };
        let op = RowOp::rotary([rows, columns / head_size, head_size], cos, sin, pairing);
        Ok((op, [addresses(cos), addresses(sin)]))
    }
}

/// Computes in f32. It can be called inside a task. A row's result has the same bits whatever the
/// CPU, the thread count and the other rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_row_op_run(
    pool: *const spinpark_pool,
    op: *const spinpark_row_op,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let (pool, call) = (handle("pool", pool)?.executor(), sized("op", op)?);
        let (weight, bias) = (call.weight.aligned("weight")?, call.bias.aligned("bias")?);
        let call = spinpark_row_op { weight: *weight, bias: *bias, ..call };
        let (spinpark_row_op { x, y, .. }, (op, [first, second])) = (call, call.prepare()?);
        let (x_type, y_type) = (float_type("x", x.dtype)?, float_type("y", y.dtype)?);
        if (x.data, x.len, x_type) == (y.data.cast_const(), y.len, y_type) {
            return with_dtype!(T = y_type => {
                Ok(op.run_in_place(pool, y.slice::<T>("y", &[first, second])?)?)
            });
        }
        with_dtype!(T = x_type => {
            let x = x.slice::<T>("x")?;
            let inputs = [first, second, addresses(x)];
            Ok(with_dtype!(U = y_type => op.run(pool, x, y.slice::<U>("y", &inputs)?))?)
        })
    })
}
