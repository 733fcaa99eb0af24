//! Finding the least magnitude among the values that are not zero; infinity if there are none. Bits
//! are compared, so the floating-point mode does not matter.

use crate::element::Floats;
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::LANES;
use crate::ranges::ranges;

pub fn least_magnitude(cpu: Cpu, values: Floats<'_>) -> f32 {
    vectorised!(s = cpu => {
        let mut least = [f32::INFINITY.to_bits() - 1; LANES];
        for part in ranges(0..values.len(), LANES) {
            let magnitudes = s.to_line(s.abs(values.load(s, part.start, part.len()))).0;
            for lane in 0..LANES {
                least[lane] = least[lane].min(magnitudes[lane].wrapping_sub(1));
            }
        }
        f32::from_bits(least.into_iter().fold(u32::MAX, u32::min) + 1)
    })
}

/// For bf16 at any alignment.
pub fn least_bf16(cpu: Cpu, bytes: &[u8]) -> f32 {
    const INFINITY: u16 = half::bf16::INFINITY.to_bits();
    let least = vectorised!(s = cpu => {
        let mut least = INFINITY - 1;
        for &value in bytes.as_chunks().0 {
            least = least.min((u16::from_le_bytes(value) & 0x7fff).wrapping_sub(1));
        }
        least
    });
    f32::from_bits(u32::from(least + 1) << 16)
}
