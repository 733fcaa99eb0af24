//! Queries, keys or values in the caller's array.

use std::ops::Range;

use spinpark_gemm::{Heads, with_dtype};

use crate::arguments::{addresses, float_type, spinpark_array};
use crate::status::Result;

/// A vector for each token and head: [tokens, heads, head_size], of any float type.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_heads {
    /// With a stride, it may go on past the last vector.
    pub data: spinpark_array,
    pub tokens: usize,
    pub heads: usize,
    pub head_size: usize,
    /// In elements. 0 means heads * head_size.
    pub token_stride: usize,
    /// In elements. 0 means head_size.
    pub head_stride: usize,
}

impl spinpark_heads {
    /// Also gives the addresses that an output must stay clear of.
    ///
    /// # Safety
    /// The array's elements are valid and do not change.
    pub(crate) unsafe fn view<'a>(self, name: &str) -> Result<(Heads<'a>, Range<usize>)> {
        let Self { data, tokens, heads, head_size, token_stride, head_stride } = self;
        let (view, used) = with_dtype!(T = float_type(name, data.dtype)? => {
            // SAFETY: `T` is the array's type, and the caller promises the rest.
            let data = unsafe { data.slice::<T>(name)? };
            (Heads::new(data, tokens, heads, head_size), addresses(data))
        });
        let view = match (token_stride, head_stride) {
            (0, 0) => view,
            (0, head) => view.strides(heads.saturating_mul(head_size), head),
            (token, 0) => view.strides(token, head_size),
            (token, head) => view.strides(token, head),
        };
        Ok((view, used))
    }
}
