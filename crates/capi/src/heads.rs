//! Queries, keys or values in the caller's array.

use std::ops::Range;

use spinpark_gemm::{Heads, with_dtype};

use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_U8;
use crate::arguments::{addresses, float_type, spinpark_array};
use crate::formats::block_type;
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
        let Self { data, tokens, heads, head_size, .. } = self;
        let (view, used) = with_dtype!(T = float_type(name, data.dtype)? => {
            // SAFETY: `T` is the array's type, and the caller promises the rest.
            let data = unsafe { data.slice::<T>(name)? };
            (Heads::new(data, tokens, heads, head_size), addresses(data))
        });
        Ok((self.with_strides(view, head_size), used))
    }

    /// The same for blocks of a `ggml_type`, unless that is 0.
    ///
    /// # Safety
    /// As for `view`.
    pub(crate) unsafe fn view_as<'a>(
        self,
        name: &str,
        (field, ggml_type): (&str, u32),
    ) -> Result<(Heads<'a>, Range<usize>)> {
        if ggml_type == 0 {
            // SAFETY: as the caller promises.
            return unsafe { self.view(name) };
        }
        let (Self { data, tokens, heads, head_size, .. }, block_type) =
            (self, block_type(field, ggml_type)?);
        // SAFETY: as the caller promises, and the type is checked.
        let bytes = unsafe { data.expect(name, SPINPARK_DTYPE_U8)?.slice(name) }?;
        let vector = (head_size / block_type.block_len()).saturating_mul(block_type.block_bytes());
        Ok((
            self.with_strides(
                Heads::quantized(block_type, bytes, tokens, heads, head_size),
                vector,
            ),
            addresses(bytes),
        ))
    }

    fn with_strides(self, view: Heads<'_>, vector: usize) -> Heads<'_> {
        match (self.token_stride, self.head_stride) {
            (0, 0) => view,
            (0, head) => view.strides(self.heads.saturating_mul(vector), head),
            (token, 0) => view.strides(token, vector),
            (token, head) => view.strides(token, head),
        }
    }
}
