//! ggml's queries, keys and values as [`Heads`].

use std::ops::Range;

use spinpark_gemm::{Heads, with_dtype};

use crate::Result;
use crate::host::{Kind, Tensor, elements};

/// One `[size, tokens, heads]` slice of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    tensor: &'a Tensor,
    index: usize,
    token_axis: usize,
}

impl<'a> Stream<'a> {
    pub(super) fn of(tensor: &'a Tensor, index: usize) -> Self {
        Self { tensor, index, token_axis: 1 }
    }

    /// For a slice of `[size, heads, tokens]`.
    pub(super) fn by_token(tensor: &'a Tensor, index: usize) -> Self {
        Self { tensor, index, token_axis: 2 }
    }

    pub(super) fn whole(self) -> Heads<'a> {
        self.tokens(0..self.tensor.shape[self.token_axis])
    }

    pub(super) fn tokens(self, tokens: Range<usize>) -> Heads<'a> {
        let (&Tensor { shape, strides, .. }, head_axis) = (self.tensor, 3 - self.token_axis);
        let (size, heads) = (shape[0], shape[head_axis]);
        let [token_stride, head_stride, stream_stride] =
            [self.token_axis, head_axis, 3].map(|axis| strides[axis]);
        let bytes =
            &self.tensor.bytes()[self.index * stream_stride + tokens.start * token_stride..];
        match self.tensor.kind().expect("the type has been checked") {
            Kind::Dense(dtype) => with_dtype!(T = dtype => Heads::new(elements::<T>(bytes), tokens.len(), heads, size))
                .strides(token_stride / dtype.bytes(), head_stride / dtype.bytes()),
            Kind::Blocks(block_type) => Heads::quantized(block_type, bytes, tokens.len(), heads, size).strides(token_stride, head_stride),
        }
    }

    /// The tokens in `cells`.
    pub(super) fn select(self, cells: &'a [u32]) -> Result<Heads<'a>> {
        let first = cells.first().map_or(0, |&cell| cell as usize);
        let (range, held) = (first..first + cells.len(), self.tensor.shape[self.token_axis]);
        match cells
            .iter()
            .zip(range.clone())
            .fold(true, |in_order, (&cell, place)| in_order & (cell as usize == place))
        {
            true if range.end > held => {
                Err(format!("cell {} of a cache of {held}", range.end - 1).into())
            }
            true => Ok(self.tokens(range)),
            false => Ok(self.whole().cells(cells)),
        }
    }
}
