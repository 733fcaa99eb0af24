//! The handle of packed weights.

use std::ops::Range;

use spinpark_gemm::{Borrowed, Weights, with_dtype};

use crate::arguments::{destroy, float_type, give, handle, spinpark_output};
use crate::formats::spinpark_shape;
use crate::status::{guard, spinpark_status};

/// Packed weights of any format. They keep no pointer to their source.
pub enum spinpark_weights {
    Owned(Weights),
    /// In the caller's memory, which lies at these addresses.
    InMemory(Weights<Borrowed<'static>>, Range<usize>),
}

impl spinpark_weights {
    /// The weights, and any addresses of the caller's that they occupy.
    pub(crate) fn view(&self) -> (Weights<Borrowed<'_>>, Range<usize>) {
        match self {
            Self::Owned(weights) => (weights.view(), 0..0),
            Self::InMemory(weights, extent) => (*weights, extent.clone()),
        }
    }
}

/// Frees weights. Memory that was given to spinpark_pack_into stays the caller's.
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
        let (weights, _) = handle("weights", weights)?.view();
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
        let (weights, extent) = handle("weights", weights)?.view();
        with_dtype!(T = float_type("out", out.dtype)? => {
            Ok(weights.read_row(row, out.slice::<T>("out", &[extent])?)?)
        })
    })
}
