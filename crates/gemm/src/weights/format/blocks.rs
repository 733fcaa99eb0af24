//! Rows of ggml's blocks, as a source.

use std::fmt;

use spinpark_kernels::encoding::Encoding;

use super::block_type::BlockType;
use super::{Format, Pack, Panel};
use crate::error::Error;
use crate::shape::Shape;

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
}

impl<'a> Blocks<'a> {
    /// `k` is a multiple of the type's [`block_len`](BlockType::block_len). The bytes need no
    /// alignment.
    pub fn new(block_type: BlockType, bytes: &'a [u8], n: usize, k: usize) -> Self {
        Self { block_type, bytes, shape: Shape::new(n, k) }
    }

    /// The bytes are `experts` such matrices, one after another.
    pub fn experts(self, experts: usize) -> Self {
        Self { shape: Shape { experts, ..self.shape }, ..self }
    }
}

impl Pack for Blocks<'_> {
    fn check(&self) -> Result<(Shape, Format, Encoding), Error> {
        let (Self { block_type, bytes, shape }, len) = (*self, self.block_type.block_len());
        if !shape.k.is_multiple_of(len) {
            return Err(Error::invalid(
                "k",
                shape.k,
                format_args!("a multiple of {len} for {block_type}"),
            ));
        }
        let row_bytes = crate::shape::product("blocks", shape.k / len, block_type.block_bytes())?;
        shape.check("blocks", bytes.len(), shape.n, row_bytes)?;
        Ok((shape, Format::Blocks(block_type), Encoding::Coded(block_type.descriptor().coding)))
    }

    fn pack(&self, panel: Panel<'_>) {
        let (Shape { n, k, .. }, about) = (self.shape, self.block_type.descriptor());
        let (first_row, row_bytes) = (panel.expert * n, k / about.len * about.bytes);
        let (read, shift) = (self.block_type.reader(), about.len.trailing_zeros());
        panel.pack_codes(&|output, ks, column| {
            let at = |k: usize| (first_row + output) * row_bytes + (k >> shift) * about.bytes;
            read(&self.bytes[at(ks.start)..at(ks.end)], column);
        });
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
