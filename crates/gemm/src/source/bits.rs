//! Reading narrow codes eight at a time, as the bytes of a `u64`.

/// One in each byte.
pub(super) const BYTES: u64 = u64::MAX / 0xff;

/// The eight bytes from `start` on, with zeros past the end.
#[inline(always)]
pub(super) fn eight_bytes(bytes: &[u8], start: usize) -> u64 {
    let rest = bytes.get(start..).unwrap_or_default();
    match rest.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Moves each of the eight lowest fields of `bits` bits to a byte of its own.
#[inline(always)]
pub(super) fn spread(fields: u64, bits: u32) -> u64 {
    let mask = |fields: u32| (1u64 << (fields * bits)) - 1;
    let (twos, ones) = (mask(2) * 0x1_0000_0001, mask(1) * 0x1_0001_0001_0001);
    let by_four = fields & mask(4) | (fields >> (4 * bits) & mask(4)) << 32;
    let by_two = by_four & twos | (by_four >> (2 * bits) & twos) << 16;
    by_two & ones | (by_two >> bits & ones) << 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spread_moves_each_field_to_its_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for bits in 2..=8 {
            let fields = rng.u64(..);
            let expected =
                std::array::from_fn(|i| (fields >> (i as u32 * bits) & ((1 << bits) - 1)) as u8);
            assert_eq!(spread(fields, bits).to_le_bytes(), expected);
        }
    }
}
