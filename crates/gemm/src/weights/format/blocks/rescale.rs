//! Making random bytes fit for tests and timing.

use half::f16;
use spinpark_kernels::encoding::Scaling;
use spinpark_kernels::layout::{SmallScales, SubScales};

use super::block_type::BlockType;

impl BlockType {
    /// Overwrites the floats of one `block`, so that its weights reach about ±`size`.
    ///
    /// # Panics
    /// If `block` is not [`block_bytes`](Self::block_bytes) long.
    #[doc(hidden)]
    pub fn rescale(self, block: &mut [u8], size: f32) {
        let about = self.descriptor();
        assert_eq!(block.len(), about.bytes, "the size of a {self} block");
        if self == Self::F8_E4M3 {
            return lower_e4m3(&mut block[0], size);
        }
        let coding = about.coding();
        // Codes reach about as far above their middle as below it.
        let middle =
            f32::from(if coding.zero > 0 { coding.zero } else { 1 << (coding.codes.bits() - 1) });
        let step = size / middle;
        let values = match coding.scaling {
            Scaling::Small(SmallScales::Powers { .. }) => {
                return block[0] = (step.log2().round() + 128.0) as u8;
            }
            Scaling::Small(SmallScales::E4M3 { .. }) => {
                return block[..4].iter_mut().for_each(|scale| {
                    *scale &= 0x7f;
                    lower_e4m3(scale, 2.0 * step)
                });
            }
            Scaling::Small(SmallScales::Multiples(
                scales @ SubScales { zero: 0, biased: false, .. },
            )) => [step / scales.unit() / 32.0; 2],
            Scaling::Small(small) => {
                let factor = step / (1 << (small.bits() - 1)) as f32;
                [factor, factor * middle]
            }
            _ => [step, -step * middle],
        };
        for (&at, value) in about.floats.iter().zip(values) {
            block[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
        }
        if self == Self::IQ1_M {
            let bits = f16::from_f32(values[0]).to_bits();
            for (nibble, byte) in block[49..].iter_mut().step_by(2).enumerate() {
                *byte = *byte & 15 | ((bits >> (4 * nibble)) as u8) << 4;
            }
        }
    }
}

/// Moves an 8-bit float into the four powers of two below `size`, and keeps its sign.
fn lower_e4m3(byte: &mut u8, size: f32) {
    let top = (size.log2().round() + 6.0).clamp(0.0, 14.0) as u8;
    *byte = *byte & 0x87 | top.saturating_sub(*byte >> 3 & 3) << 3;
}
