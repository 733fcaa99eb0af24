//! Rows of ggml's blocks, as a source.

mod block_type;
mod decoders;
mod direct;
mod lattice;
mod reader;
mod rescale;
mod span;

use std::fmt;

use spinpark_kernels::encoding::Encoding;

pub use block_type::BlockType;

use super::{Format, Order, Pack, Panel, SourceRows};
use crate::error::Error;
use crate::shape::{Matrix, Shape, product};

/// Weights in one of ggml's quantized types, as a GGUF file or a `ggml_tensor` holds them: `n` rows
/// of whole blocks. Packing keeps every weight's value, and the size.
///
/// ```
/// use spinpark_gemm::{BlockType, Blocks, Weights};
///
/// // One block: a scale of 0.5 in f16, and 32 signed bytes.
/// let mut block = [0; 34];
/// block[..4].copy_from_slice(&[0x00, 0x38, 6, -2i8 as u8]);
/// let weights = Weights::pack(&spinpark_pool::Serial, Blocks::new(BlockType::Q8_0, &block, 1, 32))?;
///
/// let mut row = [0.0; 32];
/// weights.read_row(0, &mut row)?;
/// assert_eq!(row[..3], [3.0, -1.0, 0.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Blocks<'a> {
    block_type: BlockType,
    bytes: &'a [u8],
    shape: Shape,
    stride: Option<usize>,
}

impl<'a> Blocks<'a> {
    /// `k` is a multiple of the type's [`block_len`](BlockType::block_len). The bytes need no
    /// alignment.
    pub fn new(block_type: BlockType, bytes: &'a [u8], n: usize, k: usize) -> Self {
        Self { block_type, bytes, shape: Shape::new(n, k), stride: None }
    }

    /// Rows start `stride` bytes apart, and the slice may go on past the last.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// The bytes are `experts` such matrices, one after another.
    pub fn experts(self, experts: usize) -> Self {
        Self { shape: Shape { experts, ..self.shape }, ..self }
    }

    /// For a source that has been checked.
    pub(super) fn rows(&self) -> SourceRows<'a> {
        let Self { block_type, bytes, shape, stride } = *self;
        let stride = stride.unwrap_or(shape.k / block_type.block_len() * block_type.block_bytes());
        SourceRows { bytes, stride, order: Order::Blocks(block_type) }
    }
}

impl Pack for Blocks<'_> {
    fn describe(&self) -> Result<(Shape, Format, Encoding), Error> {
        let (Self { block_type, shape, .. }, len) = (*self, self.block_type.block_len());
        if !shape.k.is_multiple_of(len) {
            return Err(Error::invalid(
                "k",
                shape.k,
                format_args!("a multiple of {len} for {block_type}"),
            ));
        }
        Ok((shape, Format::Blocks(block_type), block_type.descriptor().encoding))
    }

    fn check(&self) -> Result<(), Error> {
        let (name, Self { block_type, bytes, shape, stride }) = ("blocks", *self);
        let columns = product(name, shape.k / block_type.block_len(), block_type.block_bytes())?;
        Matrix { name, rows: product(name, shape.experts, shape.n)?, columns }
            .check(bytes.len(), stride)?;
        Ok(())
    }

    fn pack(&self, panel: Panel<'_>) {
        self.rows().pack_panel(panel);
    }
}

impl fmt::Debug for Blocks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks")
            .field("type", &self.block_type)
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
