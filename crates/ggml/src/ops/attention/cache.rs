//! ggml's queries, keys and values as [`Heads`].

use std::ops::Range;

use bytemuck::cast_slice;
use spinpark_gemm::{Heads, with_dtype};

use crate::Result;
use crate::host::{Kind, Tensor};

/// One `[size, tokens, heads]` slice of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    tensor: &'a Tensor,
    index: usize,
}

impl<'a> Stream<'a> {
    pub(super) fn of(tensor: &'a Tensor, index: usize) -> Self {
        Self { tensor, index }
    }

    pub(super) fn whole(self) -> Heads<'a> {
        self.tokens(0..self.tensor.shape[1])
    }

    pub(super) fn tokens(self, tokens: Range<usize>) -> Heads<'a> {
        let ([size, _, heads, _], [_, token_stride, head_stride, stream_stride]) =
            (self.tensor.shape, self.tensor.strides);
        let bytes =
            &self.tensor.bytes()[self.index * stream_stride + tokens.start * token_stride..];
        match self.tensor.kind().expect("the type has been checked") {
            Kind::Dense(dtype) => with_dtype!(T = dtype => Heads::new(cast_slice::<_, T>(bytes), tokens.len(), heads, size))
                .strides(token_stride / dtype.bytes(), head_stride / dtype.bytes()),
            Kind::Blocks(block_type) => Heads::quantized(block_type, bytes, tokens.len(), heads, size).strides(token_stride, head_stride),
        }
    }

    /// The tokens in `cells`.
    pub(super) fn select(self, cells: &'a [u32]) -> Result<Heads<'a>> {
        let first = cells.first().map_or(0, |&cell| cell as usize);
        let (range, held) = (first..first + cells.len(), self.tensor.shape[1]);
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
