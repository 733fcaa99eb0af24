//! What describes one of ggml's types, and reading blocks by it.

use half::f16;
use spinpark_kernels::encoding::{Coding, Scaling};

use super::column::Column;

pub(super) struct Descriptor {
    pub(super) id: u32,
    /// The weights in a block, and its size.
    pub(super) len: usize,
    pub(super) bytes: usize,
    pub(super) coding: Coding,
    /// Where a block has its f16 scale, and its bias.
    pub(super) floats: &'static [usize],
    /// Writes a block's codes and its small scales, one in each byte.
    pub(super) read: fn(block: &[u8], codes: &mut [u8], scales: &mut [u8]),
}

impl Descriptor {
    /// Fills `column` from its span's blocks.
    #[inline(always)]
    pub(super) fn read_blocks(&self, blocks: &[u8], column: &mut Column<'_>) {
        // Where biases are multiples of a factor, ggml subtracts them.
        let (small_scales, bias_sign) = match self.coding.scaling {
            Scaling::Small(small) => (small.decoded().lines(self.len), 0x8000),
            _ => (0, 0),
        };
        for (index, block) in blocks.chunks_exact(self.bytes).enumerate() {
            let codes = &mut column.codes[index * self.len..];
            (self.read)(block, codes, &mut column.small_scales[index * small_scales..]);
            for (place, &at) in self.floats.iter().enumerate() {
                let bits = u16::from_le_bytes([block[at], block[at + 1]]) ^ [0, bias_sign][place];
                column.set_float(index * self.floats.len() + place, f16::from_bits(bits));
            }
        }
    }
}
