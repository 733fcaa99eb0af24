//! ggml's queries, keys and values as [`Heads`].

use std::ops::Range;

use bytemuck::cast_slice;
use spinpark_gemm::{Dtype, Heads, with_dtype};
use spinpark_pool::{Executor, run_chunks};

use crate::Result;
use crate::pages::Pages;
use crate::tensor::Tensor;

/// A task copies this many tokens, which is some tens of KiB.
const TASK_TOKENS: usize = 64;

/// One `[size, tokens, heads]` slice of a tensor. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    dtype: Dtype,
    size: usize,
    tokens: usize,
    heads: usize,
    token_stride: usize,
    head_stride: usize,
}

/// Room for the keys or values of a sequence whose cells are scattered.
#[derive(Default)]
pub(super) struct Gathered {
    cells: Vec<usize>,
    pages: Option<Pages>,
}

impl<'a> Stream<'a> {
    pub(super) fn of(tensor: &'a Tensor, stream: usize) -> Self {
        let ([size, tokens, heads, _], [_, token_stride, head_stride, stream_stride]) =
            (tensor.shape, tensor.strides);
        let dtype = tensor.dtype().expect("attention takes only floats");
        let bytes = &tensor.bytes()[stream * stream_stride..];
        Self { bytes, dtype, size, tokens, heads, token_stride, head_stride }
    }

    pub(super) fn whole(self) -> Heads<'a> {
        self.tokens(0..self.tokens)
    }

    pub(super) fn tokens(self, tokens: Range<usize>) -> Heads<'a> {
        let Self { size, heads, dtype, .. } = self;
        let (bytes, tokens) = (&self.bytes[tokens.start * self.token_stride..], tokens.len());
        with_dtype!(T = dtype => Heads::new(cast_slice::<_, T>(bytes), tokens, heads, size))
            .strides(self.token_stride / dtype.bytes(), self.head_stride / dtype.bytes())
    }

    /// The tokens in `cells`, which are copied only if they are not one range.
    pub(super) fn select(
        self,
        cells: &[Range<usize>],
        room: &'a mut Gathered,
        executor: &dyn Executor,
    ) -> Result<Heads<'a>> {
        if let Some(cells) = cells.iter().find(|cells| cells.end > self.tokens) {
            return Err(format!("cell {} of a cache of {}", cells.end - 1, self.tokens).into());
        }
        match cells {
            [] => Ok(self.tokens(0..0)),
            [cells] => Ok(self.tokens(cells.clone())),
            _ => Ok(self.gather(cells, room, executor)?.whole()),
        }
    }

    fn gather(
        self,
        ranges: &[Range<usize>],
        Gathered { cells, pages }: &'a mut Gathered,
        executor: &dyn Executor,
    ) -> Result<Self> {
        cells.clear();
        cells.extend(ranges.iter().cloned().flatten());
        let head_stride = self.size * self.dtype.bytes();
        let (tokens, token_stride) = (cells.len(), self.heads * head_stride);
        let len = tokens * token_stride;
        // Doubling makes a growing sequence seldom allocate, and untouched pages cost nothing.
        let room = match pages.take() {
            Some(room) if room.bytes().len() >= len => room,
            _ => Pages::zeroed(len.next_power_of_two())?,
        };
        let bytes = &mut pages.insert(room).bytes_mut()?[..len];
        run_chunks(executor, bytes, TASK_TOKENS * token_stride, |task, chunk| {
            let cells = &cells[task * TASK_TOKENS..];
            for (token, cell) in chunk.chunks_exact_mut(token_stride).zip(cells) {
                for (head, vector) in token.chunks_exact_mut(head_stride).enumerate() {
                    let start = cell * self.token_stride + head * self.head_stride;
                    vector.copy_from_slice(&self.bytes[start..][..head_stride]);
                }
            }
        });
        Ok(Self { bytes, tokens, token_stride, head_stride, ..self })
    }
}
