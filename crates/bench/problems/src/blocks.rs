//! Seeded weights of ggml's types. They are random bytes, since quantizing floats would be slow.

use std::ops::Range;

use spinpark_gemm::{BlockType, Blocks, Error, Weights};
use spinpark_pool::{Executor, Serial, run_chunks};

use crate::data::{Stream, bits};
use crate::matrix::Values;
use crate::{Format, Matrix};

/// How many different rows [`Values::Repeating`] has.
pub const DISTINCT_ROWS: usize = 61;

impl Matrix {
    /// The bytes that [`pack`](Self::pack) packs, as a GGUF file would hold them, if the format is
    /// one of ggml's quantized types.
    pub fn blocks(&self, executor: &dyn Executor) -> Option<Vec<u8>> {
        let Format::Blocks(block_type) = self.format else { return None };
        let row_bytes = self.k / block_type.block_len() * block_type.block_bytes();
        let mut bytes = vec![0; self.experts * self.n * row_bytes];
        run_chunks(executor, &mut bytes, row_bytes.max(1), |row, bytes| {
            self.write_blocks(block_type, row, 0, bytes);
        });
        Some(bytes)
    }

    /// The weights of some `blocks` of a row.
    pub(crate) fn read_blocks(
        &self,
        block_type: BlockType,
        row: usize,
        blocks: Range<usize>,
    ) -> Result<Vec<f32>, Error> {
        let mut bytes = vec![0; blocks.len() * block_type.block_bytes()];
        self.write_blocks(block_type, row, blocks.start, &mut bytes);
        let mut weights = vec![0.0; blocks.len() * block_type.block_len()];
        Weights::pack(&Serial, Blocks::new(block_type, &bytes, 1, weights.len()))?
            .read_row(0, &mut weights)?;
        Ok(weights)
    }

    /// The row whose values `row` has.
    pub(crate) fn original_row(&self, row: usize) -> usize {
        match self.values {
            Values::Repeating => bits(Stream::Rows, row) as usize % DISTINCT_ROWS,
            _ => row,
        }
    }

    fn write_blocks(&self, block_type: BlockType, row: usize, first: usize, bytes: &mut [u8]) {
        let (start, unit) = (self.original_row(row) * self.k + first, self.unit());
        for (index, block) in (start..).zip(bytes.chunks_exact_mut(block_type.block_bytes())) {
            let mut rng = fastrand::Rng::with_seed(bits(Stream::Weights, index));
            rng.fill(block);
            block_type.rescale(block, unit * (1.0 + rng.f32()));
        }
    }
}
